"""A Gymnasium environment whose other seats are played by frozen partners. Does not import Ray."""

from collections.abc import Iterable
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from lipo_envs import NO_OUTCOME, BatchedEnv, EnvError, InputError
from lipo_envs.adapters.from_pettingzoo import OUTCOME_KEY
from lipo_envs.adapters.to_pettingzoo import RENDER_MODES
from lipo_envs.source import EnvSource
from lipo_rllib.config.settings import get_default_settings
from lipo_rllib.populations.agent import validate_index
from lipo_rllib.populations.batched_spaces import replace_illegal_actions
from lipo_rllib.populations.gymnasium_registration import register_envs
from lipo_rllib.populations.policy_pool import PolicyPool, PolicySpec
from lipo_rllib.rollout.env_stepper import EnvStepper

DEFAULT_MAX_EPISODE_STEPS = get_default_settings(None)["max_episode_steps"]
#: A turn-based episode can end before the ego agent's first turn, and is then sampled again.
MAX_RESET_ATTEMPTS = 1000
METADATA = {"render_modes": list(RENDER_MODES), "render_fps": 10}

register_envs()


class PartnerSampler:
    """Validates the arguments of `PartnerEnv` and `PartnerVectorEnv`, and samples seats and partners."""

    def __init__(self, pool: PolicyPool, env: BatchedEnv, env_name: str, choices: dict[str, Any]) -> None:
        layout = env.layout
        pool.validate_spaces(layout, env_name)
        #: The ego agent's index in a policy mapping, which no controller plays.
        self.ego_index = len(pool)
        self._counts = {"seat": layout.num_seats, "partner": len(pool)}
        self._seat_spaces = list(zip(layout.observation_spaces, layout.action_spaces, strict=True))
        self._defaults = self._validate_choices(choices)
        #: A seat with the ego agent's spaces.
        self.space_seat = self._defaults.get("seat", 0)
        self._spaces = self._seat_spaces[self.space_seat]
        if "seat" not in self._defaults and any(spaces != self._spaces for spaces in self._seat_spaces):
            raise InputError(f"the seats of {env_name} have different spaces. Choose one with seat=")
        self._fixed = self._defaults

    def copy_spaces(self) -> tuple[gymnasium.Space, gymnasium.Space]:
        """Return the ego agent's observation space and action space."""
        return deepcopy(self._spaces)

    def set_options(self, options: dict[str, Any] | None) -> None:
        """Fix the `seat` and the `partner` in `reset`'s options, until the next call."""
        fixed = self._defaults | self._validate_choices(options or {})
        if self._seat_spaces[fixed.get("seat", self.space_seat)] != self._spaces:
            raise InputError(f"seat {fixed['seat']} has other spaces than this environment")
        self._fixed = fixed

    def sample_policy_mapping(self, rng: np.random.Generator, env_count: int) -> np.ndarray:
        """Return an `[env, seat]` mapping with the ego agent in one seat and one partner in the others."""
        choices = {name: rng.integers(count, size=env_count) for name, count in self._counts.items()}
        for name, value in self._fixed.items():
            choices[name][:] = value
        is_ego = choices["seat"][:, None] == np.arange(self._counts["seat"])
        return np.where(is_ego, self.ego_index, choices["partner"][:, None])

    def _validate_choices(self, choices: dict[str, Any]) -> dict[str, int]:
        return {
            name: validate_index(name, choices[name], count)
            for name, count in self._counts.items()
            if choices.get(name) is not None
        }


def load_partners(partners: PolicySpec | Iterable[PolicySpec], render_mode: str | None) -> PolicyPool:
    """Return the pool of `partners`. Raises InputError if it is empty or `render_mode` is unknown."""
    if render_mode not in (None, *RENDER_MODES):
        raise InputError(f"render_mode must be None or one of {RENDER_MODES}, not {render_mode!r}")
    pool = PolicyPool(partners)
    if not pool:
        raise InputError("partners is empty. Give at least one partner")
    return pool


