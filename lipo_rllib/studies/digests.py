"""Hashes of a task's settings. Stored studies depend on every value that this module computes."""

from typing import Any

from lipo_rllib.config.settings import (
    RESUME_MUTABLE_SETTINGS,
    Settings,
    get_fixed_length_defaults,
    get_fixed_settings,
    get_method_setting_names,
)
from lipo_rllib.experiments.fingerprint import hash_values

#: The settings of study format 1. Never add to these: any other setting enters a hash only where it differs
#: from its default, so that introducing one leaves stored results valid.
FORMAT_1_SETTINGS = frozenset(
    """
    env env_config wrappers method population_size grow_from iterations seed lambda_xp lambda_mi num_latents
    aggregator softmax_temperature estimate_decay epsilon crowding focus mixed_play restart_at trajedi_alpha
    trajedi_discount mep_alpha num_snapshots specialist_bonus exploration replay_size replay_sequence_length
    replay_batch_size target_update_interval centre_utilities partners partner_sampling imitation hidden_sizes
    memory_size critics_see self_play_games cross_play_games probe_games rollout_fragment_length lr
    entropy_coeff gamma lambda_ clip_param grad_clip num_epochs num_minibatches precision
    """.split()  # noqa: SIM905 (one name a line would take 49 lines)
)
#: These have no effect in a method that fixes `lambda_xp` at 0.
CROSS_PLAY_SETTINGS = ("aggregator", "softmax_temperature", "crowding", "focus", "mixed_play")


def get_run_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that a run cannot be resumed without, and `iterations`."""
    used_names = get_method_setting_names(settings.method) | set(settings.model_extra or ())
    return {
        name: value
        for name, value in settings.model_dump().items()
        if name in FORMAT_1_SETTINGS
        or (name in used_names and name not in RESUME_MUTABLE_SETTINGS and not _is_default(name, value))
    }


def get_digest_settings(settings: Settings) -> dict[str, Any]:
    """Return the run settings without those that are at their default, fixed by the method, or inactive."""
    omitted_names = {*get_fixed_settings(settings.method), *_get_inactive_names(settings.method)}
    return {
        name: value
        for name, value in get_run_settings(settings).items()
        if name not in omitted_names and not _is_default(name, value)
    }


def hash_resolved_settings(settings: Settings) -> str:
    """Hash the values that the method uses, with the defaults and fixed values that a digest omits."""
    names = get_method_setting_names(settings.method) | set(get_fixed_settings(settings.method))
    names -= set(_get_inactive_names(settings.method))
    return hash_values({name: value for name, value in get_run_settings(settings).items() if name in names})[
        :12
    ]


def compute_digest(*values: Any) -> str:
    """Hash `values`. The leading letter keeps a spreadsheet from reading the digest as a number."""
    return "d" + hash_values(*values)[:12]


def _get_inactive_names(method: str) -> tuple[str, ...]:
    return CROSS_PLAY_SETTINGS if get_fixed_settings(method).get("lambda_xp") == 0 else ()


def _is_default(name: str, value: Any) -> bool:
    return name in Settings.model_fields and value == get_fixed_length_defaults().get(
        name, Settings.model_fields[name].default
    )
