"""The unit of work of `lipo train`, of a sweep and of a study. Imports neither torch nor Ray."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from lipo_rllib.config.field_types import Integer, Number
from lipo_rllib.config.settings import Settings
from lipo_rllib.storage.run_directory import RunDirectory

type Measurements = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """A training run, or a computation on the results of other tasks.

    Attributes:
        key: Identifies the task among those of its experiment.
        name: Its run directory, relative to the experiment's output directory.
        settings: What it trains or evaluates with.
        varied_settings: Its values of the settings that the experiment searches, apart from the seed.
        digest: A hash of the settings that its result depends on, if the result is stored in a CSV.
        dependencies: The keys of the tasks that must be done before it starts.
        measure_run: Called in the worker on the finished run. It must be picklable.
        compute: If given, it is called on the driver's machine, and nothing is trained. It must be picklable.
    """

    key: Any
    name: str
    settings: Settings
    varied_settings: dict[str, Any] = field(default_factory=dict)
    digest: str = ""
    dependencies: tuple[Any, ...] = ()
    measure_run: Callable[[RunDirectory], Measurements] | None = field(default=None, compare=False)
    compute: Callable[[], Measurements] | None = field(default=None, compare=False)


class ResourceOptions(BaseModel):
    """The keys of a sweep or study file that say how its tasks share the machine."""

    model_config = ConfigDict(frozen=True)

    cpus_per_trial: Integer = Field(1, ge=1, le=1024)
    max_concurrent_trials: Integer | None = Field(None, ge=1)
    gpus_per_trial: Number | None = Field(None, ge=0, le=1)

    def count_max_cpus(self, tasks: Iterable[Task]) -> int:
        """Return the number of CPUs that the largest of `tasks` reserves."""
        actor_counts = (task.settings.num_env_runners + task.settings.num_learners for task in tasks)
        return self.cpus_per_trial + max(actor_counts)

    def compute_gpu_share(
        self, device: str, task_count: int, cluster_resources: Mapping[str, float]
    ) -> float:
        """Return the fraction of a GPU for a trial. By default, all concurrent trials share the GPUs."""
        gpu_count = cluster_resources.get("GPU", 0)
        if device != "cuda":
            return 0
        if self.gpus_per_trial is not None:
            return self.gpus_per_trial
        if gpu_count == 0:
            return 1  # an autoscaler may add one
        cpu_slot_count = max(1, cluster_resources.get("CPU", 0) // self.cpus_per_trial)
        concurrent_count = min(task_count, cpu_slot_count, self.max_concurrent_trials or task_count)
        # Rounded down to Ray's resolution, so that the shares of one GPU add up to at most 1.
        return math.floor(10_000 / math.ceil(concurrent_count / gpu_count)) / 10_000


def validate_env_options(settings: Settings) -> None:
    """Build one environment, so that a wrong name or option raises InputError before torch is imported."""
    settings.create_env_source().make(1).close()
