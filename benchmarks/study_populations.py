"""How the populations of tune_configs/field-benchmarks.yaml differ, which explains its generalists' scores.

python benchmarks/study_populations.py STUDY_DIRECTORY [--methods NAME ...] [--episodes N]

*Compatibility* is the mean cross-play return over the mean self-play return. *Coverage* is the return of the
best member for each held-out partner with hidden rewards, over that of their best responses. It is 1 if each
test partner's convention is in the population. Cells are means over the seeds whose weights are there.
"""

import argparse
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from common import print_table
from held_out import STUDY

from lipo_rllib import Population, evaluate


def measure_population(path: Path, game: str, episodes: int) -> list[float]:
    """Return the mean self-play return, the compatibility and the coverage."""
    population = Population.load(path)
    members = [population[:1], population[1:]]  # of two populations, `evaluate` skips the slow diagnostics
    returns = np.array(evaluate(members, population, episodes=episodes)["returns"])
    self_play_return = returns.diagonal().mean()
    cross_play_return = returns[~np.eye(len(returns), dtype=bool)].mean()
    test_set = STUDY["generalists"]["test_partners"][game]["hidden rewards"]
    result = evaluate(
        members, test_set["partners"], best_responses=test_set["best_responses"], episodes=episodes
    )
    coverage = np.max(result["returns"], axis=0).mean() / np.mean(result["best_response_returns"])
    return [self_play_return, cross_play_return / self_play_return if self_play_return else np.nan, coverage]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--methods", nargs="+", default=STUDY["methods"])
    parser.add_argument("--episodes", type=int, default=8)
    arguments = parser.parse_args()
    measurements = defaultdict(list)
    for method, game in product(arguments.methods, STUDY["games"]):
        for path in arguments.directory.glob(f"populations/{game},{method},*"):
            measurements[game, method].append(measure_population(path, game, arguments.episodes))
    if not measurements:
        parser.error(f"{arguments.directory} holds no weights in populations/. Run the study first")
    print_table(
        ["game", "method", "seeds", "self-play", "compatibility", "coverage"],
        (
            [*key, len(rows), *(f"{mean:.3g}" for mean in np.mean(rows, axis=0))]
            for key, rows in measurements.items()
        ),
    )


if __name__ == "__main__":
    main()
