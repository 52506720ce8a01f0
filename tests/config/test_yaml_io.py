"""Reading settings from YAML files and from KEY=VALUE arguments."""

import pytest
from hypothesis import example, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from lipo_envs import NAMES, InputError
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.config.yaml_io import (
    apply_overrides,
    format_yaml,
    parse_assignment,
    parse_yaml,
    read_settings,
)

CONFIG = """\
# Réglages
env: cmg-toy
lr: 3e-4
hidden_sizes:
  - 8
env_config:
  payoffs: [1, 2]
"""


@pytest.fixture
def load_settings(tmp_path):
    def load_settings(text, encoding="utf-8"):
        (tmp_path / "my.yaml").write_bytes(text.encode(encoding))
        return resolve_settings(read_settings(tmp_path / "my.yaml"))

    return load_settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        CONFIG,
        CONFIG.replace("\n", "\r\n"),
        CONFIG.replace("lr", "LR").replace("cmg-toy", "CMG-Toy").replace("env_config", "Env_Config"),
        CONFIG.replace(":\n  payoffs", ".payoffs"),
        f"---\n{CONFIG}wrappers:\nversions: {{torch: 2}}",
    ],
)
def test_encoding_line_endings_and_letter_case_do_not_change_settings(load_settings, text, encoding):
    expected = {"env": "cmg-toy", "lr": 0.0003, "hidden_sizes": [8], "env_config": {"payoffs": [1, 2]}}
    assert load_settings(text, encoding) == resolve_settings(expected)


def test_windows_code_page_is_rejected_with_a_hint(load_settings):
    with pytest.raises(InputError, match=r"my\.yaml.*Save it as plain text in UTF-8"):
        load_settings(CONFIG, "cp1252")


def make_exponential_aliases(template):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {template.replace('N', str(n))}\n" for n in range(60)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should hold settings"),
        ("- env", "should hold settings"),
        ("env=cmg-toy", "should hold settings"),
        (CONFIG + "lr: 1", 'line 8 .*duplicate key "lr"'),
        (CONFIG + "LR: 1", "twice, as 'lr' and as 'LR'"),
        (CONFIG.replace("  ", "\t"), "line 5 .*Use spaces, not tabs"),
        (CONFIG + "---\nseed: 1", "line 8"),
        ("env: [", "line 1"),
        ("env: !!python/name:os.getcwd", "constructor"),
        ("env: !!bool perhaps", "perhaps"),
        ("{[[1]]: 2}", "not valid YAML"),
        ("%YAML 1.9\n---\nenv: a", "not valid YAML"),
        pytest.param("env:\n" + "- " * 2000, "not valid YAML", id="deep"),
        pytest.param(make_exponential_aliases("[*aN, *aN]"), "aliases", id="aliases"),
        pytest.param(make_exponential_aliases("{<<: [*aN, *aN]}"), "aliases", id="merges"),
        pytest.param("#" * 1_000_001, "larger than", id="large"),
        ("env_config: &self {self: *self}", "aliases"),
    ],
)
def test_invalid_file_is_rejected_by_name(load_settings, text, message):
    with pytest.raises(InputError, match=rf"my\.yaml.*{message}"):
        load_settings(text)


@pytest.mark.parametrize(
    ("text", "name", "value"),
    [
        ("lr=3e-4", "lr", 0.0003),
        ("LR=.5", "lr", 0.5),
        ("iterations=1e3", "iterations", 1000),
        ("hidden_sizes=[8,4]", "hidden_sizes", [8, 4]),
        ("hidden_sizes=[8, 4]", "hidden_sizes", [8, 4]),
        ("lr={0:1e-3,100:0}", "lr", {0: 0.001, 100: 0}),
        ("lr={0: 1e-3, 100:0}", "lr", {0: 0.001, 100: 0}),
        ("grad_clip=null", "grad_clip", None),
        ("env=pkg.mod:fn", "env", "pkg.mod:fn"),
        ("wrappers=[a,{b:{stack_size:3}}]", "wrappers", ["a", {"b": {"stack_size": 3}}]),
        ("wandb_group=2027-01-02", "wandb_group", "2027-01-02"),
        ("env_config.N=3", "env_config", {"kept": 1, "N": 3}),
        ("env_config.kept=", "env_config", {"kept": None}),
        ("env_config.kept=a=b", "env_config", {"kept": "a=b"}),
        ("env_config.kept=#fff", "env_config", {"kept": "#fff"}),
        (
            "env_config={kept:[a,m:f],b:'c,d:e',f:m:g}",
            "env_config",
            {"kept": ["a", "m:f"], "b": "c,d:e", "f": "m:g"},
        ),
        ("env_config=", "env_config", {}),
    ],
)
def test_assignment_sets_the_expected_value(text, name, value):
    overrides = apply_overrides({"env": "my:game", "env_config": {"kept": 1}}, [parse_assignment(text)])
    assert getattr(resolve_settings(overrides), name) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr", "should be KEY=VALUE"),
        ("=3", "should be KEY=VALUE"),
        ("hidden_sizes=[8", "the value of hidden_sizes.* is not valid YAML"),
        ("lr={0:1,0:2}", "duplicate key"),
        ("lamda_xp=1", "Did you mean 'lambda_xp'"),
        ("lr=.nan", "lr=nan .*finite"),
        ("gamma=inf", "gamma='inf' .*finite"),
        ("lr={0:1e999}", "lr=.*finite"),
        ("gamma=1.5", "gamma=1.5 .*less than or equal to 1"),
        ("seed=true", "seed=True .*number"),
    ],
)
def test_invalid_assignment_is_rejected_by_name(text, message):
    with pytest.raises(InputError, match=message):
        resolve_settings(apply_overrides({"env": "cmg-toy"}, [parse_assignment(text)]))


@pytest.mark.parametrize("env", [*NAMES, "my.module:make"])
def test_settings_round_trip(load_settings, env):
    texts = ["1e3", "no", "null", "2027-01-02", "a: b", "é\n", "", "007", "=", "<<"]
    options = {"Texts": texts, "again": texts, "a.b": {1: None}, "tiny": 1e-20}
    settings = resolve_settings(
        {"env": env, "env_config": options, "wrappers": [{"w": None}], "grad_clip": None}
    )
    assert load_settings(format_yaml(settings.model_dump())) == settings


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8)


@hypothesis_settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text(max_size=4), SCALARS | st.lists(SCALARS, max_size=3), max_size=3))
@example({"\x85": "a\u2028 b\u2029"})
def test_any_options_round_trip(options):
    assert parse_yaml(format_yaml(options).encode(), "options") == options
