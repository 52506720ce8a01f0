"""Stock RLlib multi-agent PPO, the baseline of the benchmarks: RLlib's own classes, only configured."""

import importlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from pettingzoo import ParallelEnv
from ray.rllib.algorithms import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module import RLModule
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

import lipo_envs
from lipo_rllib.rllib.ray_session import manage_ray_runtime
from lipo_rllib.training.process_setup import use_thread_count

RUNNER_COUNT = 2
# The fastest on 2 cores for pmr-circle, a population of 4, [64, 64] and 2 epochs, within noise.
# Sampling takes most of the time.
# Each batch is a whole number of episodes from every environment.
THROUGHPUT_CANDIDATES: tuple[dict[str, int], ...] = (
    {"envs_per_runner": 64, "batch_size": 6_400, "minibatch_count": 2, "thread_count": 2},
    {"envs_per_runner": 128, "batch_size": 12_800, "minibatch_count": 4, "thread_count": 1},
    {"envs_per_runner": 32, "batch_size": 12_800, "minibatch_count": 2, "thread_count": 2},
    {"envs_per_runner": 64, "batch_size": 25_600, "minibatch_count": 2, "thread_count": 2},
)

# For about 90 s of an mpe2 environment on 2 cores.
SELF_PLAY_DEFAULTS: dict[str, Any] = {
    "envs_per_runner": 40,
    "thread_count": 1,
    "hidden_sizes": (64, 64),
    "train_batch_size_per_learner": 2000,
    "minibatch_size": 520,
    "num_epochs": 6,
    "lr": 1.5e-3,
    "gamma": 0.8,
    "lambda_": 0.5,
    "entropy_coeff": 0.01,
    # RLlib's default of 10 gives the critic no gradient wherever its squared error is larger.
    "vf_clip_param": float("inf"),
}
SELF_PLAY_SETTINGS: dict[str, dict[str, Any]] = {
    # An agent never observes its own message, so only real rewards, not its critic, can credit one.
    "mpe2.simple_reference_v3:parallel_env": {"team_reward": True, "gamma": 0.9, "lambda_": 0.8},
    "mpe2.simple_speaker_listener_v4:parallel_env": {"gamma": 0.9, "lambda_": 0.8},
}


