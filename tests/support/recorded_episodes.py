"""Small recordings for `lipo clone`: episodes of scripted participants, and files of human games."""

import gzip
import json
from pathlib import Path

from handmade import make_fixed_population

from lipo_envs.source import EnvSource
from lipo_rllib.play.episodes import EpisodeWriter
from lipo_rllib.play.human_episode import HumanEpisode
from lipo_rllib.play.partner_selection import Partner

HUMAN_GAMES_PATH = Path(__file__).parents[1] / "data/overcooked-ai-human-games.json.gz"
#: Both cooks' (x, y) at the start.
START_CELLS = {"cramped_room": [(1, 2), (3, 1)], "coordination_ring": [(2, 1), (1, 2)]}


def record_episode(choose_action, env="pmr-line", seat=0, seed=0, step_count=50, wrappers=(), **fields):
    """Return the record of a participant who plays `choose_action(observation)`. The partner plays 0."""
    population = make_fixed_population(env, [0], **fields.pop("env_config", {}))
    population.source = EnvSource(env, population.source.options, list(wrappers))
    episode = HumanEpisode(Partner("run", "run", population, 0), seat, seed)
    while len(episode.rewards) < step_count and not episode.is_finished:
        episode.take_step(choose_action(episode._observations[f"player_{seat}"]))
    return episode.create_record(participant="P1", episode=seed + 1, hidden=False, clock=0) | fields


def write_episodes(directory, records):
    """Write `records` as `lipo play --save` does, and return the file's path."""
    writer = EpisodeWriter(Path(directory))
    for record in records:
        writer.append_record(record)
    return writer.path


def make_game(actions, layout="cramped_room", split="train", **fields):
    start = {"cooks": [[x, y, 0, None] for x, y in START_CELLS[layout]], "items": []}
    return {"layout": layout, "split": split, "start": start, "actions": actions, "score": 0} | fields


def write_games(path, games, **fields):
    document = {"source": "By A.", "license": "MIT", "dynamics": "2019", "rules": "overcooked-ai"}
    content = json.dumps(document | {"games": games} | fields).encode()
    Path(path).write_bytes(gzip.compress(content) if str(path).lower().endswith(".gz") else content)
    return Path(path)
