"""`lipo train` and `lipo evaluate` as a user meets them: refusals, output, and modules of their own."""

import io
import json
import subprocess
import sys
from unittest import mock

import pytest
from handmade import make_fixed_population
from harness import (
    SMALL_RUN_ARGUMENTS,
    CommandProcess,
    hash_files,
    read_iterations,
    read_results,
    read_saved_iteration,
)

from lipo_rllib.cli.main import main
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.experiments.run_experiment import RunExperiment
from lipo_rllib.storage.run_directory import RunDirectory
from lipo_rllib.training import method_factory
from lipo_rllib.utils.progress_bar import create_progress_bar

NOISY_ENV = """
from pathlib import Path
from pettingzoo import ParallelEnv
from gymnasium import spaces

class Noisy(ParallelEnv):
    metadata, possible_agents = {}, ["a", "b"]

    def __init__(self, prize=1.0):
        print("an env is made")
        self.prize = prize

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return {"a": 0, "b": 0}, {"a": {}, "b": {}}

    def step(self, actions):
        self.agents = []
        return tuple(dict.fromkeys("ab", x) for x in (0, self.prize, True, False, {}))

class First:
    def __init__(self, seat, seed):
        print("an agent is made")

    def reset(self):
        pass

    def act(self, observation, reward=0.0, info=None):
        return 0
"""
CLOSED_PIPE_PROGRAM = """
import os
from lipo_rllib.cli.main import main

reader, writer = os.pipe()
os.close(reader)
os.dup2(writer, 1)
os.dup2(writer, 2)
raise SystemExit(main())
"""


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("cmg-toy lamda_xp=1", "unknown setting 'lamda_xp'. Did you mean 'lambda_xp'?"),
        ("cmg-toy population_size=0", "population_size=0 is not valid"),
        ("cmg-toy population_size=1000000000", "population_size=1000000000 is not valid"),
        ("cmg-toy population_size=1024 self_play_games=100000", "environments at once"),
        ("cmg-toy lr=.nan", "lr=nan is not valid"),
        ("cmg-toy lambda_xp=.inf", "lambda_xp=inf is not valid"),
        ("cmg-toy device=cuda", "device=cuda is not possible"),
        ("cmg-toy seed", "'seed' should be KEY=VALUE"),
        ("cmg-toy hidden_sizes=[1,", "the value of hidden_sizes"),
        ("pmr-circel", "Did you mean 'pmr-circle'?"),
        ("cmg-toy env=chess", "unknown environment 'chess'"),
        ("cmg-toy env_config.colour=red", "unknown option 'colour'"),
        ("nowhere:game", "cannot import 'nowhere'"),
        ("games:broken env_config.fault=raises", "the game fell over"),
        ("missing.yaml", "cannot use missing.yaml: No such file"),
        ("cmg-toy --out=", "the directory's name is empty"),
        ("cmg-toy --out /dev/null/run", "cannot use /dev/null/run: Not a directory"),
        ("cmg-toy --out nosuch://me:secret@bucket/run", "cannot use nosuch://bucket/run"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(
    run_rejected_command, tmp_path, monkeypatch, words, cause
):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    message = run_rejected_command("train", *words.split())
    assert cause in message
    assert "\n" not in message and "secret" not in message
    assert list(tmp_path.iterdir()) == []


def test_a_directory_of_the_users_is_unchanged(run_rejected_command, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.yaml").write_text("env: cmg-s")
    checksums = hash_files(tmp_path)
    assert "mine is not empty and holds no run" in run_rejected_command("train", "cmg-toy", "--out", "mine")
    assert "Not a directory" in run_rejected_command("train", "cmg-toy", "--out", "mine/config.yaml")
    assert "not a run or population directory" in run_rejected_command("evaluate", "mine")
    assert hash_files(tmp_path) == checksums


def test_an_unknown_flag_is_a_usage_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "cmg-toy", "--iterations", "3"])
    assert "unrecognized arguments: --iterations" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "sweep", "study"])
