"""Serves the `on_episode_*` callbacks. Only a run that has one pays for recording each episode."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from lipo_envs import NO_OUTCOME
from lipo_envs.adapters.from_pettingzoo import PettingZooBatch
from lipo_envs.adapters.to_pettingzoo import OUTCOME_KEY
from lipo_rllib.rollout.env_stepper import EnvStepper
from lipo_rllib.training.collector import RolloutCollector
from lipo_rllib.training.iteration_metrics import get_member_id
from lipo_rllib.training.worker import Worker

#: Takes a hook's name, and its keyword arguments.
CallbackRunner = Callable[..., None]


class EpisodeCallbackWorker(Worker):
    """A copy of `worker` whose environments step on the CPU, through an `EpisodeCallbackStepper`."""

    def __init__(self, worker: Worker, run_callbacks: CallbackRunner) -> None:
        super().__init__(worker.method, worker.source, worker.device, worker.is_remote)
        self.uses_device_loop = False
        self._run_callbacks = run_callbacks

    def create_collector(self, env_range: range) -> RolloutCollector:
        collector = super().create_collector(env_range)
        stepper: Any = EpisodeCallbackStepper(
            collector.stepper, self.method.plan.members, self._run_callbacks
        )
        collector.stepper = stepper
        return collector


class EpisodeCallbackStepper:
    """Wraps `stepper`, and records each of its episodes as a MultiAgentEpisode.

    Every seat appears in every step, and the extra model output `acting` says whether its action counted. The
    team reward is divided equally, so that `get_return` is the team's. An episode that began in another
    process, or before a checkpoint was loaded, is not recorded.
    """

    def __init__(self, stepper: EnvStepper, member_count: int, run_callbacks: CallbackRunner) -> None:
        self._stepper = stepper
        self._member_count = member_count
        self._run_callbacks = run_callbacks
        env = stepper.env
        self._agent_ids = [f"player_{seat}" for seat in range(env.layout.num_seats)]
        if isinstance(env, PettingZooBatch):
            self._agent_ids = list(env.envs[0].possible_agents)
        self._episodes: dict[int, MultiAgentEpisode] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stepper, name)

    def step_envs(self) -> None:
        stepper = self._stepper
        env = stepper.env
        for env_index, step_count in enumerate(stepper.step_counts.tolist()):
            episode = self._episodes.get(env_index)
            if step_count == 0:
                self._start_episode(env_index)
            elif episode is not None and (episode.id_, len(episode)) != (self._get_id(env_index), step_count):
                del self._episodes[env_index]
        acting = env.acting.tolist()
        shows_endings = env.show_endings
        # A batch may skip its last observations. The adapter keeps them, and the flag changes its arrays.
        env.show_endings = shows_endings or not isinstance(env, PettingZooBatch)
        stepper.step_envs()
        env.show_endings = shows_endings
        for env_index in sorted(self._episodes):
            self._record_step(env_index, acting[env_index])

    def _start_episode(self, env_index: int) -> None:
        module_ids = [
            get_member_id(index) if index < self._member_count else f"partner_{index - self._member_count}"
            for index in self._stepper.policy_mapping[env_index].tolist()
        ]
        episode = MultiAgentEpisode(self._get_id(env_index), agent_module_ids=self._key_by_agent(module_ids))
        self._episodes[env_index] = episode
        self._run_hook("on_episode_created", env_index)
        observations, infos = self._observe_seats(env_index)
        episode.add_env_reset(observations=observations, infos=infos)
        self._run_hook("on_episode_start", env_index)

    def _record_step(self, env_index: int, acting: list[bool]) -> None:
        env = self._stepper.env
        episode = self._episodes[env_index]
        seat_count = len(acting)
        observations, infos = self._observe_seats(env_index)
        is_terminated = bool(env.terminated[env_index])
        is_truncated = bool(env.truncated[env_index]) and not is_terminated
        if (is_terminated or is_truncated) and env.possible_outcomes is not None:
            outcome_index = env.outcomes[env_index]
            outcome = None if outcome_index == NO_OUTCOME else env.possible_outcomes[outcome_index]
            infos = {agent_id: info | {OUTCOME_KEY: outcome} for agent_id, info in infos.items()}
        action_rows = self._stepper.actions[env_index].copy()
        episode.add_env_step(
            observations,
            self._key_by_agent([env.layout.read_action(seat, row) for seat, row in enumerate(action_rows)]),
            dict.fromkeys(self._agent_ids, float(env.rewards[env_index]) / seat_count),
            infos,
            terminateds=dict.fromkeys([*self._agent_ids, "__all__"], is_terminated),
            truncateds=dict.fromkeys([*self._agent_ids, "__all__"], is_truncated),
            extra_model_outputs=self._key_by_agent([{"acting": is_acting} for is_acting in acting]),
        )
        self._run_hook("on_episode_step", env_index)
        if episode.is_done:
            self._run_hook("on_episode_end", env_index, prev_episode_chunks=[])
            del self._episodes[env_index]

    def _observe_seats(self, env_index: int) -> tuple[dict[Any, Any], dict[Any, Any]]:
        env = self._stepper.env
        observations = {}
        infos = {}
        for seat, agent_id in enumerate(self._agent_ids):
            observation, info = env.observe(env_index, seat)
            if observation is None:  # before the seat's first turn
                observation = env.layout.read_observation(seat, env.observations[env_index, seat])
            observations[agent_id] = deepcopy(observation)  # an environment may reuse its arrays
            infos[agent_id] = dict(info)
        return observations, infos

    def _run_hook(self, hook: str, env_index: int, **arguments: Any) -> None:
        episode = self._episodes[env_index]
        self._run_callbacks(
            hook, episode=episode, env=self._stepper.env, env_index=env_index, rl_module=None, **arguments
        )

    def _get_id(self, env_index: int) -> str:
        return f"{self._stepper.episode_keys[env_index]:016x}"

    def _key_by_agent(self, values: list[Any]) -> dict[Any, Any]:
        return dict(zip(self._agent_ids, values, strict=True))
