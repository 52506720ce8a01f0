"""`lipo generalist`."""

import re
from argparse import ArgumentParser, Namespace
from typing import Any

from lipo_envs import InputError
from lipo_rllib.cli.shared_arguments import add_env_argument, add_training_arguments, choose_env
from lipo_rllib.cli.train import run_training_command
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.config.yaml_io import apply_overrides, parse_assignment
from lipo_rllib.populations import resolver
from lipo_rllib.utils.signal_handling import InterruptHandler

ASSIGNMENT_PATTERN = re.compile(r"[\w.]+=")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "config",
        metavar="RUN [RUN ...]",
        help="the partners: a run or population directory or its URI, a snapshot as RUN@ITERATION, "
        "every snapshot as RUN@all, or a custom policy's package.module:Class",
    )
    add_training_arguments(parser)
    add_env_argument(parser)


def run(arguments: Namespace, interrupts: InterruptHandler) -> str:
    words = [arguments.config, *arguments.settings]
    partner_names = [
        word for word in words if not ASSIGNMENT_PATTERN.match(word) or resolver.is_existing_reference(word)
    ]
    if arguments.config not in partner_names:
        raise InputError(f"name the partners before the settings: lipo generalist RUN {arguments.config}")
    assignments = [parse_assignment(word) for word in words if word not in partner_names]
    overrides = apply_overrides({}, assignments)
    if reserved_names := {"method", "partners"} & overrides.keys():
        raise InputError(
            f"lipo generalist sets {min(reserved_names)} itself. Name the partners as its arguments"
        )
    env, partner_settings = choose_env(
        arguments.env or overrides.get("env"), resolver.read_first_run_settings(partner_names)
    )

    from lipo_rllib.populations.policy_pool import PolicyPool

    partners = PolicyPool(partner_names)
    source = partners.resolve_env_source(env)
    defaults: dict[str, Any] = {"env": source.name, "env_config": source.options, "wrappers": source.wrappers}
    defaults |= {"method": "generalist", "partners": partner_names}
    if partner_settings:
        defaults["max_episode_steps"] = partner_settings.max_episode_steps
    if str(overrides.get("partner_sampling")).lower() == "own":
        defaults["population_size"] = len(partners)
    settings = resolve_settings(apply_overrides(defaults, assignments))
    return run_training_command(settings, arguments, interrupts, default_name="generalist")
