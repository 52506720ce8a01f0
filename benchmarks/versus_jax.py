"""Env steps trained on per second, beside compiled IPPO in JaxMARL's environments, on the CPU.

python -m venv DIR && DIR/bin/pip install jaxmarl
python benchmarks/versus_jax.py DIR/bin/python [ENV ...] [--seconds S]

The package has no training script, so jax_ippo.py is our own. Both sides have the preset's members, networks,
environment count, steps, epochs and minibatches, and neither is timed on compilation or warm-up. *Same work*
is `multi-sp`: independent members in self-play, as IPPO's seeds are. Its probes are sampled but not counted.
Ratios are to the faster of JAX's two configurations.

`pmr-circle` is compared with MPE's simple spread with 2 agents and 4 landmarks, and `overcooked` with
JaxMARL's smallest kitchen. Their networks read only as many observed values as our environments have, which
spares JAX most of its kitchen's 520. The environments' rules differ, and with them the cost of a step.
"""

import argparse
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from common import print_table
from timing import create_trainer, time_iterations

JAXMARL_ENVS = {
    "pmr-circle": ("MPE_simple_spread_v3", {"num_agents": 2, "num_landmarks": 4, "max_steps": 50}),
    "overcooked": ("overcooked", {"max_steps": 200}),
}
TIMEOUT_SECONDS = 120
SAME_WORK = {"method": "multi-sp"}
VARIANTS = {
    "ours, same work": SAME_WORK,
    "the same in float32": SAME_WORK | {"precision": "float32"},
    "all of `lipo`": {"restart_at": []},
}


class JaxTiming(NamedTuple):
    steps_per_second: float
    compile_seconds: float


def create_jax_job(env: str, seconds: float, platform: str = "cpu", **overrides: Any) -> dict[str, Any]:
    """Return the fields of `jax_ippo.Job`, but `cores`, that match the preset of `env` with `overrides`."""
    jaxmarl_name, options = JAXMARL_ENVS[env]
    with create_trainer(env=env, **SAME_WORK | overrides) as trainer:
        settings = trainer.settings
        return {
            "env_name": jaxmarl_name,
            "env_options": options,
            "min_seconds": seconds,
            "platform": platform,
            "observation_size": trainer.method.policy.layout.observation_size,
            "hidden_sizes": settings.hidden_sizes,
            "member_count": settings.population_size,
            "envs_per_member": trainer.method.plan.trained_envs_per_member,
            "fragment_length": settings.rollout_fragment_length,
            "epoch_count": settings.num_epochs,
            "minibatch_count": settings.num_minibatches,
        }


def measure_jax(python: str, job: dict[str, Any], core_groups: list[list[int]]) -> JaxTiming:
    """Run a process on each group of cores, with its share of the members. `pmap` can hang on few cores."""

    def run_process(cores: list[int]) -> JaxTiming:
        shard = job | {"cores": cores, "member_count": job["member_count"] // len(core_groups)}
        command = [python, Path(__file__).with_name("jax_ippo.py"), json.dumps(shard)]
        output = subprocess.check_output(command, timeout=TIMEOUT_SECONDS)
        return JaxTiming(**json.loads(output.splitlines()[-1]))

    with ThreadPoolExecutor(len(core_groups)) as pool:
        timings = list(pool.map(run_process, core_groups))
    return JaxTiming(
        sum(timing.steps_per_second for timing in timings), max(timing.compile_seconds for timing in timings)
    )


def measure_row(env: str, python: str, seconds: float) -> list[str]:
    job = create_jax_job(env, seconds)
    trainer_rates = []
    for settings in VARIANTS.values():
        with create_trainer(env=env, **settings) as trainer:
            trainer_rates.append(time_iterations(trainer, seconds).trained_steps_per_second)
    cores = sorted(os.sched_getaffinity(0))
    jax_timings = [
        measure_jax(python, job, [cores]),
        measure_jax(python, job, [[core] for core in cores[: job["member_count"]]]),
    ]
    best_jax_rate = max(timing.steps_per_second for timing in jax_timings)
    return [
        f"`{env}`",
        *(f"{timing.steps_per_second:,.0f} ({timing.compile_seconds:.0f} s)" for timing in jax_timings),
        *(f"{rate:,.0f} ({rate / best_jax_rate:.1f}×)" for rate in trainer_rates),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="of a virtual environment that has jaxmarl")
    parser.add_argument("envs", metavar="ENV", nargs="*", default=list(JAXMARL_ENVS))
    parser.add_argument("--seconds", type=float, default=1.5, help="for each rate")
    arguments = parser.parse_args()
    script = "from importlib.metadata import version as v; print('jaxmarl', v('jaxmarl'), 'on jax', v('jax'))"
    versions = subprocess.check_output([arguments.python, "-c", script], text=True).strip()
    print(f"{versions}. The target is 2× on the same work.\n")
    print_table(
        ["environment", "JAX, one process (compiling)", "JAX, one for each core (compiling)", *VARIANTS],
        (measure_row(env, arguments.python, arguments.seconds) for env in arguments.envs),
    )


if __name__ == "__main__":
    main()
