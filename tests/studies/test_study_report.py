"""A study's statistics over seeds, their three file formats, and the verdict of its report."""

import csv

import numpy as np
import pytest
from fake_results import make_fake_row

from lipo_rllib import report
from lipo_rllib.studies.result_rows import format_rows
from lipo_rllib.studies.seed_statistics import estimate_statistics
from lipo_rllib.studies.summary import summarise_solutions


def make_rows(counts_by_method, game="cmg-toy"):
    return [
        make_fake_row(method, seed=seed, solutions=count, game=game)
        for method, counts in counts_by_method.items()
        for seed, count in enumerate(counts)
    ]


def test_the_statistics_of_small_samples():
    # Of the 27 resamples of three values, one (3.7%, more than the 2.5% tail) is each extreme thrice.
    assert estimate_statistics([1, 2, 6]) == {"mean": (3, 1, 6), "iqm": (3, 1, 6)}
    estimates = estimate_statistics([100, 2, 0, 4])
    assert (estimates["mean"].value, estimates["iqm"].value) == (26.5, 3)
    assert estimate_statistics([7]) == {"mean": (7, None, None), "iqm": (7, None, None)}


def test_the_interval_of_a_large_sample_is_the_normal_one_in_any_order():
    values = np.random.default_rng(1).normal(10, 2, 100)
    estimate = estimate_statistics(values)["mean"]
    half_width = 1.96 * values.std() / 10
    assert (estimate.value - estimate.low, estimate.high - estimate.value) == pytest.approx(
        [half_width] * 2, rel=0.05
    )
    assert estimate_statistics(values[::-1])["mean"] == estimate


def test_the_statistics_are_written_as_csv_markdown_and_latex_with_text_escaped():
    summary = summarise_solutions(make_rows({"lipo": [1, 2, 6], "my_code:A|B": [2]}, game="=50%"))
    records = list(csv.reader(summary.format_statistics("csv").splitlines()))
    assert records[0][5:] == ["mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high"]
    assert records[1] == ["'=50%", "solutions", "lipo", "4 members", "3", *["3.0", "1.0", "6.0"] * 2]
    markdown = " ".join(summary.format_statistics("md").split())
    assert r"| lipo | 3.00 [1.00, 6.00] | | my_code:A\|B | 2.00 n=1 |" in markdown
    latex = summary.format_statistics("tex").splitlines()
    assert r"\caption{=50\%: solutions, mean and 95\% bootstrap interval over 3 seeds.}" in latex
    assert r"lipo & 3.00 {[}1.00, 6.00{]} \\" in latex
    assert r"my\_code:A\textbar{}B & 2.00 n=1 \\" in latex


@pytest.mark.parametrize(
    ("counts_by_method", "headline", "finding"),
    [
        (
            {"lipo": [3, 3, 2], "multi-sp": [1, 1, 1]},
            "lipo has the highest mean in 1 of 1 comparison.",
            "lipo 2.67 [2.00, 3.00], then multi-sp 1.00 [1.00, 1.00].",
        ),
        (
            {"lipo": [1, 1], "multi-sp": [3, 2]},
            "multi-sp has the highest mean in 1 of 1 comparison.",
            "multi-sp 2.50 [2.00, 3.00], then lipo 1.00 [1.00, 1.00]. "
            "These seeds do not separate multi-sp from lipo.",
        ),
        (
            {"lipo": [2], "multi-sp": [2]},
            "The best methods have equal means.",
            "lipo 2.00, then multi-sp 2.00. These seeds do not separate lipo from multi-sp.",
        ),
    ],
)
def test_the_verdict_gives_the_result_and_no_more_than_the_seeds_show(
    tmp_path, counts_by_method, headline, finding
):
    (tmp_path / "study.csv").write_bytes(format_rows(make_rows(counts_by_method)))
    study_report = report.load(tmp_path)
    assert study_report.verdict.headline == headline
    assert study_report.verdict.findings[0] == f"cmg-toy (solutions, 4 members): {finding}"
    assert list(study_report.figures) == ["study"]
    assert [row[0] for row in study_report.sections[1].table] == ["members", "lipo", "multi-sp"]


def test_several_games_have_a_one_column_figure_for_narrow_screens():
    summary = summarise_solutions([make_fake_row(game=game) for game in "abcd"])
    assert summary.figure.axes[0].get_subplotspec().get_geometry()[:2] == (2, 2)
    assert summary.narrow_figure.axes[0].get_subplotspec().get_geometry()[:2] == (4, 1)
