import json
import runpy
import shutil

import pytest
import torch
from following import FOLLOWING_ENV, SMALL_GENERALIST_SETTINGS, save_partners
from handmade import make_env_source, make_fixed_population, make_random_population
from harness import ROOT, hash_files, read_results

from lipo_rllib import Population, Trainer

SMALL_ASSIGNMENTS = [f"{name}={value}" for name, value in SMALL_GENERALIST_SETTINGS.items()]


def test_a_run_resumes_on_a_remote_runner_and_refuses_other_partners(
    lipo, run_rejected_command, local_ray, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("WANDB_MODE", "offline")
    make_random_population(make_env_source(FOLLOWING_ENV, prize=5), memory_size=3).save("a")
    save_partners("lr=1", 0, (1, 2))
    words = ["generalist", "a", "lr=1", *SMALL_ASSIGNMENTS, "--env", FOLLOWING_ENV]
    first = lipo(*words, "iterations=2").out
    assert f"iterations=4 --env {FOLLOWING_ENV} --out runs/generalist" in first
    assert "lr=1[1]" in next(
        line for line in first.splitlines() if line.endswith("left out") and "lr" in line
    )
    assert (tmp_path / "runs/generalist/report.html").exists()

    words += ["--out", "runs/generalist"]
    lipo(*words, "iterations=4", "num_env_runners=1", "wandb_project=test")
    assert "W&B could not" not in caplog.text
    assert list(tmp_path.glob("runs/generalist/wandb/*/files/media/images/cross_play*"))
    settings = {
        "env": FOLLOWING_ENV,
        "env_config": {"prize": 5},
        "method": "generalist",
        "partners": ["a", "lr=1"],
    }
    with Trainer(settings | SMALL_GENERALIST_SETTINGS) as uninterrupted:
        *_, last = [uninterrupted.run_iteration() for _ in range(4)]
    # A recurrent policy's rounding depends on how many cores update it.
    torch.testing.assert_close(
        Population.load("runs/generalist").actors, uninterrupted.actors, rtol=0, atol=1e-6
    )
    assert read_results(tmp_path / "runs/generalist")[-1]["partner_return"] == last["partner_return"] > 0
    assert read_results(tmp_path / "runs/generalist")[-1]["num_remote_shards"] == 1

    # A run that this user trained is trusted to name its environment.
    evaluation = json.loads(lipo("evaluate", "following:Follower", "--with", "runs/generalist", "--json").out)
    assert evaluation["returns"][0][0] == pytest.approx(5 * evaluation["success"][0][0])

    shutil.rmtree("lr=1")
    save_partners("lr=1", 0, 3)
    checksums = hash_files(tmp_path / "runs")
    assert "the partners' weights or code changed" in run_rejected_command(*words, "iterations=5")
    # Without a fingerprint, as in a run of format 1, the checkpoint identifies the partners.
    (tmp_path / "runs/generalist/fingerprint.json").unlink()
    del checksums["generalist/fingerprint.json"]
    assert "partners have changed since this run began: lr=1." in run_rejected_command(*words, "iterations=5")
    assert hash_files(tmp_path / "runs") == checksums
    shutil.rmtree("a")
    assert "a is not a run or population directory" in run_rejected_command(*words, "iterations=5")


def test_best_responses_give_br_prox(lipo):
    make_fixed_population("cmg-toy", [0, 3]).save("a")
    make_fixed_population("cmg-toy", [3]).save("agent")
    small = ["hidden_sizes=[8]", "cross_play_games=32", "lr=0.05", "iterations=15"]
    assert "0 of 2" in lipo("generalist", "a", "partner_sampling=own", *small, "--out", "best").out
    words = ("evaluate", "agent", "--with", "a", "--best-responses", "best", "--episodes", "20")
    result = json.loads(lipo(*words, "--json").out)
    assert result["best_response_returns"] == [[1, 1], [3, 3]]
    assert "BR-Prox 0.50" in " ".join(lipo(*words).out.split())


def test_mistakes_are_refused_before_ray_starts(run_rejected_command):
    save_partners("own", 0, 1)
    make_fixed_population("cmg-toy", [0]).save("toy")
    for words, message in (
        (["own"], "not trusted to import code"),
        (["toy", "own"], "own cannot play here: environment 'cmg-toy': seat 0's observation space"),
        (["toy", "missing"], "missing is not a run or population directory"),
        (["toy@8"], "no snapshot of iteration 8"),
        (["toy", "following:Nobody"], "cannot import 'following:Nobody'"),
        (["following:ConstantPolicy"], "does not name its environment"),
        (["seed=1", "toy"], "name the partners before the settings"),
        (["toy", "method=lipo"], "sets method itself"),
        (["toy", "partner_sampling=own", "population_size=2"], "needs population_size=1, not 2"),
    ):
        assert message in run_rejected_command("generalist", *words)
    assert "needs partners" in run_rejected_command("train", "cmg-toy", "method=generalist")


def test_the_example_learns_with_stock_ppo(local_ray, tmp_path):
    make_fixed_population("cmg-toy", [0]).save(tmp_path / "a")
    main = runpy.run_path(str(ROOT / "examples/train_with_partners.py"))["main"]
    returns = main([str(tmp_path / "a"), "--iterations", "4", "--steps", "128"])
    assert returns[0] < 0.3 < 0.6 < returns[-1]  # one action of 6 pays 1
