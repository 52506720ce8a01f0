"""Fixed rules that suggest a setting to change, from a population's faults."""

from collections.abc import Iterator
from dataclasses import dataclass

from lipo_rllib.config.settings import METHODS, Settings, get_method_setting_names


@dataclass(frozen=True)
class MemberIssues:
    """Member indices by fault, and what the population as a whole lacks."""

    member_count: int
    weak_members: list[int]
    unsteady_members: list[int]
    saboteurs: list[int]
    duplicates: list[int]
    #: By outcome: the members that all solve it, with different conventions.
    incompatible_duplicates: dict[str, list[int]]
    #: The environment's outcomes that no member solves, or None if it does not list them.
    unsolved_outcomes: list[str] | None
    is_still_improving: bool


def suggest_settings(issues: MemberIssues, settings: Settings) -> Iterator[str]:
    """Yield sentences that name only settings which the run's method reads."""
    if issues.is_still_improving or issues.weak_members or issues.unsteady_members:
        yield "Train for longer: the same command with a larger `iterations` continues the run."
    if len(issues.weak_members) == issues.member_count > 1:
        yield "Check that the task can be learned at all, with `population_size=1`."
    elif (issues.weak_members or issues.saboteurs) and settings.uses_cross_play_penalty:
        yield from _suggest_less_penalty(settings, has_saboteurs=bool(issues.saboteurs))
    elif issues.duplicates and issues.unsolved_outcomes == []:
        yield "Every solution is found, so a smaller `population_size` may do."
    elif issues.duplicates:
        yield _suggest_more_diversity(settings)
    elif issues.unsolved_outcomes and not (issues.weak_members or issues.incompatible_duplicates):
        yield "Raise `population_size`, to make room for more solutions."


def _supports_adaptive_penalty(setting_names: set[str]) -> bool:
    """`lambda_xp=auto` adapts to the running estimates of return, so their decay must not be fixed."""
    return {"lambda_xp", "estimate_decay"} <= setting_names


def _suggest_less_penalty(settings: Settings, has_saboteurs: bool) -> Iterator[str]:
    setting_names = get_method_setting_names(settings.method)
    if settings.lambda_xp != "auto":
        alternative = ", or set it to `auto`" if _supports_adaptive_penalty(setting_names) else ""
        yield f"Lower `lambda_xp`{alternative}: too high a penalty rewards a member for failing on purpose."
    elif has_saboteurs and "mixed_play" in setting_names and settings.mixed_play < 1:
        yield "Raise `mixed_play`, which trains a member to play well in the states that rivals lead to."
    elif has_saboteurs:
        yield "Lower `epsilon`: `lambda_xp=auto` then stops raising the penalty sooner."
    elif "restart_at" in setting_names:  # `auto` has already lowered the penalty of weak members
        yield _suggest_restart(settings, "weak members")


def _suggest_more_diversity(settings: Settings) -> str:
    setting_names = get_method_setting_names(settings.method)
    is_custom_without_penalty = settings.method not in METHODS and not settings.uses_cross_play_penalty
    if "lambda_xp" not in setting_names or is_custom_without_penalty:
        return "Compare with `method=lipo`."
    if not settings.uses_cross_play_penalty and _supports_adaptive_penalty(setting_names):
        return "Set `lambda_xp=auto`: at 0, members are trained independently."
    if settings.lambda_xp != "auto":
        return "Raise `lambda_xp`, the penalty on cross-play return."
    # With crowding, the penalty is limited whatever `epsilon` is.
    has_explicit_crowding = settings.uses_crowding and settings.crowding != "auto"
    if "restart_at" in setting_names and (has_explicit_crowding or not settings.restart_iterations):
        return _suggest_restart(settings, "duplicates")
    return "Raise `epsilon`: `lambda_xp=auto` then lowers cross-play return further."


def _suggest_restart(settings: Settings, subject: str) -> str:
    if settings.restart_at == "auto":
        return (
            f"Unless the run was cut short, its restarts found nothing better than these {subject}. "
            "Lower `population_size`, or lower `min_competence` to accept solutions that pay less."
        )
    verb = "Add an iteration to" if settings.restart_at else "Set"
    return f"{verb} `restart_at`, where {subject} are reinitialised. Leave them enough iterations to learn."
