"""Time each command and call, beside its target on 2 cores. drivers.py has Tune and Ray jobs.

python benchmarks/interfaces.py [KEY=VALUE ...]

Commands are timed in a new process, with Numba's cache warm. A repeated measurement gives its median.
Settings go to `lipo train`, which then has no target.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
from common import LIPO, print_table

import lipo_envs
from lipo_rllib import PartnerEnv, PartnerVectorEnv, Population
from lipo_rllib.models.policy import Policy
from lipo_rllib.storage.run_directory import RunDirectory

TRAINING_ENV = "pmr-circle"
POPULATION = "overcooked/lipo"
MEMORY_SIZE = 64
VECTOR_ENV_COUNT = 256
UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "µs": 1e6}


def format_row(name: str, seconds: float, unit: str, target: float | None = None) -> list[str]:
    value = seconds * UNITS_PER_SECOND[unit]
    duration = f"{value:.{2 if value < 10 else 0}f} {unit}"
    if target is None:
        return [name, duration, "", ""]
    return [name, duration, f"{target} {unit}", "met" if value <= target else "**missed**"]


def time_call(function: Callable[[], object], repeat_count: int, call_count: int = 1) -> float:
    return median(repeat(function, repeat=repeat_count, number=call_count)) / call_count


def time_command(*command: str | Path, repeat_count: int = 1, expected_status: int = 0) -> float:
    def run_command() -> None:
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode != expected_status:
            raise SystemExit(f"{command} ended with status {process.returncode}:\n{process.stderr}")

    return time_call(run_command, repeat_count)


def warm_up_env(name: str) -> np.ndarray:
    """Step the environment, which fills Numba's cache, and return its first observation."""
    env = lipo_envs.make(name)
    observations, _ = env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 0))
    return observations["player_0"]


def measure_population_calls() -> Iterator[list[str]]:
    population = Population.load(POPULATION)
    observation = warm_up_env("overcooked")
    feed_forward = population.policy
    policy = Policy(feed_forward.layout, feed_forward.hidden_sizes, feed_forward.num_latents, MEMORY_SIZE)
    actors = policy.actor.initialize_weights(np.random.default_rng(0))[None]
    recurrent = Population(policy, actors, population.source, 0)
    for name, member in (("feed-forward", population[0]), (f"a GRU of {MEMORY_SIZE} units", recurrent[0])):
        act = partial(member.agent(seat=0, seed=0).act, observation)
        yield format_row(f"`agent.act`, {name}", time_call(act, 9, call_count=320), "µs", 100)
    seconds = time_call(lambda: Population.load(POPULATION), 9)
    yield format_row(f"`Population.load`, {len(population)} members", seconds, "ms")
    script = f"from lipo_rllib import Population; Population.load({POPULATION!r})"
    yield format_row(
        "the same in a new process, with imports", time_command(sys.executable, "-c", script), "s"
    )


def measure_partner_envs() -> Iterator[list[str]]:
    """Time one environment's step, with random actions and the resets between episodes."""
    rng = np.random.default_rng(0)
    env = PartnerEnv(POPULATION)
    env.reset(seed=0)
    envs = PartnerVectorEnv(POPULATION, num_envs=VECTOR_ENV_COUNT, autoreset_mode="SameStep")
    envs.reset(seed=0)

    def step_env() -> None:
        _, _, terminated, truncated, _ = env.step(rng.integers(6))
        if terminated or truncated:
            env.reset()

    single_seconds = time_call(step_env, 5, call_count=400)
    yield format_row("`PartnerEnv.step`", single_seconds, "µs")
    seconds = time_call(lambda: envs.step(rng.integers(6, size=VECTOR_ENV_COUNT)), 5, call_count=400)
    name = f"`PartnerVectorEnv.step`, for each of {VECTOR_ENV_COUNT} environments"
    yield format_row(name, seconds / VECTOR_ENV_COUNT, "µs", round(1e6 * single_seconds / 30, 1))


def measure_commands(temporary_directory: Path) -> Iterator[list[str]]:
    yield format_row("`lipo --help`", time_command(*LIPO, "--help", repeat_count=3), "s", 1)
    seconds = time_command(*LIPO, "train", TRAINING_ENV, "gamma=2", repeat_count=3, expected_status=2)
    yield format_row("a refused setting", seconds, "s", 1)
    yield format_row(f"`lipo evaluate {POPULATION}`", time_command(*LIPO, "evaluate", POPULATION), "s", 5)
    path = temporary_directory / "population"
    Population.load(POPULATION).save(path)
    yield format_row("`lipo report` of that population", time_command(*LIPO, "report", path), "s")


def measure_training(run: RunDirectory, settings: list[str]) -> Iterator[list[str]]:
    warm_up_env(TRAINING_ENV)
    time_training = partial(time_command, *LIPO, "train", "--out", run.path)
    name = " ".join(["lipo train", TRAINING_ENV, *settings])
    yield format_row(f"`{name}`", time_training(TRAINING_ENV, *settings), "s", None if settings else 30)
    last_result = run.read_results()[-1]
    yield format_row("of which, its iterations", last_result["time_total_s"], "s")
    start_time = time.time()
    seconds = time_training(run.path / "config.yaml", f"iterations={last_result['training_iteration'] + 1}")
    yield format_row("resuming it for one more iteration", seconds, "s")
    logged_time = (run.path / "result.json").stat().st_mtime
    yield format_row("of which, until that is logged", logged_time - start_time, "s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings", metavar="KEY=VALUE", nargs="*")
    settings = parser.parse_args().settings
    with TemporaryDirectory() as directory:
        rows = chain(
            measure_population_calls(),
            measure_partner_envs(),
            measure_commands(Path(directory)),
            measure_training(RunDirectory(Path(directory, "run")), settings),
        )
        print_table(["interface", "time", "target", ""], rows)


if __name__ == "__main__":
    main()
