"""Action distributions: a categorical head for each discrete value, and a Gaussian head for each Box.

Tensors are `[member, value, row]`. Actions are in the policy's coordinates: choices count from 0, and a
bounded Box spans -1 to 1. `ActionCodec.convert_to_env_actions` converts them to the environment's. On an
accelerator, nothing here synchronises with the host, so it can be captured in a CUDA graph.
"""

import math
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from lipo_envs.core.action_layout import ActionLeaf
from lipo_envs.core.jit import compile_kernel
from lipo_envs.core.space_layout import Layout

ILLEGAL = -1e9  # finite, so that an illegal choice adds 0 to the entropy, not NaN
# One Adam step moves a mean by about STD_FLOOR. A smaller std would make the sampled actions improbable.
STD_FLOOR = 0.05
STD_SPAN = 0.55  # the std is STD_FLOOR + STD_SPAN at an output of 0
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
#: A bound of at least this magnitude counts as infinite.
MIN_INFINITE_FLOAT = 1e30
MIN_INFINITE_INTEGER = 2**31 - 1

# Kept outside the codec, which is pickled for processes that have no accelerator.
_DEVICE_HEAD_USAGES: "WeakKeyDictionary[ActionCodec, dict[torch.device, Tensor]]" = WeakKeyDictionary()


class Categorical:
    """A distribution over `[member, choice, row]` `logits`, restricted to the choices that are `legal`."""

    def __init__(self, logits: Tensor, legal: Tensor | None) -> None:
        self.log_probs = _fill_illegal(logits, legal, ILLEGAL).log_softmax(1)
        self.probs = self.log_probs.exp()

    def sample(self, uniform: Tensor) -> Tensor:
        if not self.probs.is_cpu:
            return invert_cdf_with_torch(self.probs, uniform)
        return torch.from_numpy(invert_cdf(self.probs.numpy(), uniform[:, 0].contiguous().numpy()))[:, None]

    def get_mode(self) -> Tensor:
        return self.log_probs.argmax(1, keepdim=True).float()

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(1, actions.long())[:, 0]

    def entropy(self) -> Tensor:
        return -(self.probs * self.log_probs).sum(1)

    def get_features(self) -> Tensor:
        return self.probs


class SharedCategorical(Categorical):
    """A Categorical for rows that repeat a few inputs.

    `logits` is `[member, choice, input]`, and `input_indices` `[member, row]` gives each row's input.
    `get_features` has one column for each input.
    """

    def __init__(self, logits: Tensor, input_indices: Tensor) -> None:
        super().__init__(logits, None)
        self.input_indices = input_indices

    def sample(self, uniform: Tensor) -> Tensor:
        # Input i's cumulative probabilities span i to i + 1, so that one search serves all inputs.
        cumulative = self.probs.mT.cumsum(2, dtype=torch.float64)
        offsets = torch.arange(cumulative.shape[1], device=cumulative.device)
        cumulative = cumulative / cumulative[..., -1:] + offsets[:, None]
        thresholds = uniform[:, 0].double() + self.input_indices
        flat_indices = torch.searchsorted(cumulative.flatten(1), thresholds, right=True)
        return (flat_indices % self.probs.shape[1]).float()[:, None]

    def get_mode(self) -> Tensor:
        return super().get_mode().gather(2, self.input_indices[:, None])

    def log_prob(self, actions: Tensor) -> Tensor:
        flat_indices = actions[:, 0].long() * self.probs.shape[2] + self.input_indices
        return self.log_probs.flatten(1).gather(1, flat_indices)

    def entropy(self) -> Tensor:
        return super().entropy().gather(1, self.input_indices)


class Gaussian:
    """A diagonal Gaussian. `outputs` holds the means, then s with std = STD_FLOOR + 2 STD_SPAN sigmoid(s)."""

    def __init__(self, outputs: Tensor) -> None:
        self.mean, std_logits = outputs.chunk(2, dim=1)
        self.std = STD_FLOOR + 2 * STD_SPAN * std_logits.sigmoid()
        self.log_std = self.std.log()

    def sample(self, uniform: Tensor) -> Tensor:
        return self.mean + self.std * torch.special.ndtri(uniform)

    def get_mode(self) -> Tensor:
        return self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        return (-0.5 * ((actions - self.mean) / self.std).square() - self.log_std - HALF_LOG_TWO_PI).sum(1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + HALF_LOG_TWO_PI).sum(1)

    def get_features(self) -> Tensor:
        # Without tanh, a member could signal its latent with means that all clip to the same action.
        return torch.cat([self.mean.tanh(), self.std], dim=1)


