"""A study's CSV, and the tables and the figure that are made from it."""

import subprocess
import sys

import pytest
from fake_results import make_fake_row

from lipo_envs import InputError
from lipo_rllib.studies.result_rows import format_rows, merge_rows, read_rows
from lipo_rllib.studies.solutions.metrics import extract_metrics
from lipo_rllib.studies.solutions.plots import plot_solution_counts
from lipo_rllib.studies.solutions.result_schema import SolutionRow
from lipo_rllib.studies.solutions.result_tables import build_tables, select_best_rows


@pytest.fixture
def parse_rows(tmp_path):
    def read(content):
        (tmp_path / "rows.csv").write_bytes(content)
        return read_rows(SolutionRow, tmp_path / "rows.csv")

    return read


def test_text_stays_text_however_the_file_is_saved(parse_rows):
    rows = [
        make_fake_row(game="=1+1", self_play_return=-2.5, note="mine"),
        make_fake_row(game="'=é,\"", solutions=None),
    ]
    content = format_rows(rows)
    assert b"\n'=1+1,lipo," in content and b",-2.5," in content
    assert parse_rows(content) == parse_rows(content[3:].replace(b"\r\n", b"\n") + b"\n") == rows


def test_of_joined_files_the_row_with_the_current_digest_wins(parse_rows):
    new = make_fake_row(digest="new")
    old = make_fake_row(digest="old")
    other = make_fake_row(seed=1)
    joined = parse_rows(format_rows([other, new]) + format_rows([old]))
    assert merge_rows(joined, lambda row: row.digest == "new") == [new, other]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_rows([make_fake_row()]).removesuffix(b",d0\r\n"), "line 2 has 15 cells, not 16"),
        (
            format_rows([make_fake_row()]).replace(b"0.5", b"much"),
            "line 2 is no row of a study: self_play_return",
        ),
        (b"\xff\xfe", "is not CSV in UTF-8"),
        (format_rows([make_fake_row(format_version=99)]), "line 2 has format version 99"),
    ],
    ids=["truncated", "edited", "binary", "newer"],
)
def test_a_corrupt_file_is_refused(parse_rows, content, message):
    with pytest.raises(InputError, match=message):
        parse_rows(content)


def test_an_incompetent_members_solution_is_counted_apart():
    evaluation = {"groups": [0, None], "conventions": 1, "self_play_returns": [1.0, 0.1], "solutions": 2}
    evaluation |= {"outcomes": [{"a": 1.0}, {"b": 0.9}], "success": [[1.0, 0], [0, 0.9]]}
    assert extract_metrics(evaluation) == {
        **{"solutions": 2, "competent_solutions": 1, "conventions": 1, "competent_members": 1},
        **{"self_play_return": 0.55, "least_self_play_return": 0.1, "success": 0.95},
    }


def test_the_table_sets_the_return_beside_each_count_and_states_unequal_budgets():
    rows = [
        make_fake_row(solutions=1, self_play_return=0.4),
        make_fake_row(seed=1, self_play_return=0.6),
        make_fake_row(size=8),
    ]
    [table] = build_tables([*rows, make_fake_row("a|b", solutions=2, env_steps_per_member=500)])
    assert table.lines == [
        ["members", "4", "8"],
        ["lipo", "2.0 ± 1.4 (0.500)", "3.0 (0.500) n=1"],
        ["a|b", "2.0 (0.500) n=1", "-"],
    ]
    assert "Unequal budgets in cmg-toy with 4 members: 500 for a|b; 1,000 for lipo." in table.caption
    assert r"| a\|b " in table.format_markdown()


def test_the_best_value_has_most_competent_solutions_and_then_most_return():
    rows = [
        make_fake_row(tuned="lr=1", solutions=3, competent_solutions=1, self_play_return=0.9),
        make_fake_row(tuned="lr=2", solutions=2, self_play_return=0.5),
        make_fake_row(tuned="lr=3", solutions=2, self_play_return=0.6),
    ]
    assert select_best_rows(rows) == rows[2:]
    assert build_tables(rows)[0].lines[1][2:] == [
        "lr=3: 2.0 (0.600)",
        "lr=2: 2.0 (0.500)",
        "lr=1: 1.0 (0.900)",
    ]


def test_the_figure_shows_means_ranges_and_the_ceiling():
    rows = [
        make_fake_row(size=2, solutions=1),
        make_fake_row(size=2, seed=1, solutions=2),
        make_fake_row(size=8),
    ]
    named, plain = plot_solution_counts([*rows, make_fake_row(game="plain", solutions=None)]).axes
    assert list(named.lines[0].get_ydata()) == [1.5, 3]
    assert [list(span[:, 1]) for span in named.collections[0].get_segments()] == [[1, 2], [3, 3]]
    assert [bar.get_height() for bar in named.patches] == [2, 3]
    assert (plain.get_ylabel(), list(plain.lines[0].get_ydata())) == ("conventions found", [2])


def test_a_directory_is_summarised_without_ray(tmp_path):
    (tmp_path / "study.csv").write_bytes(format_rows([make_fake_row()]))
    script = "import sys; from lipo_rllib.studies.summary import summarise; "
    script += "print(summarise(sys.argv[1]).tables[0].lines[1], 'ray' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output == "['lipo', '3.0 (0.500)'] False\n"
