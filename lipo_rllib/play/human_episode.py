"""One episode of a person with a partner."""

from datetime import UTC, datetime
from math import fsum
from time import monotonic
from typing import Any

import numpy as np

from lipo_envs.games.rendering.canvas import use_downsampling_factor
from lipo_rllib.play.episodes import FORMAT_VERSION, EpisodeRecord, create_env, reset_env
from lipo_rllib.play.partner_selection import Partner
from lipo_rllib.utils.secrets import redact_secrets


class HumanEpisode:
    """Steps the environment with the person's actions in `seat`, and the partner's in the other seat.

    `seed` determines the initial state, the partner's latent and its sampled actions.
    """

    def __init__(self, partner: Partner, seat: int, seed: int) -> None:
        self.partner = partner
        self.seat = seat
        self.seed = seed
        self.rewards: list[float] = []
        self.is_finished = False
        self.outcome: str | int | None = None
        source = partner.population.source
        self._env = create_env(source.name, source.options, source.wrappers)
        self._agent = partner.population[partner.member].agent(1 - seat, seed)
        self._observations, self._infos = reset_env(self._env, seed)
        self._start_date = datetime.now(UTC)
        self._start_time = monotonic()
        self._actions: list[list[int]] = []
        self._step_times: list[float] = []
        self._pressed_flags: list[bool] = []

    @property
    def last_reward(self) -> float:
        return self.rewards[-1] if self.rewards else 0.0

    def take_step(self, action: int, is_pressed: bool = True) -> None:
        """Advance by one step. `is_pressed` is False if the clock took the step, with no key down."""
        self._step_times.append(round(monotonic() - self._start_time, 3))
        agent_ids = self._env.possible_agents
        partner_id = agent_ids[1 - self.seat]
        partner_action = self._agent.act(
            self._observations[partner_id], reward=self.last_reward, info=self._infos[partner_id]
        )
        actions = [action, int(partner_action)] if self.seat == 0 else [int(partner_action), action]
        self._observations, rewards, terminated, truncated, self._infos = self._env.step(
            dict(zip(agent_ids, actions, strict=True))
        )
        self.is_finished = bool(terminated[partner_id] or truncated[partner_id])
        self.outcome = self._infos[partner_id].get("outcome")
        self.rewards.append(float(rewards[partner_id]))
        self._actions.append(actions)
        self._pressed_flags.append(is_pressed)

    def render_frame(self, high_dpi: bool = False) -> np.ndarray:
        """Return `[height, width, 3]` pixels, 672 wide or with `high_dpi` 1344."""
        with use_downsampling_factor(1 if high_dpi else 2):
            return self._env.render()

    def create_record(self, **session_fields: Any) -> EpisodeRecord:
        """Return the episode so far in the saved format, with `session_fields` and without secrets."""
        population = self.partner.population
        return {
            "format_version": FORMAT_VERSION,
            **session_fields,
            "started": self._start_date.isoformat(timespec="seconds"),
            "env": population.source.name,
            "env_version": self._env.unwrapped.metadata["name"],
            "env_config": redact_secrets(population.source.options),
            "wrappers": redact_secrets(population.source.wrappers),
            "seed": self.seed,
            "seat": self.seat,
            "run": self.partner.run,
            "iteration": population.iteration,
            "member": self.partner.member,
            "weights_sha256": self.partner.weights_sha256,
            "latent": self._agent.latent,
            "finished": self.is_finished,
            "outcome": self.outcome,
            "score": fsum(self.rewards),
            "steps": len(self.rewards),
            "actions": self._actions,
            "rewards": self.rewards,
            "times": self._step_times,
            "pressed": self._pressed_flags,
        }
