"""One iteration's experience, as arrays."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.rollout.episodes import Episodes


@dataclass
class Sample:
    """Each row is a seat that is trained on. Rows are ordered by member, and each member has as many.

    The columns are NumPy arrays, except between a GPU's collector and its optimiser, where they are tensors.

    Attributes:
        frames: `[frame, row, ...]`: what the seat knew. `observations`, `acting`, `latents`, `partners`,
            `hidden_states`, `continues`, `previous_steps` if the policy reads them, and for the critics
            `other_observations`. Frame t precedes step t, one more follows the last step, and further ones
            hold the final observations of truncated episodes, or of all if the method asks for them.
            Observations lack any columns that the layout's `informative_columns` leave out.
        steps: `[time, row, ...]`: `actions`, `log_probs`, `rewards`, `terminated`, `done`, `masks` if the
            environment has any, and `next_frame_indices`, the frame that the step led to.
        episodes: Those that ended.
        member_indices: `[row]`: the member that learns from the row.
        extras: `[member, ...]`, over all members: what a postprocessor passes to the objective.
        summaries: What a postprocessor computes in the workers. Shards are joined along the first axis.
    """

    frames: dict[str, Any]
    steps: dict[str, Any]
    episodes: Episodes
    member_indices: np.ndarray
    extras: Arrays = field(default_factory=dict)
    summaries: Arrays = field(default_factory=dict)

    def with_steps(self, **arrays: np.ndarray) -> "Sample":
        """Return a sample with these `steps` replaced or added. The sample's own arrays may be read-only."""
        return replace(self, steps=self.steps | arrays)

    def with_extras(self, **arrays: np.ndarray) -> "Sample":
        """Return a sample with these `[member, ...]` extras replaced or added."""
        return replace(self, extras=self.extras | arrays)

    def select_columns(self, names: Collection[str] | None) -> "Sample":
        """Return the frames and steps in `names`, or all if it is None, as NumPy arrays."""

        def select(columns: dict[str, Any]) -> Arrays:
            return {
                name: values.cpu().numpy() if isinstance(values, Tensor) else values
                for name, values in columns.items()
                if names is None or name in names
            }

        return replace(self, frames=select(self.frames), steps=select(self.steps))

    def select_members(self, members: range) -> "Sample":
        """Return views of the rows of `members`, without the episodes, which no update reads."""
        rows = slice(*np.searchsorted(self.member_indices, [members.start, members.stop]).tolist())
        return Sample(
            {name: values[:, rows] for name, values in self.frames.items()},
            {name: values[:, rows] for name, values in self.steps.items()},
            self.episodes.select_rows(np.arange(0)),
            self.member_indices[rows],
            self.extras,
        )

    def select_changed_columns(self, original: "Sample") -> "Sample":
        """Return only the columns that are not the very arrays of `original`."""
        return replace(
            self,
            frames={name: x for name, x in self.frames.items() if x is not original.frames.get(name)},
            steps={name: x for name, x in self.steps.items() if x is not original.steps.get(name)},
        )

    def merge_columns(self, changes: "Sample") -> "Sample":
        """Return this sample with the columns, extras and summaries of `changes`, which has the same rows."""
        return replace(
            self,
            frames=self.frames | changes.frames,
            steps=self.steps | changes.steps,
            extras=changes.extras,
            summaries=self.summaries | changes.summaries,
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Sample"]) -> "Sample":
        """Return the shards of one iteration as one sample. `parts` are ordered by environment."""
        if len(parts) == 1:
            return parts[0]
        frames = {}
        for name in parts[0].frames:
            frame_count = max(len(part.frames[name]) for part in parts)
            frames[name] = np.concatenate(
                [pad_first_axis(part.frames[name], frame_count) for part in parts], 1
            )
        return cls(
            frames,
            {name: np.concatenate([part.steps[name] for part in parts], 1) for name in parts[0].steps},
            Episodes.concatenate([part.episodes for part in parts]),
            np.concatenate([part.member_indices for part in parts]),
            summaries={
                name: np.concatenate([part.summaries[name] for part in parts]) for name in parts[0].summaries
            },
        )


def pad_first_axis(array: np.ndarray, length: int) -> np.ndarray:
    """Return `array` with zeros appended, so that its first axis has `length` entries."""
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