class ActionCodec:
    """Maps a layout's action spaces to heads, and the policy's actions to the environment's.

    Attributes:
        output_sizes: Each head's number of network outputs.
        action_sizes: Each head's number of action values.
        mask_columns: Each head's columns in the mask array. None for a Gaussian head.
        head_usage: `[head, seat]`, 1 where the seat acts with the head. None if all seats use all heads.
        scale, shift, low, high: `[value]`. The environment gets `clip(action * scale + shift, low, high)`.
        rounded_columns: `[value]`, true for integers with a Gaussian head. None if there are none.
    """

    rounded_columns: np.ndarray | None = None

    def __init__(self, layout: Layout) -> None:
        self.dtype = layout.action_dtype
        self.output_sizes: list[int] = []
        self.action_sizes: list[int] = []
        self.mask_columns: list[slice | None] = []
        head_usage: list[list[bool]] = []
        transforms = []
        is_rounded = np.zeros(layout.action_size, bool)
        for part in layout.action_parts:
            mask_column = part.mask_columns.start
            for leaf in part.leaves:
                for choice_count in leaf.choices:
                    self._add_head(choice_count, 1, slice(mask_column, mask_column + choice_count))
                    mask_column += choice_count
                if not leaf.choices:
                    self._add_head(2 * leaf.space.low.size, leaf.space.low.size, None)
                    is_rounded[leaf.columns] = leaf.is_integer
                transforms.append(_compute_affine_transform(leaf))
            seat_usage = [seat_part is part for seat_part in layout.seat_actions]
            head_usage += [seat_usage] * (len(self.output_sizes) - len(head_usage))
        self.scale, self.shift, self.low, self.high = np.concatenate(transforms, axis=1).astype(self.dtype)
        if is_rounded.any():
            self.rounded_columns = is_rounded
        self.output_size = sum(self.output_sizes)
        self.encoded_action_size = sum(map(max, self.action_sizes, self._get_choice_counts()))
        self.head_usage = None if np.all(head_usage) else torch.tensor(head_usage, dtype=torch.float32)

    def _add_head(self, output_size: int, action_size: int, mask_columns: slice | None) -> None:
        self.output_sizes.append(output_size)
        self.action_sizes.append(action_size)
        self.mask_columns.append(mask_columns)

    def _get_choice_counts(self) -> list[int]:
        """Return each head's number of choices, which is 0 for a Gaussian."""
        heads = zip(self.output_sizes, self.mask_columns, strict=True)
        return [0 if columns is None else output_size for output_size, columns in heads]

    def get_head_usage(self, device: torch.device) -> Tensor | None:
        """Return `head_usage` on `device`. Only the first call for a device copies it."""
        if self.head_usage is None or self.head_usage.device == device:
            return self.head_usage
        copies = _DEVICE_HEAD_USAGES.setdefault(self, {})
        if device not in copies:
            with torch.inference_mode(False):
                copies[device] = self.head_usage.to(device)
        return copies[device]

    def encode_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return `[..., value]` actions as a float32 network input, in which choices are one-hot."""
        head_actions = np.split(actions, np.cumsum(self.action_sizes)[:-1], axis=-1)
        encoded = [
            values == np.arange(choice_count) if choice_count else values
            for values, choice_count in zip(head_actions, self._get_choice_counts(), strict=True)
        ]
        return np.concatenate(encoded, -1, dtype=np.float32)

    def convert_to_env_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return `[..., value]` actions in the environment's coordinates."""
        actions = actions.astype(self.dtype) * self.scale + self.shift
        if self.rounded_columns is not None:
            actions = np.where(self.rounded_columns, actions.round(), actions)
        return actions if self.dtype is np.int64 else actions.clip(self.low, self.high)


def _compute_affine_transform(leaf: ActionLeaf) -> list[np.ndarray]:
    """Return the scale, shift, lower bound and upper bound of each of the leaf's values."""
    low, high = leaf.bounds
    if leaf.choices:
        return [np.ones(low.size), low, low, high]
    low, high = low.astype(np.float64), high.astype(np.float64)
    limit = MIN_INFINITE_INTEGER if leaf.is_integer else MIN_INFINITE_FLOAT
    is_bounded = (abs(low) < limit) & (abs(high) < limit)
    range_start, range_end = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
    return [(range_end - range_start) / 2, (range_end + range_start) / 2, low, high]


