"""The section of a report that animates sampled episodes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib.evaluation.episode_recorder import Episode, record_episode
from lipo_rllib.figures.style import format_tick, shorten_label
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.report.html_report import Animation, Section
from lipo_rllib.report.report_subject import DEFAULT_ANIMATION_COUNT
from lipo_rllib.utils.formatting import format_count
from lipo_rllib.utils.secrets import contains_secret

#: For every DEFAULT_ANIMATION_COUNT groups of animations.
CPU_BUDGET_SECONDS = 12
NO_RENDERER_TEXT = 'The environment draws no pictures. A PettingZoo one needs render_mode="rgb_array".'


@dataclass(frozen=True)
class Matchup:
    """The policy of each seat, as indices into a pool. `seat_note` says who has which colour."""

    title: str
    policy_indices: list[int]
    seat_note: str = ""


def build_animation_section(
    pool: PolicyPool,
    source: EnvSource,
    matchup_groups: Sequence[Sequence[Matchup]],
    *,
    text: str,
    seed: int,
    return_scale: float,
) -> Section:
    """Animate one episode of each matchup, group by group until the CPU budget is used up.

    A renderer's failure is reported in the section's text, and raises nothing.
    """
    deadline = time.process_time() + CPU_BUDGET_SECONDS * max(
        1, len(matchup_groups) / DEFAULT_ANIMATION_COUNT
    )
    animation_groups: list[list[Animation]] = []
    try:
        for matchups in matchup_groups:
            if time.process_time() > deadline:
                text += (
                    f" Drawing was slow, and stopped after {len(animation_groups)} of {len(matchup_groups)}."
                )
                break
            animations = []
            for matchup in matchups:
                recording = record_episode(pool, matchup.policy_indices, seed, source=source)
                if recording is None:
                    return Section("Episodes", NO_RENDERER_TEXT)
                caption = _describe_episode(recording.episode, return_scale)
                if source.is_built_in and matchup.seat_note:
                    caption += f" · {matchup.seat_note}"
                animations.append(Animation(recording.encode_gif(), matchup.title, caption))
            animation_groups.append(animations)
    except InputError as error:
        # The environment's own message can quote its options.
        text = (
            "Drawing failed." if contains_secret("env_config", source.options) else f"Drawing failed: {error}"
        )
    return Section("Episodes", text, animations=animation_groups)


def _describe_episode(episode: Episode, return_scale: float) -> str:
    parts = [f"return {format_tick(episode.team_return, return_scale)}"]
    if isinstance(episode.outcome, int):
        parts.append(f"outcome {episode.outcome}")
    elif episode.outcome is not None:
        parts.append(shorten_label(episode.outcome, 80))
    parts.append(format_count(episode.steps, "step") if episode.ended else f"first {episode.steps} steps")
    return " · ".join(parts)