class PartnerEnv(gymnasium.Env):
    """The ego agent takes one seat, and one partner takes the others. See docs/generalist.md.

    A step lasts until the ego agent's next turn, and its reward is the team's during that time.

    Args:
        partners: Populations, custom policies or their names: one, or an iterable.
        env: The environment. By default it is the first population's.
        seat: The ego agent's seat. By default it is sampled uniformly for each episode.
        partner: An index into `partner_names`. By default it is sampled likewise.
        render_mode: None or "rgb_array".
        max_episode_steps: A longer episode is an error.

    Raises:
        InputError: An argument is invalid, or a partner does not fit the environment's spaces.
    """

    metadata = METADATA

    def __init__(
        self,
        partners: PolicySpec | Iterable[PolicySpec],
        env: EnvSource | str | None = None,
        *,
        seat: int | None = None,
        partner: int | None = None,
        render_mode: str | None = None,
        max_episode_steps: int = DEFAULT_MAX_EPISODE_STEPS,
    ) -> None:
        pool = load_partners(partners, render_mode)
        source = pool.resolve_env_source(env)
        self.partner_names = pool.names
        self.render_mode = render_mode
        with ExitStack() as on_failure:
            self._env = source.make(1)
            on_failure.callback(self._env.close)
            choices = {"seat": seat, "partner": partner}
            self._sampler = PartnerSampler(pool, self._env, source.display_name, choices)
            on_failure.pop_all()
        self._env.show_endings = True
        self.observation_space, self.action_space = self._sampler.copy_spaces()
        self._stepper = EnvStepper(self._env, source.display_name, [], 0, max_episode_steps)
        controllers = pool.create_controllers(1, 1)
        self._partner_controllers = [controllers[index] for index in pool.get_controller_indices()]
        self._is_done = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """Start an episode. `options` can fix its `seat` and its `partner`."""
        super().reset(seed=seed)
        self._is_done = True
        self._sampler.set_options(options)
        stepper = self._stepper
        for _ in range(MAX_RESET_ATTEMPTS):
            policy_mapping = self._sampler.sample_policy_mapping(self.np_random, 1)
            self.seat = int(policy_mapping.argmax())
            self.partner = int(policy_mapping.min())
            stepper.controllers = [self._partner_controllers[self.partner]]
            stepper.start_episodes(policy_mapping, int(self.np_random.integers(2**62)))
            self._is_done = False
            self._reported_return = 0.0
            self._step_until_ego_turn()
            if not self._is_done:
                return self._observe()
        raise EnvError(f"{stepper.env_name}: seat {self.seat} had no turn in {MAX_RESET_ATTEMPTS} episodes")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Take `action`, or a random legal one if the action mask rules it out."""
        if self._is_done:
            raise InputError("no episode is in progress. Call reset() first")
        env = self._env
        seat_actions = self._stepper.actions[:, self.seat]
        env.layout.write_action(self.seat, action, seat_actions[0])
        was_illegal = False
        if env.action_masks is not None:
            masks = env.action_masks[:, self.seat]
            [was_illegal] = replace_illegal_actions(
                env.layout, self.seat, seat_actions, masks, self.np_random
            ).tolist()
        self._step_env()
        self._step_until_ego_turn()

        observation, info = self._observe()
        info["illegal_action"] = was_illegal
        if self._is_done and env.possible_outcomes is not None:
            outcome = env.outcomes.item()
            info[OUTCOME_KEY] = None if outcome == NO_OUTCOME else env.possible_outcomes[outcome]
        reward = self._stepper.returns.item() - self._reported_return
        self._reported_return = self._stepper.returns.item()
        return observation, reward, env.terminated.item(), env.truncated.item(), info

    def render(self) -> Any:
        return None if self.render_mode is None else self._env.render(0)

    def close(self) -> None:
        self._env.close()

    def _step_env(self) -> None:
        self._stepper.step_envs()
        self._is_done = bool(self._env.terminated[0] or self._env.truncated[0])
        if not self._is_done:
            self._stepper.reset_finished_envs()  # enforces max_episode_steps

    def _step_until_ego_turn(self) -> None:
        while not (self._is_done or self._env.acting[0, self.seat]):
            self._step_env()

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        observation, info = deepcopy(self._env.observe(0, self.seat))
        return observation, {**info, "seat": self.seat, "partner": self.partner}
