"""One member in one seat, acting on one observation at a time."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch

from lipo_envs import InputError
from lipo_rllib.models.fused_actor import create_fused_actor
from lipo_rllib.models.policy import Policy

NOISE_BUFFER_STEPS = 32  # sampled at once, since one call costs the same for one step as for many
NOISE_MARGIN = 2**-23  # keeps float32 noise strictly between 0 and 1
_FIRST_MODEL = np.zeros((1, 1), np.int64)
_ACTING = np.ones((1, 1), bool)


class Agent:
    """Plays one episode at a time. `Member.agent` creates it and documents the arguments.

    Attributes:
        seat: Its seat. Call `reset` after changing it.
        latent: The current episode's latent z.
    """

    def __init__(
        self,
        policy: Policy,
        actor: torch.Tensor,
        seat: int,
        seed: int | None,
        latent: int | None,
        deterministic: bool,
    ) -> None:
        layout = policy.layout
        self.seat = validate_index("seat", seat, layout.num_seats)
        self.deterministic = deterministic
        if latent is None and deterministic:
            latent = 0
        self._fixed_latent = None if latent is None else validate_index("latent", latent, policy.num_latents)
        # The seat is part of the seed, so that two agents with one seed sample independently.
        self._rng = np.random.default_rng(None if seed is None else [seed, self.seat])
        self._policy = policy
        self._weights = policy.actor.prepare_weights(actor[None])
        self._fused_actor = create_fused_actor(policy, self._weights)
        self._noise_buffer = np.zeros((0, 1, layout.action_size, 1), np.float32)
        self.reset()

    def reset(self) -> None:
        """Start an episode: sample the latent and clear the hidden state."""
        policy = self._policy
        layout = policy.layout
        sampled_latent = int(self._rng.integers(policy.num_latents))
        self.latent = sampled_latent if self._fixed_latent is None else self._fixed_latent
        self._seats = torch.tensor([[self.seat]])
        self._seat_latent_one_hot = policy.seat_latent_one_hots[self.seat, self.latent].reshape(1, 1, -1)
        self._observation = np.zeros((1, 1, layout.observation_size), layout.observation_dtype)
        self._action_mask = np.ones((1, 1, layout.mask_size), bool)
        self._hidden_state = np.zeros((1, 1, policy.memory_size), np.float32)
        self._previous_action = np.zeros((1, 1, policy.codec.encoded_action_size), np.float32)

    def act(self, observation: Any, reward: float = 0.0, info: Mapping[str, Any] | None = None) -> Any:
        """Return an action of the seat's space.

        If `observation` is None or the mask allows nothing, it is not the seat's turn: the action is a
        placeholder, and the hidden state stays as it is.

        Args:
            observation: As the environment returns it, after its wrappers. It can hold an `action_mask`.
            reward: The team's reward since this seat last acted.
            info: Its `action_mask` is used if the observation has none.

        Raises:
            InputError: The observation or the mask does not fit the seat's spaces.
        """
        policy = self._policy
        layout = policy.layout
        if layout.is_waiting(self.seat, observation, info):
            return layout.seat_actions[self.seat].create_default_action()
        layout.write_observation(self.seat, observation, self._observation[0, 0])
        if not np.isfinite(self._observation).all():
            raise InputError(f"seat {self.seat}'s observation holds a value that is not finite")
        has_mask = layout.write_mask(self.seat, observation, info, self._action_mask[0, 0])
        mask = self._action_mask if has_mask else None
        previous_step = None
        if policy.previous_step_size:
            previous_step = policy.encode_previous_step(self._previous_action, np.full((1, 1), float(reward)))
        if self._fused_actor is None or self.deterministic:
            actions = self._compute_actions_with_torch(mask, previous_step)
        else:
            actions, _ = self._fused_actor.sample_actions(
                _FIRST_MODEL,
                self._observation,
                self._seat_latent_one_hot,
                mask,
                self._sample_noise().swapaxes(1, 2),
                self.seat,
                hidden_states=self._hidden_state,
                acting=_ACTING,
                previous_steps=previous_step,
            )
        if policy.previous_step_size:
            self._previous_action = policy.codec.encode_actions(actions)
        return layout.read_action(self.seat, policy.codec.convert_to_env_actions(actions[0, 0]))

    @torch.inference_mode()
    def _compute_actions_with_torch(
        self, mask: np.ndarray | None, previous_step: np.ndarray | None
    ) -> np.ndarray:
        """Return the `[1, 1, value]` action in the policy's coordinates, and advance the hidden state."""
        actions, output = self._policy.compute_actions(
            self._weights,
            torch.from_numpy(self._observation),
            self._seats,
            torch.from_numpy(self._seat_latent_one_hot),
            None if self.deterministic else torch.from_numpy(self._sample_noise()),
            masks=None if mask is None else torch.from_numpy(mask),
            hidden_state=torch.from_numpy(self._hidden_state),
            previous_step=None if previous_step is None else torch.from_numpy(previous_step),
        )
        if output.hidden_state is not None:
            self._hidden_state[:] = output.hidden_state.numpy()
        return actions.numpy().swapaxes(1, 2)

    def _sample_noise(self) -> np.ndarray:
        if not len(self._noise_buffer):
            shape = (NOISE_BUFFER_STEPS, *self._noise_buffer.shape[1:])
            self._noise_buffer = self._rng.uniform(NOISE_MARGIN, 1 - NOISE_MARGIN, shape).astype(np.float32)
        noise = self._noise_buffer[0]
        self._noise_buffer = self._noise_buffer[1:]
        return noise


def validate_index(name: str, value: Any, count: int) -> int:
    """Return `value` as an int. Raises InputError unless it is an integer in `range(count)`."""
    if not (isinstance(value, Integral) and 0 <= int(value) < count):
        raise InputError(f"{name} must be an integer from 0 to {count - 1} here, not {value!r}")
    return int(value)
