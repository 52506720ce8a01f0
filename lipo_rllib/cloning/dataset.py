"""Replays recorded episodes, to recover what each person observed before each action. Imports no torch."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from lipo_envs import InputError
from lipo_envs.core.errors import wrap_user_errors
from lipo_envs.core.space_layout import Layout
from lipo_envs.source import EnvSource
from lipo_rllib.cloning.recordings import RecordedEpisode
from lipo_rllib.play.episodes import create_env, reset_env
from lipo_rllib.utils.system_resources import get_available_memory

MIN_STEP_COUNT = 2  # one to train on, and one to validate with
#: For each observed value: it and its normalised copies, as float32.
BYTES_PER_OBSERVED_VALUE = 16
SCORE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Dataset:
    """One row for each action of a person, in the order of the episodes and their steps."""

    source: EnvSource
    layout: Layout
    observations: np.ndarray  # [row, value]
    actions: np.ndarray  # [row]
    seats: np.ndarray  # [row]
    episode_indices: np.ndarray  # [row]


def build_dataset(episodes: Sequence[RecordedEpisode]) -> Dataset:
    """Replay `episodes`, which have one `source`.

    Raises:
        InputError: There are too few steps, or too many for the available memory. Or an episode has an
            invalid action, or does not replay to its recorded score.
    """
    if sum(len(episode.actions) for episode in episodes) < MIN_STEP_COUNT:
        raise InputError(f"cloning needs at least {MIN_STEP_COUNT} recorded steps, and there is one")
    source = episodes[0].source
    with wrap_user_errors(episodes[0].location), closing(source.make(1)) as env:
        # A clone reads every column, as the pretrained proxies do, so that its command reproduces them.
        layout = Layout(env.layout.observation_spaces, env.layout.action_spaces)
    row_counts = [len(episode.actions) * len(episode.human_seats) for episode in episodes]
    required_bytes = sum(row_counts) * layout.observation_size * BYTES_PER_OBSERVED_VALUE
    if required_bytes > (available_bytes := get_available_memory()):
        raise InputError(
            f"{sum(row_counts):,} recorded actions need {required_bytes:,} bytes of memory, and "
            f"{available_bytes:,} are free. Give fewer episodes"
        )

    observations = np.zeros((sum(row_counts), layout.observation_size), layout.observation_dtype)
    for episode, rows in zip(episodes, np.split(observations, np.cumsum(row_counts)[:-1]), strict=True):
        with wrap_user_errors(episode.location):
            _replay_episode(episode, layout, rows.reshape(len(episode.actions), len(episode.human_seats), -1))
    return Dataset(
        source,
        layout,
        observations,
        np.concatenate([np.array(episode.actions)[:, episode.human_seats].ravel() for episode in episodes]),
        np.concatenate([np.tile(episode.human_seats, len(episode.actions)) for episode in episodes]),
        np.repeat(np.arange(len(episodes)), row_counts),
    )


def _replay_episode(episode: RecordedEpisode, layout: Layout, rows: np.ndarray) -> None:
    """Write the observations before each step to the `[step, human seat, value]` `rows`."""
    source = episode.source
    if episode.start is None:
        env = create_env(source.name, source.options, source.wrappers)
        observations, _ = reset_env(env, episode.seed)
    else:
        env = create_env(source.name, source.options | {"horizon": len(episode.actions)}, source.wrappers)
        observations, _ = env.reset(options={"start": episode.start})
    env_version = env.unwrapped.metadata["name"]
    if episode.env_version not in (None, env_version):
        raise InputError(f"it was played in {episode.env_version}, and this is {env_version}")

    agent_ids = env.possible_agents
    score = 0.0
    for step, (actions, step_rows) in enumerate(zip(episode.actions, rows, strict=True)):
        if not env.agents:
            raise InputError(f"it ends after {step} steps, and has {len(episode.actions)} recorded actions")
        for seat, action in enumerate(actions):
            if action not in range(layout.mask_size):
                raise InputError(f"actions[{step}][{seat}]={action} is not from 0 to {layout.mask_size - 1}")
        for seat, row in zip(episode.human_seats, step_rows, strict=True):
            layout.write_observation(seat, observations[agent_ids[seat]], row)
        observations, rewards, *_ = env.step(dict(zip(agent_ids, actions, strict=True)))
        score += float(rewards[agent_ids[0]])
    if not math.isclose(score, episode.score, rel_tol=SCORE_TOLERANCE, abs_tol=SCORE_TOLERANCE):
        raise InputError(f"its actions replay to a return of {score:g}, and it has score={episode.score:g}")


def sample_validation_mask(
    episode_indices: np.ndarray, validation_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return whether each row is held back: those of random episodes, or the last rows of a single one.

    At least one row is held back, and at least one is not.
    """
    episode_count = int(episode_indices[-1]) + 1
    if episode_count > 1:
        ranks = rng.permutation(episode_count)[episode_indices]
    else:
        ranks = np.arange(len(episode_indices))[::-1]
    rank_count = int(ranks.max()) + 1
    return ranks < np.clip(round(validation_fraction * rank_count), 1, rank_count - 1)
