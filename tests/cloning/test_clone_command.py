"""`lipo clone`, from the recordings to a population that other commands use."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import hash_files
from recorded_episodes import HUMAN_GAMES_PATH, make_game, record_episode, write_episodes, write_games

from lipo_rllib import Population, Trainer
from lipo_rllib.config.yaml_io import read_settings
from lipo_rllib.play.partner_selection import select_partners

QUICK = ["iterations=1", "hidden_sizes=[16]"]
LEFT, RIGHT = 1, 2


def choose_by_sign(observation):
    """Push against the velocity along x, which is the first observed value."""
    return LEFT if observation[0] > 0 else RIGHT


def record_study(choose_action=choose_by_sign, **fields):
    return [record_episode(choose_action, seat=seed % 2, seed=seed, **fields) for seed in range(4)]


def test_a_clone_imitates_the_selected_participant_and_neither_another_nor_the_partner(lipo):
    write_episodes("study", record_study(participant="007") + record_study(lambda _: 4, participant="P2"))
    observations = []
    record_episode(
        lambda observation: observations.append(observation) or choose_by_sign(observation), seed=9
    )
    agreements = []
    for participant in ("007", "p2"):
        output = lipo(
            "clone", "study", f"participant={participant}", "iterations=3", "--out", participant
        ).out
        assert "Cloned 200 actions of 4 episodes in 3 iterations" in output and "other seat" not in output
        agent = Population.load(participant)[0].agent(deterministic=True)
        agreements.append(np.mean([agent.act(x) == choose_by_sign(x) for x in observations]))
    assert agreements[0] > 0.9 and agreements[1] == 0
    assert "007" not in Path("007/clone.yaml").read_text()


def test_a_seed_determines_the_files_and_each_clone_gets_a_new_directory(lipo):
    write_episodes("study", record_study(step_count=5))
    for seed in (0, 0, 1):
        lipo("clone", "study", *QUICK, f"seed={seed}")
    first, second, third = (Population.load(f"runs/{name}") for name in ("clone", "clone-2", "clone-3"))
    assert torch.equal(first.actors, second.actors) and not torch.equal(first.actors, third.actors)
    assert len(first + third) == 2


def test_the_episodes_of_the_released_version_are_cloned_to_a_store(lipo, released_outputs, tmp_path):
    [path] = released_outputs.rglob("episodes-*.jsonl")
    step_count = sum(json.loads(line)["steps"] for line in path.read_text().splitlines())
    output = lipo("clone", path, *QUICK, "--out", (tmp_path / "clone").as_uri()).out
    assert f"Cloned {step_count} actions" in output and "All are of seat 1" in output
    assert Population.load("clone").source.name == "pmr-circle"


def test_a_clone_of_games_keeps_their_credit_and_is_an_ordinary_partner(lipo):
    write_games("a=b.json.gz", [make_game([[0, 3], [2, 4], [5, 1]], "coordination_ring")])
    lipo("clone", "a=b.json.gz", "--out", "clone", *QUICK)
    assert Path("clone/NOTICE.txt").read_text().endswith("By A.\n\nMIT\n")
    assert read_settings(Path("clone/clone.yaml"))["hidden_sizes"] == [16]
    population = Population.load("clone")
    assert (population.source.options, population.provenance.method) == (
        {"layout": "coordination_ring"},
        "clone",
    )
    assert len(select_partners({"clone": population})) == 1

    settings = {"env": "overcooked-ai", "env_config": {"layout": "coordination_ring", "horizon": 4}}
    settings |= {"method": "generalist", "partners": ["clone"], "hidden_sizes": [4], "memory_size": 0}
    settings |= {"iterations": 1, "lr": 0.01, "entropy_coeff": 0.01, "num_epochs": 1, "num_minibatches": 1}
    with Trainer(settings | {"cross_play_games": 2, "rollout_fragment_length": 4}) as trainer:
        trainer.run_iteration()
        assert trainer.get_population().provenance.partner_fingerprints == (
            population[0].compute_fingerprint(),
        )


def test_a_directory_that_holds_anything_is_left_as_it_is(lipo, run_rejected_command):
    write_episodes("study", record_study(step_count=2))
    lipo("clone", "study", *QUICK, "--out", "clone")
    for directory in ("clone", "study"):
        hashes = hash_files(Path(directory))
        assert "replaces nothing" in run_rejected_command("clone", "study", "seed=1", "--out", directory)
        assert hash_files(Path(directory)) == hashes


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "differ in env_config.layout: coordination_ring, cramped_room. Select one with env_config."),
        (["env_config.layout=cramped_room"], "differ in split: test, train. Select one with split=VALUE, or"),
        (["env_config.layout=forced_coordination"], "no episode has env_config.layout=forced_coordination"),
        (["env_config.layout=simple"], "is named 'cramped_room'"),
        (["env_config.colour=red"], "unknown option 'colour'"),
        (["layout=cramped_room"], "env_config.NAME=VALUE"),
        (["split=dev"], "no episode has split=dev. Recorded: test, train"),
        (["participant=P1"], "no episode has participant=P1. Recorded: none"),
        (["env=foraging"], "no episode has env=foraging. Recorded: overcooked-ai"),
        (["wait_weight=0"], "wait_weight=0 is not valid"),
        (["missing.jsonl"], "cannot use missing.jsonl"),
        (["."], ". holds no episode"),
    ],
)
def test_an_ambiguous_or_invalid_selection_is_rejected(words, message, run_rejected_command):
    actions = [[4, 4]] * 2
    write_games(
        "games.json",
        [make_game(actions), make_game(actions, split="test"), make_game(actions, "coordination_ring")],
    )
    assert message in run_rejected_command("clone", "games.json", *words)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"score": 3.0}, "and it has score=3"),
        ({"actions": [[0, 0], [9, 0]]}, "actions[1][0]=9 is not from 0 to 4"),
        ({"actions": [[0, 0]] * 51}, "it ends after 50 steps, and has 51 recorded actions"),
        ({"actions": [[0]]}, "actions.0=[0] is not valid"),
        ({"env_version": "pmr-line-v9"}, "it was played in pmr-line-v9"),
        ({"env": "os:getcwd"}, "env='os:getcwd' is not one of"),
        ({"env_config": {"colour": 1}}, "unknown option 'colour'"),
        ({"wrappers": ["flatten_v0"]}, "have different wrappers"),
    ],
)
def test_an_episode_that_does_not_replay_is_rejected_by_its_number(changes, message, run_rejected_command):
    first, second, *_ = record_study(step_count=2)
    write_episodes("study", [first, second | changes])
    error = run_rejected_command("clone", "study")
    assert "study, episode 2 of 'P1'" in error and message in error


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("games.json.gz", HUMAN_GAMES_PATH.read_bytes()[:999], "is not a complete gzip file"),
        ("episodes.json", b"{}\n{}\n", "must end in .jsonl"),
        ("games.json", b'{"games": []}', "is not a file of human games: dynamics is missing"),
        ("episodes.jsonl", b"", "holds no episode"),
    ],
    ids=["truncated", "misnamed", "incomplete", "empty"],
)
def test_a_malformed_file_is_rejected(name, content, message, run_rejected_command):
    Path(name).write_bytes(content)
    assert message in run_rejected_command("clone", name)


def test_no_file_one_step_and_two_environments_are_rejected(run_rejected_command):
    assert "name the recorded episodes" in run_rejected_command("clone", "seed=1")
    write_episodes(
        "study", [record_episode(lambda _: 0, env, step_count=1) for env in ("pmr-line", "foraging")]
    )
    assert "differ in env: foraging, pmr-line" in run_rejected_command("clone", "study")
    assert "at least 2 recorded steps" in run_rejected_command("clone", "study", "env=Foraging")
