"""A member as an RLModule."""

from typing import Any

import numpy as np
import torch
import tree
from gymnasium import spaces
from ray.rllib.core import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchMultiCategorical
from ray.rllib.core.rl_module import MultiRLModule, RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.spaces import space_utils

from lipo_envs import InputError
from lipo_rllib.models.distributions import ActionDistribution, Gaussian
from lipo_rllib.models.policy import Policy
from lipo_rllib.populations.agent import NOISE_MARGIN, validate_index
from lipo_rllib.populations.population import Member
from lipo_rllib.storage.population_format import PolicyArchitecture
from lipo_rllib.training.iteration_metrics import get_member_id

MODULE_FORMAT_VERSION = 2
MAX_SEQUENCE_LENGTH = 20  # RLlib's learner connectors read it from every stateful module


class MemberModule(TorchRLModule):
    """One member. `forward_inference` takes the most probable action, and the other passes sample one.

    A pass takes one step, as a dict of `[batch, ...]` tensors: `obs`, and optionally `seat`, `latent`,
    `action_mask`, `state_in` and the last `rewards`. It returns `actions`, `action_dist_inputs`, and
    `state_out` for a recurrent policy.

    `model_config` is plain data, since checkpoints store it. `create_model_config` returns it.
    """

    def setup(self) -> None:
        config = self.model_config
        if config["format_version"] > MODULE_FORMAT_VERSION:
            raise InputError("this module was saved by a newer lipo-rllib. Upgrade it")
        self.policy = PolicyArchitecture.model_validate(config["architecture"]).build_policy()
        self.actor = torch.nn.Parameter(torch.zeros(sum(self.policy.actor.sizes)), requires_grad=False)
        self._shares_policy = False
        self._default_seat = config["seat"] or 0
        if "state" in config:
            self.set_state(config["state"])
        if isinstance(self.action_space, spaces.MultiDiscrete):
            choice_counts = self.action_space.nvec.ravel().tolist()
            self.action_dist_cls = TorchMultiCategorical.get_partial_dist_cls(input_lens=choice_counts)

    def attach_to_trainer(self, policy: Policy, actor: torch.Tensor) -> None:
        """Share a trainer's `policy` and its row of the actors, so that changes pass both ways."""
        self.policy = policy
        self.actor = torch.nn.Parameter(actor, requires_grad=False)
        self._shares_policy = True

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        return create_module_state(self.policy, self.actor)

    def set_state(self, state: dict[str, Any]) -> None:
        """Set the weights. A member in training keeps the observation normaliser that all members share.

        Raises:
            InputError: The weights have another shape, or are not finite.
        """
        actor = torch.tensor(convert_to_numpy(state["actor"]))
        if actor.shape != self.actor.shape or not actor.isfinite().all():
            raise InputError(
                f"a member's actor must be {len(self.actor):,} finite numbers, and this one has shape "
                f"{tuple(actor.shape)} and {int((~actor.isfinite()).sum()):,} that are not finite"
            )
        self.actor.copy_(actor)
        if "observation_normalizer" in state and not self._shares_policy:
            self.policy.observation_normalizer = np.array(convert_to_numpy(state["observation_normalizer"]))

    def get_initial_state(self) -> dict[str, torch.Tensor]:
        sizes = {"h": self.policy.memory_size, "previous_action": self.policy.previous_step_size - 1}
        return {name: torch.zeros(size) for name, size in sizes.items() if size > 0}

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._compute_step(convert_to_numpy(batch), is_deterministic=False)

    def _forward_inference(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._compute_step(convert_to_numpy(batch), is_deterministic=True)

    @torch.no_grad()
    def _compute_step(self, batch: dict[str, Any], is_deterministic: bool) -> dict[str, Any]:
        policy = self.policy
        observations, masks, batch_shape = self._read_observations(batch)
        row_count = len(observations)

        def read_column(name: str, default: float) -> np.ndarray:
            return np.broadcast_to(np.ravel(batch.get(name, default)), (1, row_count)).copy()

        seats = torch.from_numpy(read_column("seat", self._default_seat)).long()
        latents = torch.from_numpy(read_column("latent", self.model_config["latent"])).long()
        state = {name: x.expand(row_count, -1) for name, x in self.get_initial_state().items()}
        state |= {name: torch.tensor(x) for name, x in batch.get(Columns.STATE_IN, {}).items()}
        previous_step = None
        if policy.previous_step_size:
            rewards = read_column(Columns.REWARDS, 0.0)
            encoded = policy.encode_previous_step(state["previous_action"][None].numpy(), rewards)
            previous_step = torch.from_numpy(encoded)
        noise = torch.rand(1, policy.layout.action_size, row_count).clamp(NOISE_MARGIN, 1 - NOISE_MARGIN)

        actions, output = policy.compute_actions(
            policy.actor.unpack_weights(self.actor.cpu()[None]),
            torch.tensor(observations)[None].float(),
            seats,
            policy.encode_seats_and_latents(seats, latents),
            None if is_deterministic else noise,
            masks=None if masks is None else torch.tensor(masks).bool().reshape(1, row_count, -1),
            hidden_state=state["h"][None] if policy.memory_size else None,
            previous_step=previous_step,
        )
        action_rows = actions[0].T.numpy()
        result = {
            Columns.ACTIONS: self._convert_actions(action_rows),
            Columns.ACTION_DIST_INPUTS: self._get_distribution_inputs(output.distribution, seats),
        }
        result = tree.map_structure(lambda x: torch.as_tensor(x).unflatten(0, batch_shape), result)
        if output.hidden_state is not None:
            state["h"] = output.hidden_state[0]
        if policy.previous_step_size:
            state["previous_action"] = torch.from_numpy(policy.codec.encode_actions(action_rows))
        return result | {Columns.STATE_OUT: state} if state else result

    def _read_observations(self, batch: dict[str, Any]) -> tuple[np.ndarray, Any, tuple[int, ...]]:
        """Return `[row, value]` observations, their masks if any, and the sizes of the leading axes."""
        layout = self.policy.layout
        seat = self._default_seat
        values = batch[Columns.OBS]
        masks = batch.get("action_mask")
        if isinstance(values, np.ndarray) and values.shape[-1:] == (layout.observation_size,):
            is_flat = values.dtype.kind == "f" or values.ndim > 1 + self.is_stateful()
            if is_flat or self.model_config["seat"] is None:
                return values.reshape(-1, layout.observation_size), masks, values.shape[:-1] or (1,)

        # Values of the seat's own space, as RLlib's env runners batch them.
        leaf = layout.seat_leaves[seat][0]
        leaf_values = values
        for key in leaf.path:
            leaf_values = leaf_values[key]
        axis_count = leaf_values.ndim - len(leaf.space.shape)
        batch_shape = leaf_values.shape[:axis_count] or (1,)
        rows = space_utils.unbatch(tree.map_structure(lambda x: x.reshape(-1, *x.shape[axis_count:]), values))
        observations = np.zeros((len(rows), layout.observation_size), layout.observation_dtype)
        row_masks = np.ones((len(rows), layout.mask_size), bool)
        for index, row in enumerate(rows):
            layout.write_observation(seat, row, observations[index])
            if not layout.is_waiting(seat, row, None):
                layout.write_mask(seat, row, None, row_masks[index])
        return observations, row_masks if masks is None and layout.mask_size else masks, batch_shape

    def _convert_actions(self, action_rows: np.ndarray) -> Any:
        layout = self.policy.layout
        actions = self.policy.codec.convert_to_env_actions(action_rows)
        if self.model_config["seat"] is None:
            return actions[:, 0] if self.action_space.shape == () and layout.action_size == 1 else actions
        values = layout.read_actions(self._default_seat, actions)
        if self.model_config["normalize_actions"]:
            structure = space_utils.get_base_struct_from_space(self.action_space)
            values = [space_utils.normalize_action(value, structure) for value in values]
        return space_utils.batch(values)

    def _get_distribution_inputs(self, distribution: ActionDistribution, seats: torch.Tensor) -> torch.Tensor:
        """Return `[row, value]` logits, or means and then log standard deviations, in units of `actions`."""
        codec = self.policy.codec
        scales = torch.tensor(codec.scale).float().split(codec.action_sizes)
        shifts = torch.tensor(codec.shift).float().split(codec.action_sizes)
        inputs = []
        for index, head in enumerate(distribution.heads):
            if codec.head_usage is not None and not codec.head_usage[index, seats].any():
                continue
            if not isinstance(head, Gaussian):
                logits = head.log_probs[0].T
                inputs.append(logits if distribution.shared is None else logits[distribution.shared[0]])
            elif self.model_config["normalize_actions"]:
                inputs += [head.mean[0].T, head.log_std[0].T]
            else:
                inputs += [
                    head.mean[0].T * scales[index] + shifts[index],
                    (head.std[0].T * scales[index]).log(),
                ]
        return torch.cat(inputs, dim=1)


def create_module_state(policy: Policy, actor: torch.Tensor) -> dict[str, np.ndarray]:
    state = {"actor": actor.detach().cpu().numpy().copy()}
    if policy.observation_normalizer is not None:
        state["observation_normalizer"] = policy.observation_normalizer.copy()
    return state


def create_model_config(policy: Policy) -> dict[str, Any]:
    """Return the `model_config` of a module that serves every seat, and whose weights are zero."""
    return {
        "format_version": MODULE_FORMAT_VERSION,
        "architecture": PolicyArchitecture.from_policy(policy).model_dump(),
        "seat": None,
        "latent": 0,
        "normalize_actions": False,
        "max_seq_len": MAX_SEQUENCE_LENGTH,
    }


def create_member_spec(
    member: Member, seat: int, latent: int = 0, normalize_actions: bool = True
) -> RLModuleSpec:
    """Return the spec of `member`, with its weights, as a frozen module for another RLlib algorithm.

    Args:
        member: Such as `Population.load(path)[0]`.
        seat: The seat whose observations it reads, and whose actions it returns.
        latent: Its latent z in every episode.
        normalize_actions: That algorithm's option of this name, under which RLlib rescales Box actions.
    """
    policy = member.policy
    model_config = create_model_config(policy) | {
        "seat": validate_index("seat", seat, policy.layout.num_seats),
        "latent": validate_index("latent", latent, policy.num_latents),
        "normalize_actions": normalize_actions,
        "state": create_module_state(policy, member.actor),
    }
    return _create_spec(policy, seat, model_config)


def create_population_module(policy: Policy, actors: torch.Tensor) -> MultiRLModule:
    """Return a module for each row of a trainer's `[member, parameter]` actors, attached to that row."""
    spec = _create_spec(policy, 0, create_model_config(policy))
    module = MultiRLModule(rl_module_specs={get_member_id(index): spec for index in range(len(actors))})
    for member_module, actor in zip(module.values(), actors, strict=True):
        member_module.attach_to_trainer(policy, actor)
    return module


def _create_spec(policy: Policy, seat: int, model_config: dict[str, Any]) -> RLModuleSpec:
    return RLModuleSpec(
        MemberModule,
        observation_space=policy.layout.observation_spaces[seat],
        action_space=policy.layout.action_spaces[seat],
        model_config=model_config,
    )
