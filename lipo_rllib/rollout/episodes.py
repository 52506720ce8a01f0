"""A table of finished episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lipo_envs import NO_OUTCOME
from lipo_envs.core.batched_env import Outcome


@dataclass
class Episodes:
    """Finished episodes, one in each row."""

    env_indices: np.ndarray
    policy_mappings: np.ndarray  # [episode, seat]
    returns: np.ndarray
    lengths: np.ndarray
    outcomes: np.ndarray  # indices into outcome_names, or NO_OUTCOME
    outcome_names: list[Outcome] | None  # None if the environment names no outcomes

    @classmethod
    def concatenate(cls, parts: Sequence["Episodes"], names: list[Outcome] | None = None) -> "Episodes":
        """Return all of `parts`, with their outcomes renumbered in one list that starts with `names`."""
        name_lists = [names, *(part.outcome_names for part in parts)]
        known_lists = [name_list for name_list in name_lists if name_list is not None]
        all_names = list(dict.fromkeys(name for name_list in known_lists for name in name_list))
        index_by_name = {name: index for index, name in enumerate(all_names)}
        outcomes = []
        for part in parts:
            # NO_OUTCOME is -1, so it selects the last entry.
            new_indices = np.array([*(index_by_name[name] for name in part.outcome_names or ()), NO_OUTCOME])
            outcomes.append(new_indices[part.outcomes])
        return cls(
            np.concatenate([part.env_indices for part in parts]),
            np.concatenate([part.policy_mappings for part in parts]),
            np.concatenate([part.returns for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate(outcomes),
            all_names if known_lists else None,
        )

    def select_rows(self, rows: np.ndarray) -> "Episodes":
        """Return the episodes that the indices or the Boolean mask `rows` select."""
        return Episodes(
            self.env_indices[rows],
            self.policy_mappings[rows],
            self.returns[rows],
            self.lengths[rows],
            self.outcomes[rows],
            self.outcome_names,
        )

    def sort_by_env(self) -> "Episodes":
        """Return the episodes ordered by environment and then time, whichever way sampling was sharded."""
        return self.select_rows(np.argsort(self.env_indices, kind="stable"))
