"""Runs single episodes, and records them as animations. The environment is created, so it must be trusted."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image

from lipo_envs import NO_OUTCOME, BatchedEnv
from lipo_envs.core.batched_env import Outcome
from lipo_envs.core.errors import wrap_user_errors
from lipo_envs.source import EnvSource
from lipo_rllib.evaluation.episode_scheduler import create_batch_controllers
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.populations.population import Population
from lipo_rllib.rollout.controllers import NetworkController
from lipo_rllib.rollout.env_stepper import EnvStepper

MAX_IMAGE_SIDE = 448
MAX_STEPS = 120
MAX_FRAMES = 40
STEP_DURATION_MS = 100
MAX_FRAME_DURATION_MS = 200
LAST_FRAME_DURATION_MS = 1200


@dataclass(frozen=True)
class Episode:
    steps: int
    ended: bool
    team_return: float
    outcome: Outcome | None


@dataclass(frozen=True)
class Recording:
    """`frames` has the initial state, every `stride`th step, and the last step."""

    episode: Episode
    frames: list[np.ndarray]
    stride: int

    def encode_gif(self) -> bytes:
        """Return a looping GIF that pauses on its last frame."""
        images = []
        for frame in self.frames:
            image = Image.fromarray(frame).convert("RGB")
            image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE), Image.Resampling.BOX)
            images.append(image.quantize(method=Image.Quantize.FASTOCTREE))
        frame_duration = min(STEP_DURATION_MS * self.stride, MAX_FRAME_DURATION_MS)
        durations = [frame_duration] * (len(images) - 1) + [LAST_FRAME_DURATION_MS]
        buffer = BytesIO()
        images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0)
        return buffer.getvalue()


def start_episodes(
    population: Population, env: BatchedEnv, policy_mapping: np.ndarray, seed: int = 0
) -> tuple[EnvStepper, NetworkController]:
    """Start one episode for each row of the `[env, seat]` member indices. The caller steps them."""
    stepper = _create_stepper(PolicyPool(population), env, population.source, policy_mapping, seed)
    [controller] = stepper.controllers
    assert isinstance(controller, NetworkController)
    return stepper, controller


def run_episode(
    policies: Population | PolicyPool,
    policy_indices: Sequence[int],
    seed: int = 0,
    max_steps: int = MAX_STEPS,
    *,
    source: EnvSource | None = None,
) -> Episode:
    """Run one episode, or its first `max_steps`.

    Args:
        policy_indices: For each seat, an index into `policies`.
        source: The environment. By default it is that of `policies`.
    """
    steps = _step_episode(policies, policy_indices, seed, max_steps, _get_source(policies, source))
    *_, (_, episode) = steps
    return episode


def record_episode(
    policies: Population | PolicyPool,
    policy_indices: Sequence[int],
    seed: int = 0,
    max_steps: int = MAX_STEPS,
    max_frames: int = MAX_FRAMES,
    *,
    source: EnvSource | None = None,
) -> Recording | None:
    """Return the frames of `run_episode`'s episode, or None if the environment does not render."""
    source = _get_source(policies, source)
    # Rendering costs far more than stepping, so a first run finds which steps to render.
    stride = math.ceil(
        run_episode(policies, policy_indices, seed, max_steps, source=source).steps / max_frames
    )
    frames = []
    for env, episode in _step_episode(policies, policy_indices, seed, max_steps, source):
        if episode.steps % stride == 0 or episode.ended or episode.steps == max_steps:
            with wrap_user_errors(source.display_name):
                frame = env.render(0)
            if frame is None:
                return None
            frames.append(np.array(frame))
    return Recording(episode, frames, stride)


def _get_source(policies: Population | PolicyPool, source: EnvSource | None) -> EnvSource:
    if isinstance(policies, PolicyPool):
        return policies.resolve_env_source(source)
    return source or policies.source


def _create_stepper(
    pool: PolicyPool, env: BatchedEnv, source: EnvSource, policy_mapping: np.ndarray, seed: int
) -> EnvStepper:
    controllers = create_batch_controllers(pool, policy_mapping)
    stepper = EnvStepper(env, source.display_name, controllers, seed, MAX_STEPS)
    stepper.start_episodes(policy_mapping)
    return stepper


def _step_episode(
    policies: Population | PolicyPool,
    policy_indices: Sequence[int],
    seed: int,
    max_steps: int,
    source: EnvSource,
) -> Iterator[tuple[BatchedEnv, Episode]]:
    """Yield the environment and the episode so far, at the start and after each step."""
    with closing(source.make(1)) as env:
        stepper = _create_stepper(PolicyPool(policies), env, source, np.array([policy_indices]), seed)
        yield env, Episode(0, False, 0.0, None)
        for step_count in range(1, max_steps + 1):
            stepper.step_envs()
            is_done = bool(env.terminated[0] or env.truncated[0])
            outcome = None
            if is_done and env.possible_outcomes and env.outcomes[0] != NO_OUTCOME:
                outcome = env.possible_outcomes[env.outcomes[0]]
            yield env, Episode(step_count, is_done, float(stepper.returns[0]), outcome)
            if is_done:
                return
