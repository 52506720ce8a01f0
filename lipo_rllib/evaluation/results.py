"""The keys of `evaluate`'s result, which is plain JSON. docs/evaluation.md defines each one."""

from typing import Any, TypedDict

Matrix = list[list[float]]


class Interval(TypedDict):
    """A score and its 95% interval. Each is a float, or a list of them in the `*_by_other` scores."""

    value: Any
    low: Any
    high: Any


class EvaluationResult(TypedDict, total=False):
    # Always present. With partners, the columns of the matrices are the partners.
    returns: Matrix
    standard_errors: Matrix
    success: Matrix | None
    chance_return: float
    chance_standard_error: float
    episodes: int
    seats: int

    # Present for one population, unless it is paired with its partners.
    outcomes: list[dict[str, float]] | None
    solutions: int | None
    diversity: float | None
    specialisation: float | None
    conventions: int
    groups: list[int | None]
    duplicates: list[int | None]
    separation: float | None
    pair_separations: Matrix | None
    behaviour_difference: float | None
    pair_behaviour_differences: Matrix
    sabotage: list[float]
    saboteurs: list[int]
    self_play_returns: list[float]
    self_play_standard_errors: list[float]

    # Present with partners.
    others: list[str]
    partners: list[str]
    seat_returns: list[Matrix]
    seat_success: list[Matrix] | None
    partner_self_play_returns: list[float]
    partner_self_play_success: list[float] | None
    left_out: list[int]
    best_response_returns: Matrix | None
    weak_best_responses: list[int]
    scores: list[dict[str, Interval]]
