"""How far a run has come: the state that pacing keeps, and that `auto` schedules read."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lipo_envs import InputError
from lipo_rllib.rollout.env_stepper import Arrays

#: The attribute that each checkpoint key holds. The keys are a stored format.
STATE_ATTRIBUTES = {
    "return_history": "return_history",
    "recorded_iteration": "recorded_iteration",
    "learning_iterations": "learning_iterations",
    "level_gain": "level_gain",
    "round_start": "round_start",
    "most_survivors": "most_survivors",
    "discovery_iteration": "discovery_iteration",
    "fruitless_rounds": "fruitless_round_count",
    "search_end": "search_end",
    "is_search_cut": "is_search_cut",
    "recovering_members": "recovering_members",
    "anneal_fraction": "anneal_fraction",
    "is_repaired": "is_repaired",
    "budget_end": "budget_end",
    "budget_seconds": "budget_seconds",
    "predecessor_members": "predecessor_members",
    "predecessor_actors": "predecessor_actors",
}


@dataclass
class Progress:
    """A run first *searches*, in rounds that end when learning levels off, and then *anneals*.

    An iteration number of 0 means that the event has not happened.
    """

    #: [iteration, member]: the running mean returns of the latest iterations, up to `recorded_iteration`.
    return_history: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    recorded_iteration: int = 0
    #: How long a new member takes to learn, which is measured when learning first levels off.
    learning_iterations: int = 0
    #: The best member's gain over random play at that time.
    level_gain: float = 0.0
    round_start: int = 0
    #: The most distinct members that a round has ended with, that round's end, and the rounds since then.
    most_survivors: int = 0
    discovery_iteration: int = 0
    fruitless_round_count: int = 0
    search_end: int = 0
    #: Whether it was `iterations` or `time_budget_s` that ended the search.
    is_search_cut: bool = False
    #: The members that the search left weak. They train for the task's own rewards from then on.
    recovering_members: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    #: From 0 to 1 in the annealing.
    anneal_fraction: float = 0.0
    #: Whether the members that stayed weak in the annealing have been replaced.
    is_repaired: bool = False
    #: The last iteration that fits into a `time_budget_s` of `budget_seconds`.
    budget_end: int = 0
    budget_seconds: float = 0.0
    #: The members that this round restarted, and the `[member, parameter]` actors that they had before.
    predecessor_members: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    predecessor_actors: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    def get_state(self) -> Arrays:
        return {key: np.array(getattr(self, attribute)) for key, attribute in STATE_ATTRIBUTES.items()}

    @classmethod
    def from_state(cls, state: Arrays) -> "Progress":
        """Restore the result of `get_state`, or start anew if it is empty. Other keys raise InputError."""
        if state and (mismatched_keys := state.keys() ^ STATE_ATTRIBUTES.keys()):
            raise InputError(
                f"the checkpoint's progress has missing or unknown keys: {sorted(mismatched_keys)}"
            )
        values: dict[str, Any] = {key: x if x.ndim else x.item() for key, x in state.items()}
        return cls(**{STATE_ATTRIBUTES[key]: value for key, value in values.items()})
