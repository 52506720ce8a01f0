"""The verdict and sections for an ego agent, which is evaluated with partners and not with itself."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lipo_envs import InputError
from lipo_rllib.config.settings import get_method_setting_names
from lipo_rllib.evaluation.cross_play import evaluate
from lipo_rllib.figures.partner_plots import plot_partner_returns
from lipo_rllib.figures.style import format_tick
from lipo_rllib.populations import pretrained, resolver
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.report.animations import Matchup, build_animation_section
from lipo_rllib.report.diagnostics import HELD_OUT_ADVICE, compute_return_scale
from lipo_rllib.report.html_report import CaptionedFigure, Diagnosis, Section
from lipo_rllib.report.member_status import Result, has_frozen_partners
from lipo_rllib.report.population_report import EvaluationContent
from lipo_rllib.report.report_subject import ReportOptions, Subject
from lipo_rllib.utils.formatting import format_count

NAME_PARTNERS_ADVICE = "Name partners to see it play: `lipo report RUN --with OTHER`."
PARTNERS_CAPTION = (
    "Each point is a partner, averaged over the seats. On the dashed line, the partner earns as much with "
    "the ego agent as with itself."
)


@dataclass(frozen=True)
class Partners:
    """`description` is their noun phrase. With `is_paired`, member i plays only with partner i."""

    pool: PolicyPool
    description: str
    is_paired: bool = False


def is_generalist(subject: Subject) -> bool:
    """Return whether the population's own files, or those of its run, say that it is an ego agent."""
    if has_frozen_partners(subject.population.provenance):
        return True
    return subject.settings is not None and "partners" in get_method_setting_names(subject.settings.method)


def build_generalist_content(subject: Subject, options: ReportOptions) -> EvaluationContent:
    """Evaluate with `options.partners`, or else the training partners, or else the pretrained populations."""
    if options.partners:
        partners: Partners | None = Partners(PolicyPool(options.partners), "partner")
    else:
        partners = _load_training_partners(subject) or _load_pretrained_partners(subject)
    if partners is None:
        return EvaluationContent(_diagnose_from_history(subject), [], "")
    budget = subject.plan_budget(options.episodes, len(partners.pool), partners.is_paired)
    population = subject.population[: budget.member_count]
    result = evaluate(
        population,
        partners.pool,
        paired=partners.is_paired,
        episodes=budget.episodes,
        seed=options.seed,
        epsilon=subject.epsilon,
        max_episode_steps=subject.max_episode_steps,
        progress=True,
    )
    verdict = _diagnose_generalist(result, partners, _describe_subject(subject, len(population), partners))
    if selection := budget.describe_selection():
        verdict.findings.insert(0, selection.replace("`", ""))
    population_names = [group.display_name for group in partners.pool.groups for _ in range(len(group))]
    figure = plot_partner_returns(
        np.mean(result["returns"], axis=0), np.array(result["partner_self_play_returns"]), population_names
    )
    sections = [
        Section("Overview", figures=[CaptionedFigure("partners", figure, "Partners", PARTNERS_CAPTION)]),
        Section("Partners", table=_create_partner_table(result)),
    ]
    if len(result["scores"]) > 1:
        rows = [[str(member), _format_return(score, result)] for member, score in enumerate(result["scores"])]
        sections.append(Section("Members", table=[["member", "return with the partners"], *rows]))
    if options.animations:
        sections.append(_build_episode_section(subject, partners, result, options))
    sample_size = f"{format_count(result['episodes'], 'episode')} for each partner and seat"
    return EvaluationContent(verdict, sections, sample_size)


def _load_training_partners(subject: Subject) -> Partners | None:
    """Return None unless all are local populations with their weights of training.

    Their names come from files that can be anybody's, so no module is imported and no URI is opened.
    """
    provenance = subject.population.provenance
    names = _merge_member_names(provenance.partner_names)
    is_paired = provenance.is_paired
    if subject.settings and subject.settings.partners:  # provenance omits absolute paths
        names = subject.settings.partners
        is_paired = subject.settings.partner_sampling == "own"
    if not names or not all("://" not in name and resolver.is_existing_reference(name) for name in names):
        return None
    with suppress(InputError):
        pool = PolicyPool(names)
        pool.validate_spaces(subject.population.policy.layout, "")
        if provenance.partner_fingerprints in ((), pool.compute_member_fingerprints()):
            return Partners(pool, "training partner", is_paired and len(pool) == len(subject.population))
    return None


def _merge_member_names(names: Sequence[str]) -> list[str]:
    """Return `RUN[0,1]` for consecutive `RUN[0]` and `RUN[1]`, so that they load as one population."""
    merged_names: list[str] = []
    for name in names:
        location, bracket, selection = name.rpartition("[")
        if bracket and merged_names and merged_names[-1].rpartition("[")[0] == location:
            merged_names[-1] = f"{merged_names[-1].removesuffix(']')},{selection}"
        else:
            merged_names.append(name)
    return merged_names