def test_a_repeated_key_is_refused_at_any_depth(run_rejected_command, tmp_path, command):
    text = "env: cmg-toy\nenv_config:\n  size: 1\n  size: 2\n"
    (tmp_path / "my.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert 'my.yaml, line 4 is not valid YAML: found duplicate key "size"' in run_rejected_command(
        command, "my.yaml"
    )


@pytest.mark.parametrize(("words", "status"), [(["--help"], 0), (["train", "cmg-toy", "lr=-1"], 2)])
def test_a_closed_pipe_leaves_the_status_as_it_is(tmp_path, words, status):
    with CommandProcess(tmp_path, *words, program=("-c", CLOSED_PIPE_PROGRAM)) as command:
        assert command.wait() == status


def test_a_run_outlives_the_reader_of_its_output(tmp_path):
    words = ("train", "cmg-toy", *SMALL_RUN_ARGUMENTS, "iterations=3", "--out", "run")
    with CommandProcess(tmp_path, *words, program=("-c", CLOSED_PIPE_PROGRAM)) as command:
        assert command.wait() == 0
    assert read_saved_iteration(tmp_path / "run") == 3
    assert (tmp_path / "run/report.html").exists()


def test_output_to_a_full_disk_is_a_failure(lipo, monkeypatch):
    monkeypatch.setattr("lipo_rllib.cli.evaluate.run", lambda *_: "metrics")
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert "cannot write the output: No space left" in lipo("evaluate", "run", status=2).err


def test_an_env_is_validated_once_and_a_runs_settings_are_read_once(lipo):
    with mock.patch.object(
        method_factory, "_play_random_policy", wraps=method_factory._play_random_policy
    ) as validations:
        lipo("train", "cmg-toy", *SMALL_RUN_ARGUMENTS, "iterations=1", "--out", "run")
    assert validations.call_count == 1
    with mock.patch.object(
        RunDirectory, "read_settings", autospec=True, side_effect=RunDirectory.read_settings
    ) as reads:
        lipo("evaluate", "run", "--episodes", 2)
    assert reads.call_count == 1


