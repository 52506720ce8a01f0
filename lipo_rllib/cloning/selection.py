"""Selects the recorded episodes that one clone learns from. Imports no torch."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib.cloning.recordings import RecordedEpisode, resolve_env_options
from lipo_rllib.cloning.settings import ALL_SPLITS, CloneSettings
from lipo_rllib.utils.formatting import format_value

#: The option of `env_config` that selects nothing, since an episode can be replayed with any value of it.
ENCODING_OPTION = "observation_encoding"
MAX_LISTED_VALUES = 20


def select_episodes(episodes: Sequence[RecordedEpisode], settings: CloneSettings) -> list[RecordedEpisode]:
    """Return the episodes that match `env`, `env_config`, `split` and `participant`, with one `source`.

    `split` does not exclude an episode that belongs to none.

    Raises:
        InputError: None matches, or those that do differ in their environment or their split.
    """
    if settings.participant is not None:
        participants = [episode.participant for episode in episodes]
        episodes = _filter_episodes(episodes, "participant", participants, settings.participant)
    if settings.split not in (None, ALL_SPLITS):
        unsplit_episodes = [episode for episode in episodes if episode.split is None]
        splits = [episode.split for episode in episodes]
        episodes = _filter_episodes(episodes, "split", splits, settings.split) + unsplit_episodes
    if settings.env is not None:
        episodes = _filter_episodes(episodes, "env", [x.source.name for x in episodes], settings.env)
    _validate_single_value("env", (episode.source.name for episode in episodes))

    requested_options = resolve_env_options(episodes[0].source.name, settings.env_config)
    for name in settings.env_config:
        if name != ENCODING_OPTION:
            values = [_get_option(episode, name) for episode in episodes]
            episodes = _filter_episodes(episodes, f"env_config.{name}", values, requested_options[name])
    source = episodes[0].source
    if ENCODING_OPTION in settings.env_config:
        encoding = {ENCODING_OPTION: requested_options.pop(ENCODING_OPTION)}
        source = EnvSource(source.name, source.options | encoding, source.wrappers)
    for name in requested_options:
        _validate_single_value(f"env_config.{name}", (_get_option(episode, name) for episode in episodes))

    for episode in episodes:
        if episode.source.wrappers != source.wrappers:
            raise InputError(
                f"{episodes[0].location} and {episode.location} have different wrappers. "
                "Give only the files of one environment"
            )
    if settings.split is None:
        splits = [episode.split for episode in episodes if episode.split is not None]
        _validate_single_value("split", splits, f", or give split={ALL_SPLITS}")
    return [replace(episode, source=source) for episode in episodes]


def _get_option(episode: RecordedEpisode, name: str) -> Any:
    return resolve_env_options(episode.source.name, episode.source.options)[name]


def _filter_episodes(
    episodes: Sequence[RecordedEpisode], setting: str, values: Sequence[Any], requested_value: Any
) -> list[RecordedEpisode]:
    """Return the episodes whose entry of `values` is `requested_value`, in any letter case."""
    matches = [
        episode
        for episode, value in zip(episodes, values, strict=True)
        if _normalize_value(value) == _normalize_value(requested_value)
    ]
    if not matches:
        recorded_values = _format_values(value for value in values if value is not None)
        raise InputError(
            f"no episode has {setting}={format_value(requested_value)}. Recorded: {recorded_values or 'none'}"
        )
    return matches


def _normalize_value(value: Any) -> Any:
    return value.strip().casefold() if isinstance(value, str) else value


def _validate_single_value(setting: str, values: Iterable[Any], alternative: str = "") -> None:
    values = list(values)
    if any(value != values[0] for value in values):
        raise InputError(
            f"the episodes differ in {setting}: {_format_values(values)}. "
            f"Select one with {setting}=VALUE{alternative}"
        )


def _format_values(values: Iterable[Any]) -> str:
    texts = sorted(set(map(format_value, values)))
    return ", ".join(texts[:MAX_LISTED_VALUES]) + (", ..." if len(texts) > MAX_LISTED_VALUES else "")