def _load_pretrained_partners(subject: Subject) -> Partners | None:
    """Return the pretrained populations of the same environment, other than generalists."""
    source = subject.population.source
    pools = [PolicyPool(name) for name in pretrained.list_names() if name.startswith(f"{source.name}/")]
    pool = PolicyPool([pool for pool in pools if _is_suitable_partner(pool, subject)])
    if not pool:
        return None
    training_fingerprints = set(subject.population.provenance.partner_fingerprints)
    is_held_out = training_fingerprints and training_fingerprints.isdisjoint(
        pool.compute_member_fingerprints()
    )
    return Partners(pool, "held-out pretrained partner" if is_held_out else "pretrained partner")


def _is_suitable_partner(pool: PolicyPool, subject: Subject) -> bool:
    population = pool.groups[0].population
    return (
        population is not None
        and population.source == subject.population.source
        and not has_frozen_partners(population.provenance)
    )


def _diagnose_from_history(subject: Subject) -> Diagnosis:
    findings = [
        "It was not evaluated: its training partners are not local populations, or have changed since. "
        "Self-play would say little about it."
    ]
    last_result = subject.history[-1] if subject.history else {}
    if last_result.get("partner_return") is None:
        return Diagnosis(
            "A generalist, trained as the ego agent of frozen partners.", findings, [NAME_PARTNERS_ADVICE]
        )
    returns = [last_result["partner_return"], last_result["worst_partner_return"]]
    mean, worst = (format_tick(value, max(map(abs, returns))) for value in returns)
    headline = f"A generalist, which in training earned {mean} with its partners, and {worst} with the worst."
    return Diagnosis(headline, findings, [NAME_PARTNERS_ADVICE])


def _describe_subject(subject: Subject, member_count: int, partners: Partners) -> str:
    if partners.is_paired:
        return f"{format_count(member_count, 'best response')}, with a mean return of"
    if not is_generalist(subject):
        return f"{format_count(member_count, 'member')}, with a mean return of"
    return "A generalist, which earns" if member_count == 1 else f"{member_count} generalists, which earn"


def _diagnose_generalist(result: Result, partners: Partners, subject_text: str) -> Diagnosis:
    scale = compute_return_scale(result)
    returns = np.mean(result["returns"], axis=0)
    is_single = len(result["scores"]) == 1
    mean_return = (
        _format_return(result["scores"][0], result) if is_single else format_tick(returns.mean(), scale)
    )
    headline = f"{subject_text} {mean_return} with {format_count(len(returns), partners.description)}."
    findings = [
        f"In self-play the partners earn {format_tick(np.mean(result['partner_self_play_returns']), scale)}, "
        f"and random play earns {format_tick(result['chance_return'], scale)}."
    ]
    if result["success"] is not None:
        findings.append(
            f"{np.mean(result['success']):.0%} of the episodes reach an outcome, against "
            f"{np.mean(result['partner_self_play_success']):.0%} in the partners' self-play."
        )
    competent_partners = [index for index in range(len(returns)) if index not in result["left_out"]]
    if len(competent_partners) > 1:
        worst = min(competent_partners, key=returns.__getitem__)
        findings.append(
            f"The lowest return with a competent partner was {format_tick(returns[worst], scale)}, with "
            f"{result['partners'][worst]}."
        )
    if result["left_out"]:
        findings.append(
            f"{len(result['left_out'])} of the partners did not show competence in self-play. They count in "
            "the means."
        )
    return Diagnosis(headline, findings, [HELD_OUT_ADVICE])


def _format_return(score: Result, result: Result) -> str:
    scale = compute_return_scale(result)
    value, low, high = (format_tick(score["return"][key], scale) for key in ("value", "low", "high"))
    return f"{value} (95% interval {low} to {high})"


def _create_partner_table(result: Result) -> list[list[str]]:
    scale = compute_return_scale(result)
    columns = {"partner": list(result["partners"])}
    for seat, seat_returns in enumerate(np.mean(result["seat_returns"], axis=0).T):
        columns[f"return, ego in seat {seat}"] = [format_tick(value, scale) for value in seat_returns]
    columns["self-play return"] = [format_tick(value, scale) for value in result["partner_self_play_returns"]]
    if result["success"] is not None:
        columns["success"] = [f"{share:.0%}" for share in np.mean(result["success"], axis=0)]
        columns["self-play success"] = [f"{share:.0%}" for share in result["partner_self_play_success"]]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _build_episode_section(
    subject: Subject, partners: Partners, result: Result, options: ReportOptions
) -> Section:
    partner_count = len(partners.pool)
    ranked_partners = np.argsort(np.mean(result["returns"], axis=0), kind="stable")
    ranks = np.linspace(0, partner_count - 1, min(options.animations, partner_count)).round().astype(int)
    matchup_groups = []
    for partner in ranked_partners[ranks].tolist():
        ego = partner_count + (partner if partners.is_paired else 0)
        matchups = []
        for seat, color in enumerate(("blue", "orange")):
            policy_indices = [partner] * result["seats"]
            policy_indices[seat] = ego
            title = f"In seat {seat}, with {result['partners'][partner]}"
            matchups.append(Matchup(title, policy_indices, f"the ego agent is {color}"))
        matchup_groups.append(matchups)
    ego_text = "member 0" if len(result["scores"]) > 1 else "the ego agent"
    return build_animation_section(
        PolicyPool([partners.pool, subject.population]),
        subject.population.source,
        matchup_groups,
        text=f"One sampled episode each of {ego_text}, with partners from the lowest return to the highest.",
        seed=options.seed,
        return_scale=compute_return_scale(result),
    )
