"""The report of a study: which method leads, the figure, and the tables of each environment."""

from collections import Counter

from lipo_rllib.report.html_report import CaptionedFigure, Diagnosis, Report, Section
from lipo_rllib.studies.seed_statistics import Comparison, Estimate
from lipo_rllib.studies.study_directory import StudyDirectory
from lipo_rllib.studies.summary import summarise
from lipo_rllib.utils.formatting import format_count, format_value
from lipo_rllib.utils.secrets import redact_secrets

#: With fewer seeds, a bootstrap interval separates no methods.
MIN_RELIABLE_SEEDS = 3


def build_study_report(directory: StudyDirectory) -> Report:
    """Return the report of the rows in `directory`. Raises InputError if there are none."""
    summary = summarise(directory)
    plot = CaptionedFigure("study", summary.figure, "Results", summary.caption, summary.narrow_figure)
    sections = [Section("Comparison", figures=[plot])]
    sections += [Section(table.title, table.caption, table=table.lines) for table in summary.tables]
    if config := redact_secrets(directory.read_config()):
        settings = [(key, format_value(value)) for key, value in config.items()]
        sections.append(Section("The study's file", settings=settings))
    methods = {method for comparison in summary.comparisons for method in comparison.values}
    facts = ["study", format_count(len(methods), "method"), format_count(summary.run_count, "run")]
    return Report(directory, facts, _diagnose_study(summary.comparisons), sections)


def _diagnose_study(comparisons: list[Comparison]) -> Diagnosis:
    rankings = [(comparison, ranking) for comparison in comparisons if (ranking := _rank_methods(comparison))]
    if not rankings:
        advice = ["Give the same `lipo study` command and `--out`, to run the remaining tasks."]
        return Diagnosis("No method has all the results that would rank it yet.", advice=advice)
    findings = []
    lead_counts: Counter[str] = Counter()
    is_any_uncertain = False
    for comparison, ranking in rankings:
        scores = [
            f"{method} {estimate.format_interval(comparison.scale)}" for method, estimate in ranking[:2]
        ]
        finding = (
            f"{comparison.title} ({comparison.metric}, {comparison.main_column}): {', then '.join(scores)}."
        )
        if len(ranking) > 1:
            if ranking[0][1].value > ranking[1][1].value:
                lead_counts[ranking[0][0]] += 1
            if rival := _find_inseparable_method(comparison, ranking):
                finding += f" These seeds do not separate {ranking[0][0]} from {rival}."
                is_any_uncertain = True
        findings.append(finding)
    contest_count = sum(len(ranking) > 1 for _, ranking in rankings)
    if lead_counts:
        (leader, lead_count), *other_leaders = lead_counts.most_common()
        headline = (
            f"{leader} has the highest mean in {lead_count} of {format_count(contest_count, 'comparison')}"
        )
        headline = ", ".join([headline, *(f"{method} in {count}" for method, count in other_leaders)]) + "."
    elif contest_count:
        headline = "The best methods have equal means."
    else:
        headline = findings.pop(0)
    if any(ranking[0][1].low is not None for _, ranking in rankings):
        findings.append("Each is the mean over seeds, with its 95% bootstrap interval.")
    advice = []
    if is_any_uncertain:
        advice.append("Raise `seeds` before you trust the order. The study keeps the rows that it has.")
    return Diagnosis(headline, findings, advice)


def _rank_methods(comparison: Comparison) -> list[tuple[str, Estimate]]:
    """Return each method with its mean in the main column, the highest first."""
    means = [
        (method, estimates["mean"])
        for (method, column), estimates in comparison.estimates.items()
        if column == comparison.main_column
    ]
    return sorted(means, key=lambda item: -item[1].value)


def _find_inseparable_method(comparison: Comparison, ranking: list[tuple[str, Estimate]]) -> str | None:
    """Return the best method that the seeds do not show to be worse than the first in `ranking`."""
    seed_counts = {
        method: len(row.get(comparison.main_column or "", ())) for method, row in comparison.values.items()
    }
    (leader, leading_estimate), *others = ranking
    for method, estimate in others:
        if (
            min(seed_counts[leader], seed_counts[method]) < MIN_RELIABLE_SEEDS
            or leading_estimate.low is None
            or estimate.high is None
            or estimate.high >= leading_estimate.low
        ):
            return method
    return None