def measure_throughput(
    env: str,
    member_count: int,
    hidden_sizes: Sequence[int],
    num_epochs: int,
    seconds: float,
    *,
    batch_size: int = 12_800,
    minibatch_count: int = 4,
    **settings: Any,
) -> float:
    """Return the env steps trained on per second by `member_count` self-play policies, after one iteration.

    `settings` are those of `_build_ppo`. Pass each of `THROUGHPUT_CANDIDATES`, and keep the best.
    """
    make_env = partial(lipo_envs.make, env)
    policies = [f"member_{member}" for member in range(member_count)]
    # RLlib's minibatch size counts one policy's rows, and it adds a row to each episode for bootstrapping.
    # A size that does not divide the rows would round the work up to more than `num_epochs`.
    episode_length, seat_count = _measure_episode_shape(make_env())
    row_count = batch_size * seat_count * (episode_length + 1) // (episode_length * member_count)
    with _build_ppo(
        make_env,
        policies,
        _RoundRobinMapping(policies),
        hidden_sizes=hidden_sizes,
        num_epochs=num_epochs,
        train_batch_size_per_learner=batch_size,
        minibatch_size=-(-row_count // minibatch_count),
        **settings,
    ) as algorithm:
        initial_step_count = _get_step_count(algorithm.train())
        step_count, elapsed = _train_until_timeout(algorithm, seconds)
    return (step_count - initial_step_count) / elapsed


def measure_self_play_return(
    env: str, seconds: float, seed: int, *, episodes: int = 400, **settings: Any
) -> dict[str, float]:
    """Train one team on `package.module:callable` for `seconds`, and score it on fresh episodes.

    Returns the mean `return`, the `env_steps` trained on, and the `seconds` taken: the last iteration is
    allowed to finish. `settings` override the tuned ones.
    """
    module, _, name = env.partition(":")
    settings = SELF_PLAY_DEFAULTS | SELF_PLAY_SETTINGS.get(env, {}) | settings
    make_env = getattr(importlib.import_module(module), name)
    pettingzoo_env = make_env()
    # Agents with equal spaces share a policy, which then learns from all their steps.
    agents = pettingzoo_env.possible_agents
    spaces = [
        (pettingzoo_env.observation_space(agent), pettingzoo_env.action_space(agent)) for agent in agents
    ]
    policy_by_agent = {
        agent: f"policy_{spaces.index(own)}" for agent, own in zip(agents, spaces, strict=True)
    }
    with _build_ppo(
        make_env,
        sorted(set(policy_by_agent.values())),
        lambda agent, episode, **_: policy_by_agent[agent],
        seed=seed,
        **settings,
    ) as algorithm:
        steps, elapsed = _train_until_timeout(algorithm, seconds)
        team = {agent: algorithm.get_module(policy) for agent, policy in policy_by_agent.items()}
        # Far from the seeds that the env runners give their environments.
        returns = [
            _run_episode(pettingzoo_env, team, 10**9 + seed * episodes + index) for index in range(episodes)
        ]
    return {"return": float(np.mean(returns)), "env_steps": steps, "seconds": elapsed}


@contextmanager
def _build_ppo(
    make_env: Callable[[], ParallelEnv],
    policies: Sequence[str],
    mapping: Callable[..., str],
    *,
    hidden_sizes: Sequence[int],
    runner_count: int = RUNNER_COUNT,
    envs_per_runner: int = 64,
    thread_count: int = 2,
    team_reward: bool = False,
    seed: int = 0,
    **training: Any,
) -> Iterator[Algorithm]:
    """Yield a PPO whose local learner has `thread_count` threads. `training` goes to its config."""
    wrapper = _TeamRewardEnv if team_reward else ParallelPettingZooEnv
    model = DefaultModelConfig(
        fcnet_hiddens=list(hidden_sizes), fcnet_activation="relu", vf_share_layers=False
    )
    config = (
        PPOConfig()
        .environment("stock", disable_env_checking=True)
        .env_runners(num_env_runners=runner_count, num_envs_per_env_runner=envs_per_runner)
        .multi_agent(policies=set(policies), policy_mapping_fn=mapping)
        .rl_module(model_config=model)
        .training(**({"use_kl_loss": False} | training))
        .debugging(seed=seed, log_sys_usage=False)
    )
    with manage_ray_runtime(runner_count), use_thread_count(thread_count):
        register_env("stock", lambda _: wrapper(make_env()))
        algorithm = config.build_algo()
        try:
            yield algorithm
        finally:
            algorithm.stop()


class _RoundRobinMapping:
    """Assigns episodes to the policies in turn.

    RLlib cycles every policy's rows until the largest share has had its epochs, so a random choice would
    cost it extra work.
    """

    def __init__(self, policies: Sequence[str]) -> None:
        self.policies = policies
        self.episode_count = 0

    def __call__(self, agent: str, episode: MultiAgentEpisode, **_: Any) -> str:
        if "policy" not in episode.custom_data:
            episode.custom_data["policy"] = self.policies[self.episode_count % len(self.policies)]
            self.episode_count += 1
        return episode.custom_data["policy"]


class _TeamRewardEnv(ParallelPettingZooEnv):
    """Gives every agent the mean reward, so that PPO optimises what it is scored on."""

    def step(self, action_dict: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        observations, rewards, *rest = super().step(action_dict)
        return observations, dict.fromkeys(rewards, sum(rewards.values()) / len(rewards)), *rest


def _train_until_timeout(algorithm: Algorithm, seconds: float) -> tuple[int, float]:
    """Run whole iterations until `seconds` have passed. Return the lifetime env steps and the time taken."""
    start = time.perf_counter()
    while True:
        result = algorithm.train()
        if (elapsed := time.perf_counter() - start) >= seconds:
            return _get_step_count(result), elapsed


def _get_step_count(result: dict[str, Any]) -> int:
    # PPO trains on all that it samples. The learner's own count repeats the batch for each minibatch.
    return int(result["env_runners"]["num_env_steps_sampled_lifetime"])


def _measure_episode_shape(pettingzoo_env: ParallelEnv) -> tuple[int, int]:
    """Return the step count and the seat count of one episode of random play."""
    pettingzoo_env.reset(seed=0)
    steps = 0
    while pettingzoo_env.agents:
        pettingzoo_env.step(
            {agent: pettingzoo_env.action_space(agent).sample() for agent in pettingzoo_env.agents}
        )
        steps += 1
    return steps, len(pettingzoo_env.possible_agents)


@torch.no_grad()
def _run_episode(pettingzoo_env: ParallelEnv, team: dict[str, RLModule], seed: int) -> float:
    """Return the team's return in one episode, with discrete actions sampled from the policies."""
    observations, _ = pettingzoo_env.reset(seed=seed)
    rng = np.random.default_rng(seed + 1)
    episode_return = 0.0
    while pettingzoo_env.agents:
        actions = {}
        for agent in pettingzoo_env.agents:
            batch = {"obs": torch.as_tensor(observations[agent], dtype=torch.float32)[None]}
            logits = team[agent].forward_exploration(batch)["action_dist_inputs"][0].numpy()
            actions[agent] = int(np.argmax(logits + rng.gumbel(size=logits.shape)))
        observations, rewards, *_ = pettingzoo_env.step(actions)
        episode_return += sum(rewards.values()) / len(rewards)
    return episode_return
