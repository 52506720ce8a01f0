"""EnvSource: from a name, class or function to a batch."""

import functools
import pickle
import subprocess
import sys
import warnings

import games
import gymnasium
import numpy as np
import pytest
from env_apis import LevelCycle, ScriptedEnv, TupleEnv, run_episode, start_source, step_batch

from lipo_envs import EnvError, InputError
from lipo_envs.adapters.from_pettingzoo import PettingZooBatch
from lipo_envs.core.errors import wrap_user_errors
from lipo_envs.example import Doors
from lipo_envs.source import EnvSource, create_env_source, import_object


def test_importing_the_source_loads_no_large_library():
    large = {"gymnasium", "numba", "pettingzoo", "ray", "supersuit", "torch"}
    code = f"import sys, lipo_envs.source; assert not {large} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_built_in_env_uses_the_pettingzoo_adapter_only_with_wrappers():
    plain = start_source(EnvSource("cmg-toy"))
    wrapped = start_source(EnvSource("cmg-toy", wrappers=[{"clip_reward_v0": {"upper_bound": 0.25}}]))
    step_batch(plain)
    step_batch(wrapped)
    assert not isinstance(plain, PettingZooBatch)
    assert (plain.rewards.tolist(), wrapped.rewards.tolist()) == ([1, 1], [0.25, 0.25])
    assert wrapped.possible_outcomes == plain.possible_outcomes
    assert wrapped.outcomes.tolist() == plain.outcomes.tolist()
    assert wrapped.render(0).shape == plain.render(0).shape


def test_callable_takes_the_options_as_keywords():
    assert EnvSource("games:matching", {"choices": 5}).make(2).layout.mask_size == 5


def test_attribute_may_be_dotted():
    assert import_object("games:Game.reset") is games.Game.reset


def test_creator_overrides_the_name_and_each_copy_gets_its_own_options():
    source = EnvSource(
        "cmg-toy", {"sizes": [4]}, creator=lambda config: games.matching(config["sizes"].pop())
    )
    assert source.make(3).layout.mask_size == 4
    assert source.options == {"sizes": [4]}


def test_envs_are_closed_with_the_batch_or_when_it_cannot_be_built():
    closed = []

    def create(options):
        env = games.broken(**options)
        env.close = lambda: closed.append(options["fault"])
        return env

    batch = EnvSource("mine", {"fault": "raises"}, creator=create).make(2)
    with pytest.raises(EnvError):
        EnvSource("mine", {"fault": "unsupported_space"}, creator=create).make(2)
    batch.close()
    assert closed == ["unsupported_space"] * 2 + ["raises"] * 2


SINGLETON_ENV = games.matching()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (EnvSource("pmr-circel"), "Did you mean 'pmr-circle'"),
        (EnvSource("games.matching"), "package.module:callable"),
        (EnvSource("cmg-toy", {"payofs": [1]}), "unknown option 'payofs'"),
        (EnvSource("gymnasium:CartPol-v1"), "no id 'CartPol-v1'.*Did you mean"),
        (EnvSource("gymnasium:CartPole-v1"), "needs Tuple spaces with an entry for each agent"),
        (EnvSource("games:"), "does not have the form"),
        (EnvSource("no_such_package.game:env"), "No module named 'no_such_package'"),
        (EnvSource("games:matchin"), "has no attribute 'matchin'"),
        (EnvSource("games:FAULTS"), "it names a tuple"),
        (EnvSource("games:matching", {"choice": 2}), "unknown option 'choice'. Did you mean 'choices'"),
        (EnvSource("mpe2.simple_spread_v4:env", {"M": 2}), "unexpected keyword argument 'M'"),
        (EnvSource("games:broken"), "missing 1 required positional argument: 'fault'"),
        (EnvSource("games:unit_box", {"size": 1}), "returned a Box, not a PettingZoo"),
        (EnvSource("games:broken", {"fault": "unsupported_space"}), "observation space Text"),
        (EnvSource("mine", creator=lambda options: options["size"]), "raised KeyError: 'size'"),
        (EnvSource("mine", creator=lambda _: SINGLETON_ENV), "same object twice"),
        (EnvSource("lipo_envs.example:Doors", wrappers=["flatten_v0"]), "wrappers do not apply"),
    ],
)
def test_invalid_source_is_named_once_with_its_cause(source, cause):
    with pytest.raises(InputError, match=cause) as error:
        source.make(2)
    assert str(error.value).count(source.display_name) == 1


