import sys

import pytest

from lipo_envs import NAMES, InputError
from lipo_rllib.config.settings import (
    METHODS,
    find_unused_settings,
    get_default_settings,
    get_members_per_model,
    get_method_setting_names,
    resolve_settings,
)


def test_resolving_a_user_methods_settings_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "untrusted_methods.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    settings = resolve_settings({"env": "cmg-toy", "method": "untrusted_methods:Mine", "own_weight": 3})
    assert settings.model_extra == {"own_weight": 3}
    assert "untrusted_methods" not in sys.modules


def test_a_built_in_method_rejects_an_unknown_setting():
    with pytest.raises(InputError, match=r"trajedi_alfa.*trajedi_alpha"):
        resolve_settings({"env": "cmg-toy", "method": "trajedi", "trajedi_alfa": 3})


def test_a_method_reads_the_common_settings_and_its_own_but_none_that_it_fixes():
    names = get_method_setting_names("mep")
    assert {"lr", "mep_alpha"} <= names
    assert not {"trajedi_alpha", "crowding", "lambda_xp"} & names


def test_only_changed_settings_of_other_methods_are_unused():
    overrides = {"env": "cmg-toy", "trajedi_alpha": 5, "partners": ["missing"], "crowding": 1, "lr": 0.1}
    assert sorted(find_unused_settings(resolve_settings(overrides))) == ["partners", "trajedi_alpha"]


@pytest.mark.parametrize("env", NAMES)
def test_every_preset_is_valid_and_has_no_unused_setting(env):
    for method in METHODS:
        settings = resolve_settings({"env": env, "method": method})
        assert find_unused_settings(settings) == []


@pytest.mark.parametrize(
    ("method", "expected"), [("multi-sp-mi", 2), ("fcp", 3), ("lipo", 1), ("my:Method", 1)]
)
def test_members_per_model(method, expected):
    settings = resolve_settings({"env": "cmg-toy", "method": method, "num_latents": 2, "num_snapshots": 3})
    assert get_members_per_model(settings) == expected


@pytest.mark.parametrize("env", [*NAMES, "games:matching"])
def test_both_forms_of_maven_share_their_learning_settings(env):
    single_defaults = get_default_settings(env, "maven")
    multi_defaults = get_default_settings(env, "multi-maven")
    differing_names = {name for name, value in single_defaults.items() if value != multi_defaults[name]}
    assert differing_names <= {"num_latents", "lambda_mi"}
