"""The wrappers that change actions, rewards or the length of a step. None takes a masked action.

`scale_actions_v0` and `pad_action_space_v0` clip actions to the environment's own space.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from pettingzoo.utils import BaseParallelWrapper
from supersuit.utils.action_transforms import homogenize_ops
from supersuit.utils.frame_skip import check_transform_frameskip

from lipo_envs.adapters.env_adapter import ByAgent, StepResult, convert_reward
from lipo_envs.core.action_layout import ActionPart
from lipo_envs.core.errors import InputError
from lipo_envs.core.space_layout import MASK_KEY, find_action_mask

#: The reset option that seeds frame_skip_v0 in place of the episode's seed.
FRAME_SKIP_SEED_KEY = "frame_skip_seed"


class ActionWrapper(BaseParallelWrapper):
    """Steps `env` with `convert_action(action, inner_space)`. Agents see `convert_space(inner_space)`."""

    def __init__(
        self,
        env: Any,
        convert_action: Callable[[Any, Any], Any],
        convert_space: Callable[[Any], Space] = lambda space: space,
    ) -> None:
        super().__init__(env)
        self._convert_action = convert_action
        self._inner_spaces = {agent: env.action_space(agent) for agent in env.possible_agents}
        self._outer_spaces = {agent: convert_space(space) for agent, space in self._inner_spaces.items()}

    def action_space(self, agent: Any) -> Space:
        return self._outer_spaces[agent]

    def step(self, actions: ByAgent) -> StepResult:
        return self.env.step(
            {
                agent: self._convert_action(action, self._inner_spaces[agent])
                for agent, action in actions.items()
            }
        )


def _clip_action(action: Any, space: Space) -> Any:
    if not isinstance(space, spaces.Box):
        return action
    return np.asarray(np.clip(action, space.low, space.high), space.dtype)


def scale_actions(env: Any, scale: float) -> ActionWrapper:
    """Multiply the bounds and the actions by `scale`, as SuperSuit does, and clip to the inner space."""

    def scale_space(space: Any) -> Space:
        if not isinstance(space, spaces.Box) or not scale > 0:
            raise InputError(f"it needs a Box action space and scale > 0, not {space} and scale={scale!r}")
        is_unreachable = (space.low * scale**2 >= space.high) | (space.high * scale**2 <= space.low)
        if (is_unreachable & (space.low < space.high)).any():
            raise InputError(f"with scale={scale}, every action would be clipped to a bound of {space}")
        return spaces.Box(
            np.asarray(space.low * scale, np.float32), np.asarray(space.high * scale, np.float32)
        )

    return ActionWrapper(
        env, lambda action, space: _clip_action(np.asarray(action) * scale, space), scale_space
    )


def replace_nan_actions(env: Any, create_action: Callable[[Any], Any]) -> ActionWrapper:
    """Replace a Box action that holds NaN with `create_action(space)`."""

    def replace_action(action: Any, space: Space) -> Any:
        if isinstance(space, spaces.Box) and np.isnan(action).any():
            return np.asarray(create_action(space), space.dtype)
        return action

    return ActionWrapper(env, replace_action)


class PadActionSpace(ActionWrapper):
    """Gives all agents one space that covers theirs. A padded choice is masked, or acts as the first."""

    def __init__(self, env: Any) -> None:
        inner_spaces = [env.action_space(agent) for agent in env.possible_agents]
        homogenize_ops.check_homogenize_spaces(inner_spaces)
        padded_space = homogenize_ops.homogenize_spaces(inner_spaces)
        super().__init__(env, self._remove_padding, lambda space: padded_space)
        self._padded_space = padded_space
        self._padding_sizes = {
            agent: int(padded_space.n - space.n)
            for agent, space in self._inner_spaces.items()
            if isinstance(space, spaces.Discrete) and space.n < padded_space.n
        }

    @staticmethod
    def _remove_padding(action: Any, space: Any) -> Any:
        action = homogenize_ops.dehomogenize_actions(space, action)
        return (
            int(action + space.start) if isinstance(space, spaces.Discrete) else _clip_action(action, space)
        )

    def observation_space(self, agent: Any) -> Space:
        space = self.env.observation_space(agent)
        if agent in self._padding_sizes and isinstance(space, spaces.Dict) and MASK_KEY in space.spaces:
            mask_space = spaces.Box(0, 1, (int(self._padded_space.n),), np.int8)
            return spaces.Dict(list({**space.spaces, MASK_KEY: mask_space}.items()))
        return space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = self.env.reset(seed=seed, options=options)
        return self._pad_masks(observations), self._pad_masks(infos or {})

    def step(self, actions: ByAgent) -> StepResult:
        observations, rewards, terminations, truncations, infos = super().step(actions)
        return self._pad_masks(observations), rewards, terminations, truncations, self._pad_masks(infos)

    def _pad_masks(self, entries: ByAgent) -> ByAgent:
        padded = dict(entries)
        for agent, padding_size in self._padding_sizes.items():
            if (mask := find_action_mask(entries.get(agent), None)) is not None:
                padded[agent] = {**entries[agent], MASK_KEY: np.pad(mask, (0, padding_size))}
        return padded


class ClipReward(BaseParallelWrapper):
    """Clips each agent's reward at each step."""

    def __init__(self, env: Any, lower_bound: float = -1, upper_bound: float = 1) -> None:
        super().__init__(env)
        if not lower_bound <= upper_bound:
            raise InputError(f"lower_bound={lower_bound} must not exceed upper_bound={upper_bound}")
        self._lower_bound = lower_bound
        self._upper_bound = upper_bound

    def step(self, actions: ByAgent) -> StepResult:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        rewards = {
            agent: max(min(reward, self._upper_bound), self._lower_bound) for agent, reward in rewards.items()
        }
        return observations, rewards, terminations, truncations, infos


