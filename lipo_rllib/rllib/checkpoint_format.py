"""The state that an RLlib checkpoint holds, and its migration from format 1.

In format 2, the key `lipo` has all of `Trainer.get_arrays`. Format 1 has no version key, and kept the models'
state in RLlib's learner group.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.fs

from lipo_envs import InputError
from lipo_rllib.training.iteration_metrics import get_member_id

FORMAT_VERSION = 2
VERSION_KEY = "lipo_format_version"
ARRAYS_KEY = "lipo"
MODULE_COMPONENT = "learner_group/learner/rl_module"
#: The prefixes of the metrics that format 1 logged itself. They would now stay at their last values.
FORMAT_1_METRICS = ("timers--", "num_training_step_calls", "env_runners--num_env_steps_sampled_lifetime")


def read_state(path: str, filesystem: pyarrow.fs.FileSystem) -> dict[str, Any]:
    """Return what `LIPO.get_state` returned when the checkpoint in `path` was saved."""

    def read_pickle(name: str) -> Any:
        with filesystem.open_input_stream((Path(path) / name).as_posix()) as file:
            return pickle.load(file)

    state = read_pickle("algorithm_state.pkl")
    if ARRAYS_KEY not in state:
        raise InputError(f"{path} is not a checkpoint of LIPO")
    if VERSION_KEY not in state:
        member_ids = map(get_member_id, range(len(state[ARRAYS_KEY]["plan/rivals"])))
        modules = {name: read_pickle(f"{MODULE_COMPONENT}/{name}/module_state.pkl") for name in member_ids}
        learner = read_pickle("learner_group/learner/state.pkl") | {"rl_module": modules}
        state["learner_group"] = {"learner": learner}
    return state


def migrate_state(state: dict[str, Any], model_keys: set[str]) -> dict[str, Any]:
    """Return `state` in the current format. `model_keys` are those of the trainer's `model_state`.

    Raises:
        InputError: The format is newer than this release reads.
    """
    version = state.get(VERSION_KEY, 1)
    if version > FORMAT_VERSION:
        raise InputError(
            f"the checkpoint has format version {version}, which is newer than this lipo-rllib reads "
            f"({FORMAT_VERSION}). Upgrade lipo-rllib"
        )
    if version == FORMAT_VERSION or ARRAYS_KEY not in state:
        return state
    learner = state["learner_group"]["learner"]
    model_state = dict(learner["optimizer"])
    if "actor" in model_keys - model_state.keys():  # the modules held it, unless members were derived from it
        modules = learner["rl_module"]
        model_state["actor"] = np.stack(
            [modules[get_member_id(index)]["actor"] for index in range(len(modules))]
        )
    statistics = state["metrics_logger"]["stats"]
    return {
        VERSION_KEY: FORMAT_VERSION,
        ARRAYS_KEY: state[ARRAYS_KEY] | {f"learner/{key}": array for key, array in model_state.items()},
        "metrics_logger": {
            "stats": {key: value for key, value in statistics.items() if not key.startswith(FORMAT_1_METRICS)}
        },
    }
