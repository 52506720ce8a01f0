"""Env steps trained on per second, update included, beside stock RLlib multi-agent PPO.

python benchmarks/throughput.py [--seconds S]

Both sides train the same members in the same environment, with the same networks and epochs, at each of the
batch sizes at which stock PPO is fastest. "Same work" is self-play but for one pairing of cross-play.
"""

import argparse
from typing import Any

import stock
from common import print_table
from timing import create_trainer, time_iterations

from lipo_rllib.rllib.ray_session import manage_ray_runtime

ENV = "pmr-circle"
MEMBER_COUNT = 4
HIDDEN_SIZES = [64, 64]
EPOCH_COUNT = 2
EPISODE_LENGTH = 50
SAME_WORK = {"cross_play_share": 0, "lambda_mi": 0, "num_latents": 1}
VARIANTS: dict[str, dict[str, Any]] = {
    "ours, same work": SAME_WORK,
    "the same in float32": SAME_WORK | {"precision": "float32"},
    "with cross-play and MI": {"cross_play_share": 0.25},
}


def measure_trainer_rate(
    candidate: dict[str, int], seconds: float, cross_play_share: float, **settings: Any
) -> float:
    """Return the env steps trained on per second, at the batch and minibatch sizes of stock's `candidate`."""
    envs_per_member = candidate["batch_size"] // (MEMBER_COUNT * EPISODE_LENGTH)
    cross_play_env_count = max(2, int(envs_per_member * cross_play_share))
    with create_trainer(
        env=ENV,
        population_size=MEMBER_COUNT,
        hidden_sizes=HIDDEN_SIZES,
        num_epochs=EPOCH_COUNT,
        num_minibatches=candidate["minibatch_count"],
        self_play_games=envs_per_member - cross_play_env_count,
        cross_play_games=cross_play_env_count,
        probe_games=2,
        rollout_fragment_length=EPISODE_LENGTH,
        restart_at=[],
        **settings,
    ) as trainer:
        # Stock PPO is not timed on start-up either.
        return time_iterations(trainer, seconds, warmup_iterations=3).trained_steps_per_second


def format_row(name: str, stock_rate: float, *trainer_rates: float) -> list[str]:
    return [
        name,
        f"{stock_rate:,.0f}",
        *(f"{rate:,.0f} ({rate / stock_rate:.0f}×)" for rate in trainer_rates),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--seconds", type=float, default=8, help="for each rate of stock PPO. Ours take a quarter"
    )
    seconds = parser.parse_args().seconds
    candidates = stock.THROUGHPUT_CANDIDATES
    # Ours are first, since Ray's processes would compete for the cores.
    trainer_rates = [
        [measure_trainer_rate(candidate, seconds / 4, **variant) for variant in VARIANTS.values()]
        for candidate in candidates
    ]
    with manage_ray_runtime(stock.RUNNER_COUNT):
        stock_rates = [
            stock.measure_throughput(ENV, MEMBER_COUNT, HIDDEN_SIZES, EPOCH_COUNT, seconds, **candidate)
            for candidate in candidates
        ]
    rows = [
        format_row(f"{candidate['batch_size']:,} / {candidate['minibatch_count']}", stock_rate, *rates)
        for candidate, stock_rate, rates in zip(candidates, stock_rates, trainer_rates, strict=True)
    ]
    rows.append(format_row("best of each", max(stock_rates), *map(max, zip(*trainer_rates, strict=True))))
    print_table(["batch / minibatches", "stock PPO", *VARIANTS], rows)


if __name__ == "__main__":
    main()
