"""Controllers for the user's own policies. docs/evaluation.md describes the four kinds."""

import inspect
import pickle
import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from io import BytesIO
from types import FunctionType, ModuleType
from typing import Any, Protocol

import numpy as np
import torch

from lipo_envs import InputError
from lipo_envs.core.errors import wrap_user_errors
from lipo_envs.core.space_layout import MASK_KEY
from lipo_rllib.populations.batched_spaces import flatten_action_batch, read_observation_batch
from lipo_rllib.populations.torch_export import INPUT_NAMES, get_noise_size
from lipo_rllib.rollout.controllers import CustomPolicyController
from lipo_rllib.rollout.env_stepper import Controller, EnvStepper

#: What the copies of an agent instance share. Copies of a generator would all sample the same numbers.
SHARED_TYPES = (
    *(type, FunctionType, ModuleType, torch.nn.Parameter),
    *(random.Random, np.random.Generator, np.random.RandomState, torch.Generator),
)


class AgentInstance(Protocol):
    def reset(self) -> None: ...

    def act(self, observation: Any, reward: float, info: dict[str, Any]) -> Any: ...


class BatchedPolicy(Protocol):
    def act_batch(self, observations: Any, seat: int, info: dict[str, np.ndarray]) -> Any: ...


#: A callable that is no torch module creates agents, as `create_agent(seat=, seed=)`.
CustomPolicy = AgentInstance | BatchedPolicy | torch.nn.Module | Callable[..., Any]


def is_supported_policy(policy: Any) -> bool:
    return callable(policy) or hasattr(policy, "act") or hasattr(policy, "act_batch")


def is_agent_instance(policy: Any) -> bool:
    """Return whether `policy` is an object that holds the state of one seat's episode."""
    is_agent = hasattr(policy, "act") and (hasattr(policy, "reset") or not callable(policy))
    return is_agent and not isinstance(policy, type) and not hasattr(policy, "act_batch")


def create_custom_controller(policy: Any, name: str, policy_index: int) -> Controller:
    """Return the controller that plays `policy` wherever the policy mapping has `policy_index`."""
    display_name = f"custom policy {name!r}"
    if is_agent_instance(policy):
        return InstanceController(policy, display_name, policy_index)
    if hasattr(policy, "act_batch") and not isinstance(policy, type):
        return BatchedPolicyController(policy, display_name, policy_index)
    if not isinstance(policy, torch.nn.Module):
        return CustomPolicyController(policy, display_name, policy_index)
    if tuple(inspect.signature(policy.forward).parameters) == INPUT_NAMES:
        return ExportedMemberController(policy, display_name, policy_index)
    return TorchModuleController(policy, display_name, policy_index)


class SeatBatchController(ABC):
    """Computes a custom policy's actions for one seat at a time, in all environments where it acts there."""

    def __init__(self, policy: Any, display_name: str, policy_index: int) -> None:
        self.policy = policy
        self.display_name = display_name
        self.policy_index = policy_index
        #: `[env, seat]`: whether the seat has not acted yet in this episode.
        self._is_first = np.zeros((0, 0), bool)

    def prepare_inference(self, stepper: EnvStepper) -> None:
        if not self._is_first.size:
            self._is_first = np.ones(stepper.policy_mapping.shape, bool)

    def reset_episode_state(self, stepper: EnvStepper, env_indices: np.ndarray) -> None:
        self._is_first[env_indices] = True

    def compute_actions(self, stepper: EnvStepper) -> None:
        is_acting = (stepper.policy_mapping == self.policy_index) & stepper.env.acting
        with wrap_user_errors(self.display_name):
            for seat in np.flatnonzero(is_acting.any(axis=0)).tolist():
                self.write_seat_actions(stepper, np.flatnonzero(is_acting[:, seat]), seat)
        self._is_first[is_acting] = False

    @abstractmethod
    def write_seat_actions(self, stepper: EnvStepper, env_indices: np.ndarray, seat: int) -> None:
        """Write `stepper.actions[env_indices, seat]`."""


class InstanceController(SeatBatchController):
    """Plays an agent instance, and copies of it where it has several episodes or seats at once."""

    def __init__(self, policy: Any, display_name: str, policy_index: int) -> None:
        super().__init__(policy, display_name, policy_index)
        self._idle_agents = [policy]
        self._agents: dict[tuple[int, int], Any] = {}

    def reset_episode_state(self, stepper: EnvStepper, env_indices: np.ndarray) -> None:
        super().reset_episode_state(stepper, env_indices)
        for row in reversed([row for row in self._agents if self._is_first[row]]):
            self._idle_agents.append(self._agents.pop(row))

    def write_seat_actions(self, stepper: EnvStepper, env_indices: np.ndarray, seat: int) -> None:
        for env_index in env_indices.tolist():
            if self._is_first[env_index, seat]:
                agent = self._idle_agents.pop() if self._idle_agents else _copy_agent(self.policy)
                if hasattr(agent, "seat"):
                    agent.seat = seat
                agent.reset()
                self._agents[env_index, seat] = agent
            observation, info = stepper.env.observe(env_index, seat)
            reward = float(stepper.rewards_since_last_action[env_index, seat])
            action = self._agents[env_index, seat].act(observation, reward=reward, info=info)
            stepper.env.layout.write_action(seat, action, stepper.actions[env_index, seat])


def _copy_agent(agent: Any) -> Any:
    """Return a deep copy of `agent` that shares its SHARED_TYPES, which `copy.deepcopy` cannot select."""
    shared_objects: list[Any] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, SHARED_TYPES):
                return None
            shared_objects.append(value)
            return len(shared_objects) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared_objects[index]

    buffer = BytesIO()
    try:
        Pickler(buffer).dump(agent)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"it takes several seats at once here, and cannot be copied: {error}. Give its class instead"
        ) from None
    return Unpickler(BytesIO(buffer.getvalue())).load()