def test_refusals_import_no_slow_library(tmp_path):
    script = """
import sys
from lipo_rllib.cli.main import main
assert main(["train", "cmg-toy", "lr=-1"]) == main(["sweep", "cmg-toy", "lr={grid_search: [1, -1]}"]) == 2
print(*{"ray", "torch", "numba", "gymnasium", "pyarrow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "\n"


def test_runs_get_their_own_directories_and_can_be_played_together(lipo, run_rejected_command, tmp_path):
    first = lipo("train", "cmg-toy", *SMALL_RUN_ARGUMENTS, "iterations=2")
    assert "lipo evaluate runs/cmg-toy --json" in first.out
    assert "iterations=4 --out runs/cmg-toy\n" in first.out
    checksums = hash_files(tmp_path / "runs/cmg-toy")
    lipo("train", "cmg-toy", *SMALL_RUN_ARGUMENTS, "iterations=1", "population_size=3")
    assert hash_files(tmp_path / "runs/cmg-toy") == checksums
    assert read_iterations(tmp_path / "runs/cmg-toy-2") == [1]

    words = ("evaluate", "runs/cmg-toy/population", "--with", "runs/cmg-toy-2", "--episodes", "5", "--json")
    result = json.loads(lipo(*words).out)
    assert [len(row) for row in result["returns"]] == [3, 3]
    assert json.loads(lipo(*words).out) == result
    assert json.loads(lipo(*words, "--seed", "1").out) != result
    assert "episodes must be" in run_rejected_command("evaluate", "runs/cmg-toy", "--episodes", "0")
    assert "space" in run_rejected_command("evaluate", "runs/cmg-toy", "--env", "pmr-line")

    manifest = tmp_path / "runs/cmg-toy/population/population.json"
    manifest.write_text('{"format_version": 999}')
    assert "Upgrade" in run_rejected_command("evaluate", "runs/cmg-toy")
    manifest.write_text("{")
    assert "corrupt" in run_rejected_command("evaluate", "runs/cmg-toy")


def test_an_env_in_the_working_directory_trains_on_remote_runners_quietly(
    lipo, run_rejected_command, tmp_path
):
    (tmp_path / "noisy_env.py").write_text(NOISY_ENV)
    # Like the installed `lipo`, and unlike `python -m`, this does not put the working directory on the path.
    program = ("-P", "-c", "from lipo_rllib.cli.main import main; raise SystemExit(main())")
    words = (
        "noisy_env:Noisy",
        "--out",
        "run",
        *SMALL_RUN_ARGUMENTS,
        "env_config.prize=3",
        "iterations=2",
        "num_env_runners=1",
    )
    with CommandProcess(tmp_path, "train", *words, program=program) as command:
        assert command.wait() == 0, command.stderr_path.read_text()
    assert [
        (row["self_play_return"], row["num_remote_shards"]) for row in read_results(tmp_path / "run")
    ] == [(3, 1)] * 2
    assert command.stdout_path.read_text().startswith("Mean return")
    stderr = command.stderr_path.read_bytes().decode().replace("an env is made\n", "").strip().split("\n")
    assert stderr[0] == "Training 2 members on noisy_env:Noisy, in run"
    assert [line for line in stderr[1:] if "/2 iterations [" not in line or "\r" in line] == []
    assert stderr[-1].startswith("100% 2/2")

    output = lipo("evaluate", "run", "--with", "noisy_env:First", "--episodes", "2", "--json")
    assert json.loads(output.out)["returns"] == [[3], [3]]
    assert "an agent is made" in output.err

    assert "--env" in run_rejected_command("evaluate", "run/population")
    population_words = ("evaluate", "run/population", "--episodes", "2", "--json", "--env")
    assert json.loads(lipo(*population_words, "noisy_env:Noisy").out)["returns"] == [[3, 3], [3, 3]]
    (tmp_path / "other.yaml").write_text("env: noisy_env:Noisy\nenv_config: {prize: 7}")
    assert json.loads(lipo(*population_words, "other.yaml").out)["returns"] == [[7, 7], [7, 7]]


def test_a_terminal_gets_one_line_that_is_redrawn(monkeypatch):
    stderr = io.StringIO()
    stderr.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stderr)
    with create_progress_bar(total=10, done=4) as bar:
        bar.update(6)
    frames = stderr.getvalue().split("\r")
    assert stderr.getvalue().count("\n") == 1
    assert frames[1].startswith(" 40%") and frames[-1].startswith("100%")
    assert "10/10 iterations" in frames[-1] and "left" in frames[-1]


@pytest.mark.parametrize("is_plot_broken", [False, True])
def test_training_ends_with_a_report_of_its_own_evaluation_and_survives_its_failure(
    lipo, tmp_path, monkeypatch, is_plot_broken
):
    monkeypatch.setattr("lipo_rllib.report.population_report.evaluate", None)
    if is_plot_broken:
        monkeypatch.setattr("lipo_rllib.figures.learning_curves", lambda *_, **__: 1 / 0)
    output = lipo("train", "cmg-toy", *SMALL_RUN_ARGUMENTS, "iterations=1", "--out", "run")
    assert "solutions: " in output.out
    assert ("ZeroDivisionError" in output.err) == is_plot_broken
    assert ("report.html" in output.out) == (tmp_path / "run/report.html").exists() == (not is_plot_broken)


def test_the_closing_evaluation_of_a_large_population_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("lipo_rllib.evaluation.budget.MIN_BUILT_IN_STEPS", 1000)
    make_fixed_population("cmg-toy", [0] * 64).save(tmp_path / "population")
    experiment = RunExperiment(resolve_settings({"env": "cmg-toy"}), RunDirectory(tmp_path))
    experiment.method = mock.Mock(**{"plan.frozen_partner_count": 0})
    evaluation, budget = experiment.evaluate_population()
    # 10 episodes for each of 20 x 20 pairs are 4 times the budget, which is the most allowed.
    assert (len(evaluation["returns"]), evaluation["episodes"]) == (20, 10)
    assert "first 20 of the 64" in budget.describe_selection()
