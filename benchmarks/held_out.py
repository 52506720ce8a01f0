"""Trains the held-out partners and the best responses of tune_configs/field-benchmarks.yaml.

python benchmarks/held_out.py DIR [GAME ...] [--parts held-out heuristic-responses]

It writes each population that DIR lacks, under its pretrained name. `held-out` is the BR-Div selection of
`hsp`'s candidates, and `held-out/responses` has the policy that was trained with each.
"""

import argparse
from pathlib import Path
from typing import Any

from common import ROOT

from lipo_rllib import Trainer
from lipo_rllib.config.yaml_io import read_settings

STUDY = read_settings(ROOT / "tune_configs" / "field-benchmarks.yaml")
SEED = 1000
HELD_OUT_SETTINGS = {
    "method": "hsp",
    "population_size": 8,
    "candidate_selection": "br-div",
    "self_play_games": 42,
    "cross_play_games": 12,
    "probe_games": 6,
}
RESPONSE_SETTINGS = {
    "method": "generalist",
    "partner_sampling": "own",
    "memory_size": 0,
    "cross_play_games": 32,
}


def train_part(game: str, part: str, directory: Path) -> None:
    entry = STUDY["games"][game]
    settings: dict[str, Any] = {"env": entry.get("env", game), "env_config": entry.get("env_config", {})}
    path = directory / settings["env"] / settings["env_config"].get("layout", "") / part
    if path.exists():
        return
    if part == "held-out":
        settings |= HELD_OUT_SETTINGS
    else:
        partners = STUDY["generalists"]["test_partners"][game]["heuristics"]["partners"]
        settings |= RESPONSE_SETTINGS | {"partners": partners, "population_size": len(partners)}
    with Trainer(settings | {"seed": SEED}) as trainer:
        while not trainer.is_finished:
            trainer.run_iteration()
        trainer.get_population().save(path)
        if responses := trainer.get_responses():
            responses.save(path / "responses")
        print(f"{path}: {trainer.env_step_count:,} env steps in {trainer.elapsed_seconds:.0f} s", flush=True)


def main() -> None:
    parts = ["held-out", "heuristic-responses"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("games", metavar="GAME", nargs="*", choices=list(STUDY["games"]))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    for game in arguments.games or STUDY["games"]:
        for part in arguments.parts:
            train_part(game, part, arguments.directory)


if __name__ == "__main__":
    main()