class BatchedPolicyController(SeatBatchController):
    """Plays an object with `act_batch(observations, seat, info)`."""

    def write_seat_actions(self, stepper: EnvStepper, env_indices: np.ndarray, seat: int) -> None:
        layout = stepper.env.layout
        part = layout.seat_actions[seat]
        info = {
            "env_index": env_indices.copy(),
            "is_first": self._is_first[env_indices, seat],
            "reward": stepper.rewards_since_last_action[env_indices, seat],
        }
        if stepper.env.action_masks is not None and part.choices:
            info[MASK_KEY] = stepper.env.action_masks[env_indices, seat, part.mask_columns]
        stepper.actions[env_indices, seat, part.columns] = self.compute_flat_actions(stepper, seat, info)

    def compute_flat_actions(self, stepper: EnvStepper, seat: int, info: dict[str, np.ndarray]) -> np.ndarray:
        """Return `[batch, value]` actions, for the seat's action columns."""
        layout = stepper.env.layout
        rows = stepper.env.observations[info["env_index"], seat]
        actions = self.policy.act_batch(read_observation_batch(layout, seat, rows), seat, info)
        return flatten_action_batch(layout, seat, actions, len(rows))


class TorchModuleController(BatchedPolicyController):
    """Plays a torch module that maps observations to logits, to a distribution or to actions."""

    def compute_flat_actions(self, stepper: EnvStepper, seat: int, info: dict[str, np.ndarray]) -> np.ndarray:
        module = self.policy
        first_env = info["env_index"][0]
        entropy = [int(stepper.episode_keys[first_env]), int(stepper.step_counts[first_env]), seat]
        training_modules = [submodule for submodule in module.modules() if submodule.training]
        module.eval()
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(np.random.default_rng(entropy).integers(2**63)))
                return self.run_module(stepper, seat, info)
        finally:
            for submodule in training_modules:
                submodule.training = True

    def run_module(self, stepper: EnvStepper, seat: int, info: dict[str, np.ndarray]) -> np.ndarray:
        layout = stepper.env.layout
        leaves = layout.seat_leaves[seat]
        rows = stepper.env.observations[info["env_index"], seat]
        observations = self.convert_to_tensor(rows[:, leaves[0].columns.start : leaves[-1].columns.stop])
        if not leaves[0].path and not leaves[0].one_hots:
            observations = observations.reshape(len(rows), *leaves[0].space.shape)
        output = self.policy(observations)

        part = layout.seat_actions[seat]
        if isinstance(output, torch.distributions.Categorical) and len(part.choices) == 1:
            output = output.logits  # so that the action mask applies
        elif isinstance(output, torch.distributions.Distribution):
            return flatten_action_batch(layout, seat, output.sample().cpu(), len(rows))
        if not isinstance(output, torch.Tensor):
            raise InputError(f"it returned a {type(output).__name__}, not a tensor or a torch distribution")
        if not (part.is_discrete and output.is_floating_point()):
            return flatten_action_batch(layout, seat, output.cpu(), len(rows))
        expected_shape = (len(rows), sum(part.choices))
        if output.shape != expected_shape:
            raise InputError(f"it returned logits of shape {tuple(output.shape)}, not {expected_shape}")
        logits = output.cpu()
        if MASK_KEY in info:
            logits = logits.where(torch.from_numpy(info[MASK_KEY]), -torch.inf)
        choices = [head.softmax(1).multinomial(1) for head in logits.split(part.choices, dim=1)]
        return torch.cat(choices, dim=1).numpy() + part.starts

    def convert_to_tensor(self, array: np.ndarray) -> torch.Tensor:
        """Return `array` with the dtype and on the device of the module's parameters."""
        return torch.from_numpy(array).to(next(self.policy.parameters(), torch.zeros(())))


class ExportedMemberController(TorchModuleController):
    """Plays a module from `Member.to_torch`, with its seat, latent, mask, state and sampling noise."""

    def __init__(self, policy: Any, display_name: str, policy_index: int) -> None:
        super().__init__(policy, display_name, policy_index)
        self._latents: dict[int, torch.Tensor] = {}  # by seat: [env]
        self._states: dict[int, torch.Tensor] = {}  # by seat: [env, value]

    def run_module(self, stepper: EnvStepper, seat: int, info: dict[str, np.ndarray]) -> np.ndarray:
        env = stepper.env
        env_indices = info["env_index"]
        new_indices = env_indices[info["is_first"]]
        latents = self._latents.setdefault(seat, torch.zeros(env.num_games, dtype=torch.int64))
        latents[new_indices] = torch.randint(len(self.policy.latent_one_hots), (len(new_indices),))
        state: torch.Tensor | float = 0.0
        if seat in self._states:
            self._states[seat][new_indices] = 0
            state = self._states[seat][env_indices]
        masks = env.action_masks
        outputs = self.policy(
            self.convert_to_tensor(env.observations[env_indices, seat]),
            seat=seat,
            latent=latents[env_indices],
            action_mask=1.0 if masks is None else self.convert_to_tensor(masks[env_indices, seat]),
            state=state,
            reward=self.convert_to_tensor(info["reward"]),
            noise=self.convert_to_tensor(torch.randn(len(env_indices), get_noise_size(env.layout)).numpy()),
        )
        if (next_state := outputs.get("next_state")) is not None:
            if seat not in self._states:
                self._states[seat] = next_state.new_zeros(env.num_games, next_state.shape[1])
            self._states[seat][env_indices] = next_state
        return outputs["action"][:, env.layout.seat_actions[seat].columns].cpu().numpy()
