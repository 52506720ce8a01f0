"""Reading, selecting and replaying recorded episodes."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from recorded_episodes import HUMAN_GAMES_PATH, make_game, record_episode, write_episodes, write_games

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib.cloning.dataset import build_dataset, sample_validation_mask
from lipo_rllib.cloning.recordings import read_recordings
from lipo_rllib.cloning.selection import select_episodes
from lipo_rllib.cloning.settings import CloneSettings

NORTH, EAST, WEST, STAY = 0, 2, 3, 4


def load_episodes(*paths, **overrides):
    return select_episodes(read_recordings(paths), CloneSettings(**overrides))


def test_a_row_is_the_participants_observation_before_its_action_also_with_random_wrappers(tmp_path):
    observations = []

    def choose_action(observation):
        observations.append(observation.copy())
        return len(observations) % 5

    wrappers = [{"sticky_actions_v0": {"repeat_action_probability": 0.5}}]
    records = [
        record_episode(choose_action, seat=seat, seed=seat, step_count=4, wrappers=wrappers)
        for seat in (1, 0)
    ]
    dataset = build_dataset(load_episodes(write_episodes(tmp_path, records)))
    assert_array_equal(dataset.observations, observations)
    assert dataset.actions.tolist() == [1, 2, 3, 4, 0, 1, 2, 3]
    assert dataset.seats.tolist() == [1, 1, 1, 1, 0, 0, 0, 0]
    assert dataset.episode_indices.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    assert dataset.source == EnvSource("pmr-line", {}, wrappers)


def test_a_game_gives_rows_for_both_seats_from_its_own_start(tmp_path):
    start = {"cooks": [[2, 2, 0, None], [3, 1, 0, None]], "items": []}
    path = write_games(tmp_path / "games.json", [make_game([[WEST, WEST], [NORTH, STAY]], start=start)])
    dataset = build_dataset(load_episodes(path, env_config={"observation_encoding": "Features"}))
    own_positions = dataset.observations[:, -2:]
    assert own_positions.tolist() == [[2, 2], [3, 1], [1, 2], [2, 1]]
    assert (dataset.actions.tolist(), dataset.seats.tolist()) == ([WEST, WEST, NORTH, STAY], [0, 1, 0, 1])
    assert dataset.source.options == {"layout": "cramped_room", "observation_encoding": "features"}


def test_the_published_games_are_selected_by_layout_and_split():
    episodes = read_recordings([HUMAN_GAMES_PATH])
    for split, expected_count in (("train", 8), ("TEST", 7), ("all", 15)):
        overrides = CloneSettings(env_config={"layout": "Counter_Circuit_O_1order"}, split=split)
        selected = select_episodes(episodes, overrides)
        assert len(selected) == expected_count
        assert selected[0].source == EnvSource("overcooked-ai", {"layout": "counter_circuit_o_1order"})


def test_dynamics_that_are_not_the_layouts_default_stay_in_the_env_config(tmp_path):
    path = write_games(tmp_path / "games.json", [make_game([[STAY, STAY]])], dynamics="current")
    assert load_episodes(path)[0].source.options["dynamics"] == "current"


def test_games_and_played_episodes_of_one_kitchen_combine_and_count_once(tmp_path):
    games = [make_game([[EAST, STAY]] * 2), make_game([[STAY, STAY]], split="test")]
    games_path = write_games(tmp_path / "games.json.gz", games)
    played_path = write_episodes(tmp_path, [record_episode(lambda _: WEST, "overcooked-ai", step_count=3)])
    episodes = load_episodes(games_path, played_path, tmp_path, games_path, split="train")
    assert build_dataset(episodes).actions.tolist() == [EAST, STAY, EAST, STAY, WEST, WEST, WEST]


def test_a_bom_crlf_and_upper_case_give_the_same_games(tmp_path):
    path = write_games(tmp_path / "games.json", [make_game([[EAST, WEST]] * 2)])
    text = json.dumps(json.loads(path.read_text()), indent=1).replace("\n", "\r\n")
    variant_path = tmp_path / "VARIANT.JSON"
    variant_path.write_text(
        text.replace("cramped_room", "Cramped_Room").replace("train", "Train"), "utf-8-sig"
    )
    assert len(read_recordings([path, variant_path])) == 1


def test_a_file_over_the_limit_is_rejected_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr("lipo_rllib.cloning.recordings.MAX_FILE_BYTES", 500)
    games_path = write_games(tmp_path / "games.json.gz", [make_game([[STAY, STAY]] * 100)])
    assert games_path.stat().st_size < 500
    write_episodes(tmp_path, [record_episode(lambda _: 0)])
    for path in (games_path, tmp_path):
        with pytest.raises(InputError, match="more than 500 bytes"):
            read_recordings([path])


def test_more_rows_than_memory_allows_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("lipo_rllib.cloning.dataset.get_available_memory", lambda: 1000)
    episodes = load_episodes(write_games(tmp_path / "games.json", [make_game([[STAY, STAY]] * 2)]))
    with pytest.raises(InputError, match="4 recorded actions need 33,280 bytes"):  # 4 × (5 × 4 × 26) × 16
        build_dataset(episodes)


def test_a_single_episode_holds_back_its_last_rows():
    is_held_back = sample_validation_mask(np.zeros(10, int), 0.2, np.random.default_rng(0))
    assert np.flatnonzero(is_held_back).tolist() == [8, 9]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=2, max_size=12), st.floats(0.01, 0.99), st.integers(0, 99))
def test_whole_episodes_are_held_back_and_never_all_or_none(row_counts, fraction, seed):
    episode_indices = np.repeat(np.arange(len(row_counts)), row_counts)
    is_held_back = sample_validation_mask(episode_indices, fraction, np.random.default_rng(seed))
    held_back, trained = set(episode_indices[is_held_back]), set(episode_indices[~is_held_back])
    assert held_back and trained and held_back.isdisjoint(trained)
    assert abs(len(held_back) - fraction * len(row_counts)) <= 1
