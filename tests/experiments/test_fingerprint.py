"""Stored work is refused after a real change to what it was computed from, and only then."""

import shutil

import pytest
from handmade import make_fixed_population
from harness import SMALL_RUN_ARGUMENTS, hash_files, read_iterations
from sweep_envs import EDITABLE_SOURCE

from lipo_envs import InputError
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.experiments.fingerprint import Fingerprinter
from lipo_rllib.experiments.search_space import expand_sweep
from lipo_rllib.experiments.trial_trainable import TrialSpec, run_trial

pytest_plugins = ["experiment_fixtures"]
SETTINGS = resolve_settings({"env": "edited:Env"})


def find_changes(stored, settings=SETTINGS):
    return Fingerprinter().find_changes(stored, settings)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_changes"),
    [
        ("PRIZE = 1", "PRIZE = 10", ["env_behaviour", "env_code"]),
        ("JACKPOT = 5", "JACKPOT = 50", ["env_code"]),
        ("JACKPOT = 5", "JACKPOT = 5\nJACKPOT += 1", ["env_code"]),
        ("PRIZE = 1", "# A comment.\nPRIZE = (\n    1\n)", []),
        ("Pays for equal actions.", "Another docstring.", []),
        ("seeds):\n", 'seeds):\n        """A new docstring."""\n', []),
        ("\n", "\r\n", []),
        ("\nimport numpy", "\ufeffimport os\nimport numpy", []),
        ("PRIZE = 1", "PRIZE = 1\ndef unused(): return 2\nif __name__ == '__main__': print(Env)", []),
    ],
)
def test_only_a_real_change_of_the_env_is_detected(write_module, old_text, new_text, expected_changes):
    write_module("edited", EDITABLE_SOURCE)
    stored = Fingerprinter().compute_fingerprint(SETTINGS)
    assert old_text in EDITABLE_SOURCE
    write_module("edited", EDITABLE_SOURCE.replace(old_text, new_text))
    assert find_changes(stored) == expected_changes


@pytest.mark.parametrize(
    "statement",
    [
        "from rules.prizes import JACKPOT",
        "from rules.prizes import *",
        "from rules import prizes\nJACKPOT = prizes.JACKPOT",
        "import rules.prizes\nJACKPOT = rules.prizes.JACKPOT",
        "from rules.exports import JACKPOT",
        "def load():\n    from rules.prizes import JACKPOT\n    return JACKPOT\nJACKPOT = load()",
    ],
)
def test_imports_of_the_users_modules_are_followed(write_module, statement):
    write_module("edited", EDITABLE_SOURCE.replace("JACKPOT = 5", statement))
    write_module("rules.exports", "from .prizes import JACKPOT")
    write_module("rules.prizes", "JACKPOT = 5")
    stored = Fingerprinter().compute_fingerprint(SETTINGS)
    write_module("rules.prizes", "JACKPOT = 5  # unchanged")
    assert find_changes(stored) == []
    write_module("rules.prizes", "JACKPOT = 6")
    assert find_changes(stored) == ["env_code"]


def test_a_change_outside_the_code_is_detected_by_the_behaviour(write_module, monkeypatch):
    write_module(
        "edited", "import os" + EDITABLE_SOURCE.replace("else PRIZE", "else float(os.environ['PRIZE'])")
    )
    monkeypatch.setenv("PRIZE", "1")
    stored = Fingerprinter().compute_fingerprint(SETTINGS)
    monkeypatch.setenv("PRIZE", "1.0000001")  # as rounding on another machine
    assert find_changes(stored) == []
    monkeypatch.setenv("PRIZE", "1.01")
    assert find_changes(stored) == ["env_behaviour"]


@pytest.mark.parametrize("prize", ["np.random.rand()", "np.random.default_rng().random()"])
def test_an_env_that_ignores_its_seeds_is_unchanged_until_its_code_is(write_module, prize):
    source = EDITABLE_SOURCE.replace("else PRIZE", f"else PRIZE * {prize}")
    write_module("edited", source)
    stored = Fingerprinter().compute_fingerprint(SETTINGS)
    assert find_changes(stored) == []
    write_module("edited", source.replace("PRIZE = 1", "PRIZE = 10"))
    assert "env_code" in find_changes(stored)


def test_the_code_of_a_method_and_of_a_custom_policy_is_covered_separately(write_module):
    source = "class Mine:\n    weight = 1\nclass Partner:\n    action = 0\n"
    settings = resolve_settings({"env": "cmg-toy", "method": "edited:Mine", "partners": ["edited:Partner"]})
    write_module("edited", source)
    stored = Fingerprinter().compute_fingerprint(settings)
    write_module("edited", source.replace("weight = 1", "weight = 2"))
    assert find_changes(stored, settings) == ["method_code"]
    write_module("edited", source.replace("action = 0", "action = 1"))
    assert find_changes(stored, settings) == ["partners"]


def test_a_worker_refuses_code_that_differs_from_the_drivers(write_module, tmp_path):
    write_module("edited", EDITABLE_SOURCE)
    [task] = expand_sweep({"env": "edited:Env"}).trials
    spec = TrialSpec(task, str(tmp_path / "run"), None, 1, Fingerprinter().compute_fingerprint(SETTINGS))
    write_module("edited", EDITABLE_SOURCE.replace("PRIZE = 1", "PRIZE = 10"))
    with pytest.raises(InputError, match="the environment's code changed after the command started"):
        next(run_trial(spec))


@pytest.mark.parametrize(("command", "run_path"), [("train", "out"), ("sweep", "out/seed=0")])
def test_a_changed_env_is_refused_and_a_comment_is_not(
    in_process_trials, write_module, lipo, run_rejected_command, tmp_path, command, run_path
):
    words = (command, "edited:Env", *SMALL_RUN_ARGUMENTS, "--out", "out")
    write_module("edited", EDITABLE_SOURCE)
    lipo(*words, "iterations=1")
    write_module("edited", EDITABLE_SOURCE + "# A comment.")
    lipo(*words, "iterations=2")
    checksums = hash_files(tmp_path / "out")

    write_module("edited", EDITABLE_SOURCE.replace("JACKPOT = 5", "JACKPOT = 50"))
    assert f"the environment's code changed after {run_path} was trained" in run_rejected_command(
        *words, "iterations=3"
    )
    assert hash_files(tmp_path / "out") == checksums
    (tmp_path / run_path / "fingerprint.json").unlink()
    lipo(*words, "iterations=3")
    assert read_iterations(tmp_path / run_path) == [1, 2, 3]


def test_a_generalist_sweep_refuses_retrained_partners(in_process_trials, lipo, run_rejected_command):
    make_fixed_population("cmg-toy", [0]).save("partners")
    words = ("sweep", "cmg-toy", "method=generalist", "partners=[partners]", "iterations=1", "--out", "out")
    lipo(*words, "seeds=1")
    shutil.rmtree("partners")
    make_fixed_population("cmg-toy", [3]).save("partners")
    assert "the partners' weights or code changed after out/seed=0 was trained" in run_rejected_command(
        *words, "seeds=2"
    )
