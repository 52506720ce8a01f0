"""The planners as RLlib callbacks, and which hooks the user's callbacks implement."""

from collections.abc import Sequence
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

from lipo_rllib.training.iteration_planning import Planner
from lipo_rllib.training.process_setup import use_thread_count

EPISODE_HOOKS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end")


class PlannerCallback(RLlibCallback):
    """Runs `planner` before every iteration, the first included. The user's callbacks run after it."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner

    def on_algorithm_init(self, *, algorithm: Any, **kwargs: Any) -> None:
        self._run_planner(algorithm)

    def on_train_result(self, *, algorithm: Any, **kwargs: Any) -> None:
        self._run_planner(algorithm)

    def _run_planner(self, algorithm: Any) -> None:
        with use_thread_count(1):  # as in Trainer: threads would change the rounding of restarted weights
            self.planner(algorithm.trainer)


def overrides_hook(callback_class: type, hook: str) -> bool:
    inherited_method = getattr(RLlibCallback, hook)
    return getattr(callback_class, hook, inherited_method) is not inherited_method


def uses_hook(config: Any, callbacks: Sequence[RLlibCallback], *hooks: str) -> bool:
    """Return whether any of `hooks` is implemented, by one of `callbacks` or by a function in `config`."""
    return any(
        getattr(config, f"callbacks_{hook}")
        or any(overrides_hook(type(callback), hook) for callback in callbacks)
        for hook in hooks
    )
