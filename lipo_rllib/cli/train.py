"""`lipo train`."""

import shlex
from argparse import ArgumentParser, Namespace

from lipo_envs import NAMES
from lipo_rllib.cli.report import write_closing_report
from lipo_rllib.cli.shared_arguments import add_training_arguments, format_resume_command, read_config
from lipo_rllib.config.settings import Settings, resolve_settings
from lipo_rllib.config.yaml_io import apply_overrides, parse_assignment
from lipo_rllib.experiments.run_experiment import RunExperiment
from lipo_rllib.storage.run_directory import RunDirectory
from lipo_rllib.utils.signal_handling import InterruptHandler


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help=f"a YAML file, or a preset: {', '.join(NAMES)}")
    add_training_arguments(parser)


def run(arguments: Namespace, interrupts: InterruptHandler) -> str:
    overrides = apply_overrides(read_config(arguments.config), map(parse_assignment, arguments.settings))
    settings = resolve_settings(overrides)
    return run_training_command(settings, arguments, interrupts, default_name=settings.env)


def run_training_command(
    settings: Settings, arguments: Namespace, interrupts: InterruptHandler, default_name: str
) -> str:
    """Train, and return the closing evaluation and the next steps. `default_name` replaces `--out`."""
    directory = RunDirectory.from_argument(arguments.out, default_name)
    experiment = RunExperiment(settings, directory)
    experiment.validate()
    directory.create_directory()
    location = directory.display_name
    interrupts.message = f"interrupted. To continue: {format_resume_command(arguments, location)}"
    experiment.run(interrupts)

    paragraphs, report_path = _summarize_run(experiment)
    next_steps = {"see them play": report_path} if report_path else {}
    partner_option = " --with OTHER" if experiment.method.plan.frozen_partner_count else ""
    next_steps["every metric"] = f"lipo evaluate {shlex.quote(location)}{partner_option} --json"
    next_steps["use a member"] = f"lipo_rllib.Population.load({location!r})[0].agent(seat=0)"
    limits = [f"iterations={2 * directory.read_population_iteration()}"]
    if settings.time_budget_s is not None:
        limits = [f"time_budget_s={2 * settings.time_budget_s:g}"]
    if experiment.method.supports_pacing:
        next_steps["train for longer"] = format_resume_command(arguments, location, *limits)
    paragraphs.append("\n".join(["Next:", *(f"  {label:16} {step}" for label, step in next_steps.items())]))
    return "\n\n".join(filter(None, paragraphs))


def _summarize_run(experiment: RunExperiment) -> tuple[list[str], str | None]:
    """Evaluate the run and write its report. Return the paragraphs to print and the report's path."""
    from lipo_rllib.methods.lipo.warm_start import describe_new_members
    from lipo_rllib.report.text_report import format_evaluation, format_partner_evaluation

    evaluation, budget = experiment.evaluate_population()
    plan = experiment.method.plan
    if plan.frozen_partner_count:
        paragraphs = [format_partner_evaluation(evaluation), budget.describe_selection()]
        return paragraphs, write_closing_report(experiment.directory)
    paragraphs = [format_evaluation(evaluation), budget.describe_selection()]
    if budget.member_count < budget.population_size:
        return paragraphs, write_closing_report(experiment.directory)
    if plan.pretrained_member_count:
        paragraphs.append(describe_new_members(evaluation, plan.pretrained_member_count))
    return paragraphs, write_closing_report(experiment.directory, evaluation)
