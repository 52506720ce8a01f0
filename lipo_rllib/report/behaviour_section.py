"""The section of a report on how members differ in behaviour, which needs no outcome labels."""

import numpy as np

from lipo_rllib import figures
from lipo_rllib.evaluation.behaviour_profiles import BehaviourProfiles, Difference
from lipo_rllib.figures.style import format_tick
from lipo_rllib.report.html_report import CaptionedFigure, Section
from lipo_rllib.report.member_status import Result

MAX_SHOWN_DIFFERENCES = 2
HEATMAP_CAPTION = (
    "The share of initial states from which two members' self-play episodes differ, less that share for one "
    "member's own episodes. Copies are near 0, and 1 is the most. The order is that of cross-play."
)


def build_behaviour_section(result: Result, profiles: BehaviourProfiles, order: np.ndarray) -> Section:
    """Return the heatmap of differences, with the members in `order`, and what distinguishes each member."""
    pair_differences = np.array(result["pair_behaviour_differences"])
    heatmap = figures.cross_play_heatmap(
        pair_differences, order=order, rows="member", columns="member", value_label="behavioural difference"
    )
    table = [["member", "most similar", "difference", "largest differences from the others' mean"]]
    for member in range(len(pair_differences)):
        other_members = [other for other in range(len(pair_differences)) if other != member]
        nearest = other_members[pair_differences[member, other_members].argmin()]
        differences = profiles.find_differences(member, other_members)[:MAX_SHOWN_DIFFERENCES]
        description = "; ".join(map(_describe_difference, differences)) or "none is significant"
        table.append([str(member), str(nearest), f"{pair_differences[member, nearest]:.2f}", description])
    text = (
        f"The mean difference in self-play, without outcome labels, is {result['behaviour_difference']:.2f}."
    )
    if result["separation"] is not None:
        text += f" Separation, which compares outcomes in the same way, is {result['separation']:.2f}."
    return Section(
        "Behaviour",
        text,
        figures=[CaptionedFigure("behaviour", heatmap, "Behavioural difference", HEATMAP_CAPTION)],
        table=table,
    )


def describe_most_different_pair(result: Result, profiles: BehaviourProfiles) -> str:
    """Return a sentence about the largest difference between the two most different members."""
    pair_differences = np.array(result["pair_behaviour_differences"])
    np.fill_diagonal(pair_differences, -1)
    first, second = sorted(map(int, np.unravel_index(pair_differences.argmax(), pair_differences.shape)))
    differences = profiles.find_differences(first, [second])
    if not differences:
        return f"No difference in behaviour is significant in {profiles.episode_count} episodes a member."
    example = _describe_difference(differences[0])
    return f"In behaviour, members {first} and {second} differ most, for example in {example}."


def _describe_difference(difference: Difference) -> str:
    name = difference.feature.name
    if difference.feature.is_frequency:
        return f"{name} ({difference.mean:.0%} of steps against {difference.other_mean:.0%})"
    scale = max(abs(difference.mean), abs(difference.other_mean))
    mean, other_mean = (format_tick(value, scale) for value in (difference.mean, difference.other_mean))
    return f"{name} (mean {mean} against {other_mean})"
