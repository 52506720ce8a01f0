"""The class that `env_runner_cls` extends."""

from dataclasses import replace
from typing import Any

from ray.rllib.callbacks.utils import make_callback
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from lipo_rllib.rllib.callbacks import EPISODE_HOOKS, uses_hook
from lipo_rllib.rllib.episode_callbacks import EpisodeCallbackWorker
from lipo_rllib.training.sample import Sample
from lipo_rllib.training.worker import CollectRequest, CollectResponse, Worker


class LIPOEnvRunner:
    """Collects the sample of a range of environments, and runs the callbacks of sampling.

    Attributes:
        worker_index: 0 in the main process, and from 1 in remote env runners.
        metrics: What is logged here appears under `result["env_runners"]`.
    """

    def __init__(self, *, config: Any, worker: Worker, worker_index: int) -> None:
        self.config = config
        self.worker_index = worker_index
        self.metrics = MetricsLogger(stats_cls_lookup=config.stats_cls_lookup, root=False)
        self.callbacks = [callback_class() for callback_class in force_list(config.callbacks_class)]
        if uses_hook(config, self.callbacks, *EPISODE_HOOKS):
            worker = EpisodeCallbackWorker(worker, self._run_callbacks)
        self.worker = worker

    def sample(self, *, request: CollectRequest) -> Sample:
        """Step the environments in `request.env_range`. What a subclass returns is trained on."""
        self._response = self.worker.collect_sample(request)
        if uses_hook(self.config, self.callbacks, "on_sample_end"):
            self._run_callbacks("on_sample_end", samples=self.worker.get_sample(request.env_range))
        return self._response.sample

    def handle_request(self, request: CollectRequest) -> CollectResponse:
        sample = self.sample(request=request)
        return replace(vars(self).pop("_response"), sample=sample)

    def get_metrics(self) -> dict[str, Any]:
        """Return and reset what has been logged to `metrics`."""
        return self.metrics.reduce()

    def stop(self) -> None:
        """Close the environments."""
        self.worker.close()

    def _run_callbacks(self, hook: str, **arguments: Any) -> None:
        arguments |= {"env_runner": self, "metrics_logger": self.metrics}
        make_callback(hook, self.callbacks, getattr(self.config, f"callbacks_{hook}"), kwargs=arguments)
