"""The arguments and calls that several commands share."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from lipo_envs import NAMES, InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_envs.source import EnvSource
from lipo_rllib.config.settings import Settings, resolve_settings
from lipo_rllib.config.yaml_io import read_settings
from lipo_rllib.evaluation.results import EvaluationResult
from lipo_rllib.populations.resolver import get_run_env_source

DEFAULT_EPISODES = 200


class IncompleteError(Exception):
    """The command failed in part, and still has `output` to print."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


def add_training_arguments(parser: ArgumentParser) -> None:
    """Add the arguments that follow the first one of a command that trains."""
    parser.epilog = f"Settings: {', '.join(Settings.model_fields)}."
    parser.add_argument(
        "settings", metavar="KEY=VALUE", nargs="*", default=[], help="settings, which override a file's"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="a directory or a storage URI (default: a new directory in runs/). Give it again to continue",
    )


def add_env_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--env", help="the environment: a built-in name, package.module:callable, or a YAML file"
    )


def choose_env(
    env_argument: Any, run_settings: Settings | None
) -> tuple[EnvSource | str | None, Settings | None]:
    """Return the environment that `--env` and a run's settings select, and the settings to evaluate with.

    Raises:
        InputError: There is no `--env`, and the run's environment is not trusted.
    """
    if env_argument is None:
        return get_run_env_source(None, run_settings), run_settings
    overrides = read_config(str(env_argument))
    settings = resolve_settings(overrides)
    if overrides == {"env": env_argument}:
        return get_run_env_source(settings.env, run_settings), run_settings
    return settings.create_env_source(), settings


def read_config(config: str) -> dict[str, Any]:
    """Return the settings that a preset's name, an environment's import path or a YAML file gives."""
    path = Path(config).expanduser()
    if config.lower() in NAMES or (":" in config and not path.exists()):
        return {"env": config}
    if not path.exists() and not path.suffix:
        raise InputError(format_unknown_name("preset or file", config, NAMES))
    return read_settings(path)


def format_resume_command(arguments: Namespace, output_directory: str, *assignments: str) -> str:
    """Return the command line that continues this one. `assignments` replace those of the same keys."""
    prefixes = tuple(assignment.partition("=")[0] + "=" for assignment in assignments)
    words = ["lipo", arguments.command, arguments.config]
    words += [word for word in arguments.settings if not word.startswith(prefixes)]
    words += assignments
    if vars(arguments).get("env"):
        words += ["--env", arguments.env]
    return shlex.join([*words, "--out", output_directory])


def run_evaluation(
    population: Any, other: Any, env: Any, settings: Settings | None, episodes: int, seed: int, **options: Any
) -> EvaluationResult:
    """Call `evaluate` with a progress bar, and with the `epsilon` and `max_episode_steps` of `settings`."""
    from lipo_rllib import evaluate

    if settings is not None:
        options |= {"epsilon": settings.epsilon, "max_episode_steps": settings.max_episode_steps}
    return evaluate(population, other, env=env, episodes=episodes, seed=seed, progress=True, **options)
