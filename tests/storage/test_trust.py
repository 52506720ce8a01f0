"""A run directory's config.yaml can name modules. Only those that this account has used are imported."""

import json
import sys

import pytest
from handmade import make_fixed_population

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib import PartnerEnv, evaluate
from lipo_rllib.storage.trust import is_env_source_trusted, register_env_source

MODULE = "module_named_by_a_run"
ENV = f"{MODULE}:matching"


@pytest.fixture(autouse=True)
def isolate_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"{MODULE}.py").write_text("from games import matching")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop(MODULE, None)


def create_run(directory, env=ENV, **settings):
    population = make_fixed_population("cmg-toy" if env == "cmg-toy" else "games:matching", [0])
    population.source = EnvSource(env)
    population.save(directory / "population")
    (directory / "result.json").touch()
    (directory / "config.yaml").write_text(json.dumps({"env": env, **settings}))


def test_an_env_that_this_account_has_not_used_is_not_imported(tmp_path, run_rejected_command):
    create_run(tmp_path / "run")
    make_fixed_population("cmg-toy", [0]).save("built-in")
    for arguments in (
        ["evaluate", "run"],
        ["evaluate", "run[0]"],
        ["evaluate", "following:ConstantPolicy", "--with", "run"],
        ["report", "run"],
        ["generalist", "run"],
    ):
        assert "not trusted to import code" in run_rejected_command(*arguments)
    run_rejected_command("play", "run", "--port=0")
    run_rejected_command("evaluate", "built-in", "--with", "run")
    for function in (evaluate, PartnerEnv):
        with pytest.raises(InputError, match="name it once with --env"):
            function("run")
    assert MODULE not in sys.modules


def test_no_other_setting_of_a_run_is_imported(tmp_path, lipo):
    create_run(tmp_path / "run", "cmg-toy", method=ENV, partners=[ENV])
    lipo("evaluate", "run", "--episodes=1")
    lipo("report", "run", "--episodes=1", "--animations=0")
    assert MODULE not in sys.modules


def test_naming_the_env_once_trusts_it_with_the_runs_options(tmp_path, lipo, run_rejected_command):
    create_run(tmp_path / "run", env_config={"scale": 5})
    create_run(tmp_path / "other", env_config={"scale": 6})
    lipo("evaluate", "run", "--env", ENV, "--episodes=1")
    assert evaluate("run", episodes=1)["returns"] == [[5]]
    assert "not trusted" in run_rejected_command("evaluate", "other")


def test_the_record_ignores_key_order_and_credentials(tmp_path):
    register_env_source(EnvSource(ENV, {"a": (1, 2), "b": {1: 2, "c": 3}, "api_key": "SECRET1"}))
    assert is_env_source_trusted(EnvSource(ENV, {"api_key": "SECRET2", "b": {"c": 3, 1: 2}, "a": [1, 2]}))
    assert not is_env_source_trusted(EnvSource(ENV))


def test_without_a_writable_state_directory_nothing_is_trusted_and_nothing_fails(tmp_path):
    (tmp_path / "state").touch()
    register_env_source(EnvSource(ENV))
    assert not is_env_source_trusted(EnvSource(ENV))
    assert is_env_source_trusted(EnvSource("cmg-toy"))
