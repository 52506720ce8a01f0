"""A trainer's state as named arrays. The names are checkpoint format 1, and hold no pickle."""

import json
from typing import Any, Protocol

import numpy as np
import torch

from lipo_envs import InputError
from lipo_rllib.config.settings import Settings
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.iteration_planning import (
    COEFFICIENT_NAMES,
    IterationPlan,
    PlannedRun,
    compute_coefficient,
)
from lipo_rllib.training.objective import Tensors
from lipo_rllib.training.progress import Progress
from lipo_rllib.training.worker import convert_to_arrays
from lipo_rllib.training.worker_group import WorkerGroup

PLAN_KEYS = (*COEFFICIENT_NAMES, "rivals", "probes")
POLICY_KEYS = {"standardiser", "observation_totals"}  # each is optional
SECTION_NAMES = ("counters", "plan", "estimates", "progress", "notes", "method", "carry", "policy", "learner")
SIZE_SETTINGS = ("method", "population_size", "self_play_games", "cross_play_games", "probe_games")


class StatefulRun(PlannedRun, Protocol):
    """What a checkpoint holds of a `Trainer`."""

    env_step_count: int
    elapsed_seconds: float
    model_state: Tensors
    workers: WorkerGroup
    rollout_state_keys: set[str]
    metadata: dict[str, Any]


def get_state_arrays(run: StatefulRun) -> Arrays:
    """Return copies of everything that training needs to continue, as `section/key`."""
    notes = run.metadata | {
        "outcomes": run.statistics.outcome_names,
        "sizes": {name: getattr(run.settings, name) for name in SIZE_SETTINGS},
        "schedules": _serialize_schedules(run.settings),
    }
    normalizer = run.method.policy.observation_normalizer
    policy_state = {} if normalizer is None else {"standardiser": normalizer}
    if run.method.observation_statistics is not None:
        policy_state["observation_totals"] = run.method.observation_statistics.totals
    sections: dict[str, dict[str, Any]] = {
        "counters": {
            "iteration": run.iteration,
            "env_steps": run.env_step_count,
            "seconds": run.elapsed_seconds,
        },
        "plan": {key: getattr(run.plan, key) for key in PLAN_KEYS},
        "estimates": run.statistics.get_state(),
        "progress": run.progress.get_state(),
        "notes": {"json": np.frombuffer(json.dumps(notes).encode(), np.uint8)},
        "method": run.method.state,
        "carry": run.workers.rollout_state or {},
        "policy": policy_state,
        "learner": convert_to_arrays(run.model_state),
    }
    return {
        f"{section}/{key}": np.array(value)
        for section, values in sections.items()
        for key, value in values.items()
    }


def set_state_arrays(run: StatefulRun, arrays: Arrays) -> None:
    """Continue from the result of `get_state_arrays`.

    Raises:
        InputError: The arrays belong to a run of other sizes, or a key is missing or unknown.
    """
    sections: dict[str, Arrays] = {name: {} for name in SECTION_NAMES}
    for name, array in arrays.items():
        section, _, key = name.partition("/")
        if section not in sections:
            raise InputError(f"the checkpoint has the unknown key {name!r}")
        sections[section][key] = np.array(array)
    _validate_keys("notes", sections, {"json"})
    notes = json.loads(sections["notes"]["json"].tobytes())
    stored_sizes = notes.pop("sizes")
    for name in SIZE_SETTINGS:
        if stored_sizes[name] != getattr(run.settings, name):
            raise InputError(
                f"the checkpoint was made with {name}={stored_sizes[name]}, not {getattr(run.settings, name)}"
            )
    _validate_keys("counters", sections, {"iteration", "env_steps", "seconds"})
    _validate_keys("plan", sections, set(PLAN_KEYS))
    sections["estimates"].setdefault("occupancy_moments", np.zeros(0))  # absent from 0.1.0's checkpoints
    _validate_keys("estimates", sections, set(run.statistics.get_state()))
    if sections["carry"]:  # without it, new episodes start
        _validate_keys("carry", sections, run.rollout_state_keys)
    _validate_keys("policy", sections, sections["policy"].keys() & POLICY_KEYS)
    _validate_keys("learner", sections, set(run.model_state))
    for key, array in sections["learner"].items():
        if array.shape != run.model_state[key].shape:
            raise InputError(f"the checkpoint's {key} was made for another environment, or with other sizes")

    progress = Progress.from_state(sections["progress"])
    if progress.budget_seconds != run.settings.time_budget_s:
        progress.budget_end = 0

    run.method.set_state(sections["method"])
    run.progress = progress
    run.statistics.set_state(sections["estimates"], notes.pop("outcomes"))
    run.iteration = sections["counters"]["iteration"].item()
    run.env_step_count = sections["counters"]["env_steps"].item()
    previous_seconds = run.elapsed_seconds
    run.elapsed_seconds = sections["counters"]["seconds"].item()
    run.clock.start_time -= run.elapsed_seconds - previous_seconds
    for key, array in sections["learner"].items():
        run.model_state[key].copy_(torch.from_numpy(array))
    run.workers.invalidate_model_state()
    run.workers.set_rollout_state(sections["carry"] or None)
    if "standardiser" in sections["policy"]:
        run.method.set_observation_normalizer(sections["policy"]["standardiser"])
    if "observation_totals" not in sections["policy"]:  # the run began with a fixed normaliser, and keeps it
        run.method.observation_statistics = None
    elif run.method.observation_statistics is not None:
        run.method.observation_statistics.totals = sections["policy"]["observation_totals"]
    plan_values: dict[str, Any] = {key: x if x.ndim else x.item() for key, x in sections["plan"].items()}
    run.plan = IterationPlan(**plan_values)
    # The plan is the next iteration's, so a schedule that has changed, as under PBT, must replace its value.
    stored_schedules = notes.pop("schedules")
    for name, schedule in _serialize_schedules(run.settings).items():
        if schedule != stored_schedules[name]:
            setattr(run.plan, name, compute_coefficient(run, name))
    run.metadata = notes


def _validate_keys(section: str, sections: dict[str, Arrays], expected_keys: set[str]) -> None:
    if mismatched_keys := sections[section].keys() ^ expected_keys:
        names = ", ".join(f"{section}/{key}" for key in sorted(mismatched_keys))
        raise InputError(f"the checkpoint does not fit this run. These keys are missing or unknown: {names}")


def _serialize_schedules(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", include=set(COEFFICIENT_NAMES))