class ActionDistribution:
    """The product of the heads that each row's seat acts with."""

    def __init__(
        self,
        codec: ActionCodec,
        outputs: Tensor,
        seats: Tensor,
        masks: Tensor | None,
        shared: Tensor | None = None,
        greedy: float | None = None,
    ) -> None:
        """Create the heads.

        Args:
            codec: Defines the heads.
            outputs: `[member, output, row]` network outputs.
            seats: `[member, row]` seat indices.
            masks: `[member, row, choice]` legal choices, or None if all are legal.
            shared: The `input_indices` of a SharedCategorical, which is then the only head.
            greedy: If given, `outputs` are action values, and this is the probability of a uniformly random
                legal choice in place of the best one.
        """
        self.action_sizes = codec.action_sizes
        self.shared = shared
        head_usage = codec.get_head_usage(outputs.device)
        self._head_weights = None if head_usage is None else head_usage[:, seats]
        self.heads: list[Categorical | Gaussian] = []
        outputs_by_head = _split_heads(outputs, codec.output_sizes)
        for head_outputs, columns in zip(outputs_by_head, codec.mask_columns, strict=True):
            if columns is None:
                self.heads.append(Gaussian(head_outputs))
                continue
            legal = None if masks is None else masks[..., columns].mT
            logits = head_outputs if greedy is None else _compute_greedy_logits(head_outputs, legal, greedy)
            self.heads.append(
                Categorical(logits, legal) if shared is None else SharedCategorical(logits, shared)
            )

    def sample(self, uniform: Tensor) -> Tensor:
        """Return the `[member, value, row]` actions at the quantiles `uniform`, strictly between 0 and 1."""
        quantiles = _split_heads(uniform, self.action_sizes)
        return _join_heads([head.sample(values) for head, values in zip(self.heads, quantiles, strict=True)])

    def get_mode(self) -> Tensor:
        """Return the most probable legal actions, `[member, value, row]`."""
        return _join_heads([head.get_mode() for head in self.heads])

    def log_prob(self, actions: Tensor) -> Tensor:
        """Return the `[member, row]` log-probabilities of `[member, value, row]` actions."""
        pairs = zip(self.heads, _split_heads(actions, self.action_sizes), strict=True)
        return self._sum_heads([head.log_prob(head_actions) for head, head_actions in pairs])

    def entropy(self) -> Tensor:
        """Return the `[member, row]` entropies."""
        return self._sum_heads([head.entropy() for head in self.heads])

    def get_features(self) -> Tensor:
        """Return the discriminator's `[member, output, row]` input, which is zero in other seats' heads."""
        features = [head.get_features() for head in self.heads]
        if self._head_weights is not None:
            pairs = zip(features, self._head_weights, strict=True)
            features = [head_features * weights[:, None] for head_features, weights in pairs]
        return _join_heads(features)

    def _sum_heads(self, terms: list[Tensor]) -> Tensor:
        if self._head_weights is not None:
            return (torch.stack(terms) * self._head_weights).sum(0)
        return sum(terms[1:], terms[0])


def _fill_illegal(values: Tensor, legal: Tensor | None, fill_value: float) -> Tensor:
    # new_full creates the scalar on the device, where a Python number may be copied from the host.
    return values if legal is None else values.where(legal, values.new_full((), fill_value))


def _compute_greedy_logits(values: Tensor, legal: Tensor | None, exploration: float) -> Tensor:
    choice_count = values.shape[1] if legal is None else legal.sum(1, keepdim=True).clamp(min=1)
    values = _fill_illegal(values, legal, -torch.inf)
    is_best = values == values.amax(1, keepdim=True)
    probs = (1 - exploration) * is_best / is_best.sum(1, keepdim=True) + exploration / choice_count
    return probs.log().clamp(min=ILLEGAL)


# With one head, the usual case, splitting and joining would each copy the largest tensor of the update.
def _split_heads(values: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    return values.split(sizes, dim=1) if len(sizes) > 1 else (values,)


def _join_heads(head_values: list[Tensor]) -> Tensor:
    return torch.cat(head_values, dim=1) if len(head_values) > 1 else head_values[0]


def invert_cdf_with_torch(probs: Tensor, uniform: Tensor) -> Tensor:
    """Return the first choice whose cumulative `[member, choice, row]` probability exceeds `uniform`."""
    # A parallel scan rounds each prefix differently. cummax keeps the sums flat at choices of probability 0.
    cumulative = (probs.cumsum(1) * (probs > 0)).cummax(1).values
    return (cumulative[:, :-1] <= cumulative[:, -1:] * uniform).sum(1, keepdim=True, dtype=torch.float32)


@compile_kernel
def invert_cdf(probs: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """The CPU kernel for `invert_cdf_with_torch`. `uniform` and the result are `[member, row]`."""
    member_count, choice_count, row_count = probs.shape
    choices = np.zeros((member_count, row_count), np.float32)
    for member in range(member_count):
        # Scaling by the rounded total excludes trailing choices of probability 0.
        threshold = np.zeros(row_count, np.float32)
        for choice in range(choice_count):
            for row in range(row_count):
                threshold[row] += probs[member, choice, row]
        threshold *= uniform[member]
        cumulative = np.zeros(row_count, np.float32)
        for choice in range(choice_count - 1):
            for row in range(row_count):
                cumulative[row] += probs[member, choice, row]
                choices[member, row] += np.float32(cumulative[row] <= threshold[row])
    return choices
