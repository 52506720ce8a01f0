import numpy as np

from lipo_rllib.report.text_report import format_evaluation


def make_result(returns, **changes):
    size = len(returns)
    return {
        "returns": np.array(returns, float).tolist(),
        "self_play_returns": np.diagonal(returns).tolist(),
        "groups": list(range(size)),
        "conventions": size,
        "duplicates": [None] * size,
        "sabotage": [0.0] * size,
        "saboteurs": [],
        "chance_return": 0.5,
        "episodes": 200,
        "seats": 2,
        **dict.fromkeys(("outcomes", "solutions", "diversity", "specialisation")),
        **dict.fromkeys(("separation", "behaviour_difference")),
    } | changes


def test_small_population_is_shown_in_numbers():
    result = make_result(
        [[3, 2.9, 0], [2.8, 2.5, 0], [-0.001, 0, 0.1]],
        outcomes=[{"north": 1.0}, {"south": 0.1, "north": 0.8, "east": 0.01}, {}],
        groups=[0, 0, None],
        duplicates=[None, 0, None],
        solutions=1,
        conventions=1,
        diversity=0.25,
        specialisation=-0.001,
        separation=0.125,
        behaviour_difference=0.3,
    )
    assert format_evaluation(result).splitlines() == [
        "Mean return over 200 episodes. Rows: seat 0. Columns: seat 1. Diagonal: self-play.",
        "",
        "member     0     1     2  in self-play",
        "     0  3.00  2.90  0.00  outcome north (100%)",
        "     1  2.80  2.50  0.00  outcome north (80%), south (10%); same convention as member 0",
        "     2  0.00  0.00  0.10  no steady outcome; not competent",
        "",
        "solutions: 1   conventions: 1   diversity: 0.25   specialisation: 0.00   random play: 0.50",
        "separation: 0.12   behavioural difference: 0.30",
        "duplicates: 1 of 3. Each is competent, and repeats an earlier member.",
    ]


def test_saboteur_with_an_earlier_members_outcome_is_named():
    result = make_result(
        np.eye(2), outcomes=[{"north": 1.0}] * 2, duplicates=[None, 0], sabotage=[0.3, 0.25], saboteurs=[1]
    )
    lines = format_evaluation(result).splitlines()
    assert lines[3:5] == [
        "     0  1.00  0.00  outcome north (100%)",
        "     1  0.00  1.00  outcome north (100%); same outcome as member 0; saboteur (0.25)",
    ]
    assert lines[-1].startswith("likely saboteurs: 1 of 2.")


def test_with_partners_self_play_has_its_own_column():
    assert format_evaluation(
        make_result([[-120], [5]], self_play_returns=[10, 20]), "my:Bot"
    ).splitlines() == [
        "Mean return over 200 episodes. Rows: members, in each seat in turn. Columns: my:Bot.",
        "",
        "member     0  self-play",
        "     0  -120         10",
        "     1     5         20",
        "",
        "conventions: 2   random play: 0",
    ]


def test_wide_matrix_is_shaded():
    returns = 4 * np.eye(13)
    returns[0, 10] = 2
    assert format_evaluation(make_result(returns)).splitlines()[1:6] == [
        "Shades . : + * # run from 0.00 to 4.00. --json gives the numbers.",
        "",
        "member  0    5    10   best partner  self-play",
        "     0  #.........+..          2.00       4.00",
        "     1  .#...........          0.00       4.00",
    ]


def test_any_population_fits_a_terminal():
    for size in (1, 12, 64, 65, 256):
        for scale in (0, 1e-9, -1e30):
            assert (
                max(
                    map(
                        len,
                        format_evaluation(make_result(scale * np.eye(size), chance_return=0)).splitlines(),
                    )
                )
                <= 140
            )


def test_outcome_cannot_send_control_codes():
    assert r"'a\nb' (100%)" in format_evaluation(make_result([[1]], outcomes=[{"a\nb": 1.0}]))