class ActionRepeater(BaseParallelWrapper):
    """The base of wrappers that repeat actions. It tracks who acts next, and what is legal."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._parts = {agent: ActionPart(env.action_space(agent)) for agent in env.possible_agents}
        #: The flags of each agent that acts next, or None if it has no mask.
        self._acting_masks: dict[Any, list[Any] | None] = {}

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._record_masks(observations, infos or {})
        return observations, infos

    def _record_masks(self, observations: ByAgent, infos: ByAgent) -> None:
        self._acting_masks = {}
        for agent in self.env.agents:
            if observations.get(agent) is None:
                continue
            mask = find_action_mask(observations[agent], infos.get(agent))
            flags = None if mask is None else self._parts[agent].flatten_mask(mask)
            if mask is None or flags is not None:
                self._acting_masks[agent] = flags

    def _is_legal(self, agent: Any, action: Any) -> bool:
        flags = self._acting_masks[agent]
        if flags is None:
            return True
        part = self._parts[agent]
        row = np.zeros(part.columns.stop)
        part.write_action(action, row)
        return all(flags[index] for index in part.get_mask_indices(row))


class StickyActions(ActionRepeater):
    """Repeats an agent's previous action with `repeat_action_probability`, if it is still legal."""

    def __init__(self, env: Any, repeat_action_probability: float) -> None:
        super().__init__(env)
        if not 0 <= repeat_action_probability < 1:
            raise InputError(f"repeat_action_probability must be in [0, 1), not {repeat_action_probability}")
        self._probability = repeat_action_probability

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        # As in SuperSuit, every agent's generator has the episode's seed. Saved episodes replay with these.
        self._rngs = {agent: np.random.default_rng(seed) for agent in self._parts}
        self._previous_actions: ByAgent = {}
        return super().reset(seed, options)

    def step(self, actions: ByAgent) -> StepResult:
        actions = dict(actions)
        for agent in self._acting_masks.keys() & actions.keys():
            if (
                agent in self._previous_actions
                and self._rngs[agent].uniform() < self._probability
                and self._is_legal(agent, self._previous_actions[agent])
            ):
                actions[agent] = self._previous_actions[agent]
            self._previous_actions[agent] = actions[agent]
        result = self.env.step(actions)
        self._record_masks(result[0], result[4])
        return result


class FrameSkip(ActionRepeater):
    """Takes each action on its agent's next `num_frames` turns, and sums the rewards.

    A step ends early when an agent needs a new action: its repeats are used up, or its action has become
    illegal. It also ends when an agent joins or leaves, so SuperSuit's `default_action` is never needed.
    """

    def __init__(self, env: Any, num_frames: int | tuple[int, int], default_action: Any = None) -> None:
        super().__init__(env)
        self._min_frames, self._max_frames = check_transform_frameskip(num_frames)
        self._rng = np.random.default_rng()

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        if options and FRAME_SKIP_SEED_KEY in options:
            self._rng = np.random.default_rng(options[FRAME_SKIP_SEED_KEY])
        elif seed is not None:
            # A child stream, which is independent of the environment's own.
            [self._rng] = np.random.default_rng(seed).spawn(1)
        self._actions: ByAgent = {}
        self._remaining_frames: dict[Any, int] = {}
        return super().reset(seed, options)

    def step(self, actions: ByAgent) -> StepResult:
        frame_count = int(self._rng.integers(self._min_frames, self._max_frames + 1))
        for agent in self._acting_masks.keys() & actions.keys():
            self._actions[agent] = actions[agent]
            self._remaining_frames[agent] = frame_count
        agents = list(self.env.agents)
        total_rewards = dict.fromkeys(agents, 0.0)
        while True:
            for agent in self._acting_masks.keys() & actions.keys():
                self._remaining_frames[agent] -= 1
            observations, rewards, terminations, truncations, infos = self.env.step(actions)
            for agent in agents:
                total_rewards[agent] += convert_reward(rewards.get(agent, 0.0))
            has_departures = any(terminations.values()) or any(truncations.values())
            self._record_masks(observations, infos)
            if has_departures or self.env.agents != agents or not self._can_repeat_actions():
                break
            actions = {agent: self._get_repeated_action(agent) for agent in agents if agent in observations}
        return observations, total_rewards, terminations, truncations, infos

    def _can_repeat_actions(self) -> bool:
        return bool(self._acting_masks) and all(
            self._remaining_frames.get(agent) and self._is_legal(agent, self._actions[agent])
            for agent in self._acting_masks
        )

    def _get_repeated_action(self, agent: Any) -> Any:
        if agent in self._acting_masks:
            return self._actions[agent]
        return self._parts[agent].create_default_action()


WRAPPER_FACTORIES: dict[str, Callable[..., Any]] = {
    # Agents may leave early without a wrapper. SuperSuit's would pay them 0, and so change the team reward.
    "black_death_v3": lambda env: env,
    "clip_actions_v0": partial(ActionWrapper, convert_action=_clip_action),
    "clip_reward_v0": ClipReward,
    "frame_skip_v0": FrameSkip,
    "nan_noop_v0": lambda env, no_op_action: replace_nan_actions(env, lambda space: no_op_action),
    "nan_random_v0": lambda env: replace_nan_actions(env, lambda space: space.sample()),
    "nan_zeros_v0": lambda env: replace_nan_actions(env, lambda space: np.zeros(space.shape)),
    "pad_action_space_v0": PadActionSpace,
    "scale_actions_v0": scale_actions,
    "sticky_actions_v0": StickyActions,
}
