"""How far apart a member's latents keep its paths in a rendezvous environment.

python benchmarks/latents.py RUN [RUN ...]
"""

import argparse
from itertools import combinations

import numpy as np

from lipo_rllib import Population
from lipo_rllib.figures.path_plots import collect_trajectories

EPISODE_COUNT = 1000


def compute_separation(paths: np.ndarray, latents: np.ndarray) -> float:
    """Return the largest distance between two latents' mean paths at one time, averaged over their pairs.

    `paths` is `[episode, time, axis]`, and `latents` is `[episode]`.
    """
    mean_paths = [paths[latents == latent].mean(axis=0) for latent in np.unique(latents)]
    distances = [
        np.linalg.norm(first - second, axis=1).max() for first, second in combinations(mean_paths, 2)
    ]
    return float(np.mean(distances))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    for run in parser.parse_args().runs:
        population = Population.load(run)
        trajectories = collect_trajectories(population, len(population), EPISODE_COUNT)
        separations = list(
            map(compute_separation, trajectories.paths[:, :, 0], trajectories.latents[:, :, 0])
        )
        print(f"{run}: separation {np.mean(separations):.2f}, by member {np.round(separations, 2).tolist()}")


if __name__ == "__main__":
    main()
