"""A member's policy without its weights: its inputs, its network and its action distribution."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from lipo_envs.core.errors import EnvError
from lipo_envs.core.space_layout import Layout
from lipo_rllib.config.encoder_spec import EncoderSpec
from lipo_rllib.models.cpu_kernels import take_columns
from lipo_rllib.models.distributions import ActionCodec, ActionDistribution
from lipo_rllib.models.encoder import Encoder
from lipo_rllib.models.networks import (
    Image,
    Network,
    NetworkInputs,
    PreparedWeights,
    RecurrentContext,
    Weights,
)

ACTOR_GAIN = 0.01
MAX_PIXEL_VALUE = 65535
CPU = torch.device("cpu")


class PolicyOutput(NamedTuple):
    distribution: ActionDistribution
    #: `[member, sequence, unit]` after the last step, or None for a feed-forward policy.
    hidden_state: Tensor | None


class PolicyConstants(NamedTuple):
    """The tensors that a policy needs on the device of its inputs."""

    seat_latent_one_hots: Tensor  # [seat × latent, value]
    one_hot_indices: Tensor  # [value]: its dot product with a row of seat_latent_one_hots is the row's index
    seat_shifts: Tensor  # [seat, vector value]: the normaliser's means, and 0 in the columns of other seats
    scales: Tensor  # [vector value]
    vector_columns: Tensor  # [vector value]


class Policy:
    """π(a | observation, seat, z). All members of a population share one.

    Args:
        layout: The seats' observation and action spaces.
        hidden_sizes: The widths of the MLP.
        num_latents: How many values z takes.
        memory_size: The units of the GRU, or 0 for a feed-forward policy.
        observation_normalizer: `[2, observation value]`: the means to subtract, and the scales to divide by.
        recall: Whether the policy also reads its previous action and the team's reward since.
        greedy: Whether the outputs are action values, of which the policy takes the largest.
        encoder_spec: The module through which the actor reads the observation, if any.
    """

    def __init__(
        self,
        layout: Layout,
        hidden_sizes: Sequence[int],
        num_latents: int,
        memory_size: int = 0,
        observation_normalizer: np.ndarray | None = None,
        recall: bool = False,
        greedy: bool = False,
        encoder_spec: EncoderSpec | None = None,
    ) -> None:
        self.encoder_spec = encoder_spec
        self.encoder = None if encoder_spec is None else Encoder(encoder_spec, layout)
        self.layout = layout
        self.hidden_sizes = tuple(hidden_sizes)
        self.num_latents = num_latents
        self.memory_size = memory_size
        self.greedy = greedy
        self.codec = ActionCodec(layout)
        self.previous_step_size = self.codec.encoded_action_size + 1 if recall else 0
        self._observation_normalizer = observation_normalizer
        self._constants: dict[torch.device, PolicyConstants] = {}

        image_leaves = [leaf for leaf in layout.leaves if leaf.is_image]
        #: The images that the built-in CNN reads.
        self.images = [
            Image(leaf.space.shape, _get_max_pixel_value(leaf.space))
            for leaf in image_leaves
            if not self.encoder
        ]
        is_pixel = np.zeros(layout.observation_size, bool)
        for leaf in image_leaves:
            is_pixel[leaf.columns] = True
        self._pixel_columns = slice(None) if self.encoder else _select_columns(is_pixel)
        is_in_vector = ~is_pixel
        #: Whether networks read pixels or an encoder's input, and so need more than the `vector_columns`.
        self.reads_whole_observation = bool(self.images or self.encoder)
        if layout.informative_columns is not None and not self.reads_whole_observation:
            is_in_vector = _get_informative_mask(layout)
        self.vector_columns = _select_columns(is_in_vector)

        seat_one_hots = np.eye(layout.num_seats, dtype=np.float32)[:, None].repeat(num_latents, axis=1)
        latent_one_hots = np.eye(num_latents, dtype=np.float32)[None].repeat(layout.num_seats, axis=0)
        #: [seat, latent, value]: the one-hot seat and the one-hot z, which follow the observation.
        self.seat_latent_one_hots = np.dstack([seat_one_hots, latent_one_hots])
        self.observation_vector_size = int(is_in_vector.sum())
        #: The width of a sample's `observations`, which `select_recorded_values` gives.
        self.recorded_observation_size = (
            layout.observation_size if self.reads_whole_observation else self.observation_vector_size
        )
        self.vector_size = self.observation_vector_size + layout.num_seats + num_latents
        #: The `first_column` of a network whose vector starts with the observation that an encoder reads.
        self.encoded_vector_size = self.observation_vector_size if self.encoder else 0
        self.actor = self.create_network(
            self.vector_size + self.previous_step_size,
            self.codec.output_size,
            ACTOR_GAIN,
            memory_size=memory_size,
            first_column=self.encoded_vector_size,
        )
        #: As in a matrix game. The actor then runs once for each seat and latent, whatever the batch size.
        self.has_constant_observation = (
            all(
                isinstance(space, Box) and (space.low == space.high).all()
                for space in layout.observation_spaces
            )
            and len(layout.leaves) == 1
            and layout.action_size == 1
            and layout.mask_size > 0
            and not (self.reads_whole_observation or memory_size or recall)
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_constants": {}}

    @property
    def observation_normalizer(self) -> np.ndarray | None:
        return self._observation_normalizer

    @observation_normalizer.setter
    def observation_normalizer(self, normalizer: np.ndarray | None) -> None:
        self._observation_normalizer = normalizer
        for constants in self._constants.values():  # in place, since a CUDA graph may hold their addresses
            for tensor, values in zip(constants, self._create_constants(), strict=True):
                tensor.copy_(values)

    def get_constants(self, device: torch.device) -> PolicyConstants:
        """Return the policy's constant tensors, which are copied to each device once."""
        if device not in self._constants:
            with torch.inference_mode(False):
                self._constants[device] = PolicyConstants(*(x.to(device) for x in self._create_constants()))
        return self._constants[device]

    def _create_constants(self) -> PolicyConstants:
        layout = self.layout
        seat_shifts = torch.zeros(layout.num_seats, layout.observation_size)
        scales = torch.ones(layout.observation_size)
        if self._observation_normalizer is not None:
            means, scales = torch.tensor(self._observation_normalizer)
            for seat, leaves in enumerate(layout.seat_leaves):
                columns = slice(leaves[0].columns.start, leaves[-1].columns.stop)
                seat_shifts[seat, columns] = means[columns]
        seat_offsets = torch.arange(layout.num_seats) * self.num_latents
        return PolicyConstants(
            torch.tensor(self.seat_latent_one_hots).flatten(0, 1),
            torch.cat([seat_offsets, torch.arange(self.num_latents)]).float(),
            seat_shifts[:, self.vector_columns],
            scales[self.vector_columns],
            torch.arange(layout.observation_size)[self.vector_columns],
        )

    def select_vector[Values: (np.ndarray, Tensor)](self, observations: Values) -> Values:
        """Return the `vector_columns` of `[..., value]` observations, unless only those are left."""
        if observations.shape[-1] == self.observation_vector_size:
            return observations
        if isinstance(self.vector_columns, slice):
            return observations[..., self.vector_columns]
        if isinstance(observations, Tensor):
            return observations[..., self.get_constants(observations.device).vector_columns]
        return take_columns(observations, self.get_constants(CPU).vector_columns.numpy())

    def select_recorded_values[Values: (np.ndarray, Tensor)](self, observations: Values) -> Values:
        """Return the values of `[..., value]` observations that any network reads."""
        return observations if self.reads_whole_observation else self.select_vector(observations)

    def create_network(self, vector_size: int, output_size: int, gain: float, **options: Any) -> Network:
        """Return a network with the actor's hidden sizes, images and encoder class, such as a critic."""
        # An environment that leaves out constant columns has one-hot observations.
        options |= {"encoder": self.encoder, "has_sparse_inputs": self.layout.informative_columns is not None}
        return Network(vector_size, self.images, self.hidden_sizes, output_size, gain, **options)

    def encode_seats_and_latents(self, seats: Tensor, latents: Tensor) -> Tensor:
        """Return the `[..., value]` rows of `seat_latent_one_hots` for integer `[...]` seats and latents."""
        table = self.get_constants(seats.device).seat_latent_one_hots
        return torch.embedding(table, seats * self.num_latents + latents)

    def encode_previous_step(self, encoded_actions: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return the `[..., value]` input of a `recall` policy.

        Args:
            encoded_actions: `[..., value]`: `codec.encode_actions` of the previous actions.
            rewards: `[...]`: the team's reward since. It is log-scaled, so that no reward scale dominates.
        """
        scaled_rewards = np.sign(rewards) * np.log1p(abs(rewards))
        return np.concatenate([encoded_actions, scaled_rewards[..., None]], axis=-1, dtype=np.float32)

    def build_inputs(self, observations: Tensor, one_hots: Tensor, *extras: Tensor) -> NetworkInputs:
        """Return network inputs whose vector is the normalised observation, `one_hots`, then `extras`.

        All are `[..., value]`. The actor of a `recall` policy reads the first extra as its previous step.
        """
        pixels = observations[..., self._pixel_columns] if self.reads_whole_observation else None
        seat_one_hots = one_hots[..., : self.layout.num_seats]
        vector = self.normalize_observations(self.select_vector(observations), seat_one_hots)
        return NetworkInputs(torch.cat([vector, one_hots, *extras], dim=-1), pixels)

    def normalize_observations(self, vector: Tensor, seat_one_hots: Tensor) -> Tensor:
        """Normalise the `vector_columns` of observations. The columns of other seats stay zero."""
        if self._observation_normalizer is None:
            return vector
        constants = self.get_constants(vector.device)
        return (vector - seat_one_hots @ constants.seat_shifts) / constants.scales

    def __call__(
        self,
        weights: Weights | PreparedWeights,
        inputs: NetworkInputs,
        seats: Tensor,
        masks: Tensor | None,
        context: RecurrentContext | None,
        exploration: float = 0.0,
    ) -> PolicyOutput:
        """Return the action distribution of each `[member, row]`.

        Args:
            weights: The actor's unpacked weights.
            inputs: The result of `build_inputs`.
            seats: `[member, row]` integers.
            masks: `[member, row, choice]`: the legal actions, or None if all are legal.
            context: Required if and only if `memory_size` is positive.
            exploration: A greedy policy's probability of a random action.
        """
        epsilon = exploration if self.greedy else None
        distinct_input_count = self.layout.num_seats * self.num_latents
        if self.has_constant_observation and masks is None and seats.shape[1] > distinct_input_count:
            shared = self.get_seat_latent_indices(inputs)
            outputs, _ = self.actor(weights, self.build_distinct_inputs(inputs))
            return PolicyOutput(ActionDistribution(self.codec, outputs, seats, None, shared, epsilon), None)
        outputs, hidden_state = self.actor(weights, inputs, context)
        distribution = ActionDistribution(self.codec, outputs, seats, masks, None, epsilon)
        return PolicyOutput(distribution, hidden_state)

    def compute_actions(
        self,
        weights: Weights | PreparedWeights,
        observations: Tensor,
        seats: Tensor,
        one_hots: Tensor,
        noise: Tensor | None,
        *,
        masks: Tensor | None = None,
        hidden_state: Tensor | None = None,
        acting: Tensor | None = None,
        previous_step: Tensor | None = None,
        exploration: float = 0.0,
    ) -> tuple[Tensor, PolicyOutput]:
        """Take one step. Training, evaluation, agents and RLModules all act through this method.

        Args:
            weights: The actor's unpacked weights.
            observations: `[member, row, value]`, flat as `layout` describes.
            seats: `[member, row]` integers.
            one_hots: `[member, row, value]` rows of `seat_latent_one_hots`.
            noise: `[member, action value, row]` numbers strictly between 0 and 1, or None for the mode.
            masks: `[member, row, choice]`: the legal actions, or None if all are legal.
            hidden_state: `[member, row, unit]`. Required if `memory_size` is positive.
            acting: `[member, row]` floats: 0 keeps a row's hidden state. By default all rows act.
            previous_step: `[member, row, value]` from `encode_previous_step`. Required with `recall`.
            exploration: A greedy policy's probability of a random action.

        Returns:
            The `[member, action value, row]` actions, for `codec.convert_to_env_actions`, and the output.
        """
        extras = [] if previous_step is None else [previous_step]
        inputs = self.build_inputs(observations, one_hots, *extras)
        context = self.create_step_context(hidden_state, acting)
        output = self(weights, inputs, seats, masks, context, exploration)
        distribution = output.distribution
        return distribution.get_mode() if noise is None else distribution.sample(noise), output

    def create_step_context(
        self, hidden_state: Tensor | None, acting: Tensor | None = None
    ) -> RecurrentContext | None:
        """Return the context of one step from the `[member, row, unit]` state, or None without a GRU."""
        if not self.memory_size:
            return None
        assert hidden_state is not None
        ones = hidden_state.new_ones(hidden_state.shape[:2])
        return RecurrentContext(hidden_state, ones, ones if acting is None else acting)

    def get_seat_latent_indices(self, inputs: NetworkInputs) -> Tensor:
        """Return `seat * num_latents + latent` for each `[member, row]` of `inputs`."""
        one_hots = inputs.vector[..., self.observation_vector_size : self.vector_size]
        return (one_hots.float() @ self.get_constants(one_hots.device).one_hot_indices).long()

    def build_distinct_inputs(self, inputs: NetworkInputs) -> NetworkInputs:
        """Return the `[member, seat × latent, value]` inputs that a constant observation allows."""
        one_hots = self.get_constants(inputs.vector.device).seat_latent_one_hots
        observations = inputs.vector[:, :1, : self.observation_vector_size].expand(-1, len(one_hots), -1)
        return NetworkInputs(torch.cat([observations, one_hots.expand(len(observations), -1, -1)], dim=2))


def _get_max_pixel_value(space: Box) -> float:
    upper_bound = float(np.max(space.high))
    return upper_bound if 1 < upper_bound <= MAX_PIXEL_VALUE else 1.0


def _get_informative_mask(layout: Layout) -> np.ndarray:
    """Return whether each column is one of `informative_columns`. Raises EnvError if they are invalid."""
    columns = layout.informative_columns or ()
    is_informative = np.isin(np.arange(layout.observation_size), columns)
    if np.flatnonzero(is_informative).tolist() != list(columns):
        raise EnvError(f"informative_columns must be ascending, from 0 to {layout.observation_size - 1}")
    return is_informative


def _select_columns(is_selected: np.ndarray) -> slice | list[int]:
    """Return the selected columns, as a slice if they are adjacent, since slicing copies nothing."""
    indices = np.flatnonzero(is_selected).tolist()
    if not indices:
        return slice(0, 0)
    if indices[-1] - indices[0] + 1 == len(indices):
        return slice(indices[0], indices[-1] + 1)
    return indices
