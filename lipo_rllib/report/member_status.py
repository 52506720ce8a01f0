"""What is known about each member, for the terminal and the pages alike. Imports no torch."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lipo_rllib.config.settings import get_method_setting_names

if TYPE_CHECKING:
    from lipo_rllib.populations.population import Provenance

#: The result of `evaluate`.
Result = Mapping[str, Any]

#: A gain over random play is ruled out if its upper bound, this many standard errors above its estimate, is
#: under NEGLIGIBLE_EFFECT_SIZE standard deviations of an episode's return.
UPPER_BOUND_STANDARD_ERRORS = 2
NEGLIGIBLE_EFFECT_SIZE = 0.5


def has_frozen_partners(provenance: Provenance) -> bool:
    """Return whether the members were trained as ego agents."""
    return bool(provenance.partner_names) or "partners" in get_method_setting_names(provenance.method or "")


def is_competence_undecided(result: Result) -> bool:
    """Return whether the sample shows neither that some member beats random play, nor that none does."""
    if result["conventions"]:
        return False
    for member, self_play_return in enumerate(result["self_play_returns"]):
        standard_error = math.hypot(
            result["self_play_standard_errors"][member], result["chance_standard_error"]
        )
        upper_bound = (
            self_play_return - result["chance_return"] + UPPER_BOUND_STANDARD_ERRORS * standard_error
        )
        standard_deviation = standard_error * math.sqrt(result["episodes"] / 2)
        if upper_bound > NEGLIGIBLE_EFFECT_SIZE * standard_deviation:
            return True
    return False


def list_duplicates(result: Result) -> list[int]:
    return [member for member, original in enumerate(result["duplicates"]) if original is not None]


def list_member_faults(result: Result) -> list[list[str]]:
    """Return, for each member, a phrase for each of: not competent, a duplicate, a saboteur."""
    groups = result["groups"]
    incompetence = "competence undecided" if is_competence_undecided(result) else "not competent"
    faults: list[list[str]] = []
    for member, original in enumerate(result["duplicates"]):
        phrases = []
        if groups[member] is None:
            phrases.append(incompetence)
        elif original is not None:
            shared = "outcome" if result["outcomes"] else "behaviour"
            if groups[original] == groups[member]:
                shared = "convention"
            phrases.append(f"same {shared} as member {original}")
        if member in result["saboteurs"]:
            phrases.append(f"saboteur ({result['sabotage'][member]:.2f})")
        faults.append(phrases)
    return faults


def list_frequent_outcomes(
    shares: Mapping[str, float], max_count: int, min_share: float
) -> list[tuple[str, float]]:
    """Return up to `max_count` outcomes of at least `min_share`, with their shares, most frequent first."""
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return [(name, share) for name, share in ranked[:max_count] if share >= min_share]
