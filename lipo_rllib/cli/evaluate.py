"""`lipo evaluate`."""

import json
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from lipo_envs import InputError
from lipo_rllib.cli.shared_arguments import DEFAULT_EPISODES, add_env_argument, choose_env, run_evaluation
from lipo_rllib.evaluation.results import EvaluationResult
from lipo_rllib.populations import resolver
from lipo_rllib.report.text_report import format_evaluation, format_partner_evaluation
from lipo_rllib.utils.signal_handling import InterruptHandler

if TYPE_CHECKING:
    from lipo_rllib.populations.policy_pool import PolicyPool


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run",
        metavar="RUN",
        help="a run or population directory or its URI, a selection such as 'RUN[0:4]', "
        "or a custom policy's package.module:name",
    )
    parser.add_argument(
        "--with",
        dest="others",
        metavar="OTHER",
        action="append",
        default=[],
        help="partners, named in the same way. Repeat it for more",
    )
    parser.add_argument(
        "--best-responses",
        metavar="RUN",
        action="append",
        default=[],
        help="a member for each partner, from `lipo generalist OTHER partner_sampling=own`. Adds BR-Prox",
    )
    add_env_argument(parser)
    parser.add_argument(
        "--episodes",
        metavar="N",
        type=int,
        default=DEFAULT_EPISODES,
        help="for each pair and seat order (default: %(default)s)",
    )
    parser.add_argument("--seed", metavar="S", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print every metric as JSON")


def run(arguments: Namespace, interrupts: InterruptHandler) -> str:
    if arguments.best_responses and not arguments.others:
        raise InputError("--best-responses needs the partners that they respond to. Add --with")
    run_settings = resolver.read_first_run_settings([arguments.run, *arguments.others])
    env, settings = choose_env(arguments.env, run_settings)

    from lipo_rllib.populations.policy_pool import PolicyPool

    agents = PolicyPool(arguments.run)
    partners = PolicyPool(arguments.others)
    best_responses = PolicyPool(arguments.best_responses)
    notes = _describe_unfinished_runs(PolicyPool([agents, partners, best_responses]))
    result = run_evaluation(
        agents, partners, env, settings, arguments.episodes, arguments.seed, best_responses=best_responses
    )
    if best_responses:
        notes += _describe_best_responses(result)
    if not arguments.json:
        return "\n\n".join([*_format_tables(result, arguments.others), *notes])
    for note in notes:
        print(note, file=sys.stderr)
    return json.dumps(result)


def _format_tables(result: EvaluationResult, partner_names: list[str]) -> list[str]:
    if not partner_names:
        return [format_evaluation(result)]
    if len(result["scores"]) == 1 or "groups" not in result:
        return [format_partner_evaluation(result)]
    return [format_evaluation(result, ", ".join(partner_names)), format_partner_evaluation(result)]


def _describe_unfinished_runs(pool: PolicyPool) -> list[str]:
    references = dict.fromkeys(group.reference for group in pool.groups if group.reference is not None)
    return [
        f"{run.display_name} is unfinished: its members have had {run.iteration:,} of "
        f"{run.planned_iterations:,} iterations."
        for run in dict.fromkeys(run for name in references for run in resolver.find_unfinished_runs(name))
    ]


def _describe_best_responses(result: EvaluationResult) -> list[str]:
    notes = []
    if weak_indices := result["weak_best_responses"]:
        names = ", ".join(result["partners"][index] for index in weak_indices)
        notes.append(
            f"These partners do better in self-play than with their best responses: {names}. "
            "BR-Prox compares with their self-play instead."
        )
    if "br_prox" not in result["scores"][0]:
        notes.append("BR-Prox is undefined, because no best response has a return above the baseline.")
    return notes