@pytest.mark.parametrize(
    ("code", "cause"),
    [("1 / 0", r"ZeroDivisionError.*my_env\.py, line 1"), ("def (", r"my_env\.py, line 1")],
)
def test_module_that_fails_to_load_is_reported_with_its_line(tmp_path, monkeypatch, code, cause):
    (tmp_path / "my_env.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=cause):
        import_object("my_env:env")


def test_env_exception_is_reported_with_its_line():
    source = EnvSource("games:broken", {"fault": "raises", "step": 1})
    cause = r"'games:broken' raised RuntimeError: the game fell over \(games\.py, line \d+\)"
    with pytest.raises(EnvError, match=cause), wrap_user_errors(source.display_name):
        step_batch(start_source(source))


def make_from_config(config):
    return games.matching(config.get("choices", 2) + config.worker_index)


def make_from_optional_config(env_config=None):
    return games.matching(3 if env_config is None else env_config["choices"])


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("factory", "options", "expected_choices"),
    [
        (games.matching, {"choices": 5}, 5),
        (make_from_config, {"choices": 5}, 5),
        (make_from_config, {}, 2),
        (make_from_optional_config, {"choices": 5}, 5),
        (make_from_optional_config, {"env_config": {"choices": 4}}, 4),
        (make_from_optional_config, {}, 3),
    ],
)
def test_options_are_passed_as_keywords_or_as_a_config(factory, options, expected_choices, by_name):
    source = pickle.loads(pickle.dumps(create_env_source(factory, options, [])))
    if by_name:
        source = EnvSource(source.name, options)
    assert source.make(1).layout.mask_size == expected_choices


def test_any_callable_can_be_a_source():
    assert create_env_source(lambda c: games.matching(c["n"]), {"n": 4}).make(1).layout.mask_size == 4
    assert create_env_source(functools.partial(games.matching, 6)).make(1).layout.mask_size == 6
    source = create_env_source(Doors, {"doors": 7})
    assert (source.name, len(source.make(3).possible_outcomes)) == ("lipo_envs.example:Doors", 7)
    with pytest.raises(InputError, match="unknown option 'choice'"):
        create_env_source(games.matching, {"choice": 2}).make(1)
    with pytest.raises(InputError, match="not an instance of LevelCycle"):
        create_env_source(LevelCycle())


def test_factory_annotations_are_not_evaluated():
    def make_env(choices: ImportedForTypeChecking = 4) -> Missing.Env:  # noqa: F821
        return games.matching(choices)

    assert create_env_source(make_env, {"choices": 5}).make(1).layout.mask_size == 5


def test_registered_gymnasium_id_needs_no_package(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Pair-v0", lambda: TupleEnv((2, True, False, {})))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert run_episode(start_source(create_env_source("Pair-v0")), 1, 1) == [2]


@pytest.mark.parametrize(
    ("name", "options", "expected_length"),
    [
        # The environment's own limit is 50, so gymnasium.make's TimeLimit could not give 60.
        ("lbforaging:Foraging-6x6-2p-3f-coop-v3", {"max_episode_steps": 60}, 60),
        ("rware:rware-tiny-2ag-v2", {"max_steps": 20}, 20),
    ],
)
def test_gymnasium_id_matches_the_unadapted_env(name, options, expected_length):
    with warnings.catch_warnings(action="error", category=UserWarning):
        batch = start_source(EnvSource(name, options), 1)
        first_observations = batch.observations[0].copy()
        assert len(run_episode(batch, 0, 0)) == expected_length
    expected, _ = gymnasium.make(name, disable_env_checker=True).reset(seed=0)
    assert np.array_equal(first_observations, expected)


class ConstructorSeededEnv(ScriptedEnv):
    def __init__(self):
        super().__init__({"terminate": "ab"})
        self.rng = np.random.default_rng(0)

    def reset(self, seed=None, options=None):
        self.reset_event = {"observations": dict.fromkeys("ab", self.rng.random(1))}
        return super().reset()


class SlowCurriculumEnv(ScriptedEnv):
    """Its counter has no effect in the first episodes."""

    def __init__(self):
        super().__init__({"terminate": "ab"})
        self.episode_count = 0

    def reset(self, seed=None, options=None):
        self.episode_count += 1
        return super().reset()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (LevelCycle, True),
        (ConstructorSeededEnv, True),
        (SlowCurriculumEnv, True),
        ("games:memory", False),
        ("games:turns", False),
        ("games:endless", False),
        ("games:mixed_seats", False),
        ("mpe2.simple_spread_v4:parallel_env", False),
        ("lipo_envs.example:Doors", False),
        ("cmg-toy", False),
    ],
)
def test_persistent_state_is_detected(env, expected):
    assert create_env_source(env).has_persistent_state() == expected
