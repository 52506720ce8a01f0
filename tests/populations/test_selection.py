"""Selecting and merging members. In these populations, a member is known by the one action that it takes."""

import numpy as np
import pytest
from handmade import make_env_source, make_fixed_population, make_random_population
from hypothesis import given, settings
from hypothesis import strategies as st

from lipo_envs import InputError
from lipo_rllib import Population, evaluate
from lipo_rllib.populations import resolver
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.populations.references import parse_selection
from lipo_rllib.storage.population_format import write_population


def get_actions(population):
    return [member.agent().act(np.ones(1)) for member in population]


@pytest.fixture
def population(tmp_path, monkeypatch):
    """Six members, also saved as `run`, whose snapshot of iteration 1 has them in reverse order."""
    monkeypatch.chdir(tmp_path)
    population = make_fixed_population("cmg-toy", list(range(6)))
    for iteration, members in ((1, population[::-1]), (3, population)):
        write_population(
            tmp_path / "run", members.policy, members.actors, members.source, iteration, iteration == 1
        )
    return population


def test_a_selection_is_a_population_that_can_be_saved_and_evaluated(population):
    assert get_actions(population[[4, -1, 0]]) == [4, 5, 0]
    assert get_actions(population[np.arange(6) % 2 == 1]) == [1, 3, 5]
    (population[:2] + population[5:]).save("selected")
    assert evaluate("selected", episodes=1)["self_play_returns"] == [1, 2, 3]
    with pytest.raises(InputError, match="has no member"):
        population[6:]
    with pytest.raises(IndexError):
        population[[6]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("run[0:4]", [0, 1, 2, 3]),
        ("run[4, 1]", [4, 1]),
        ("./run[:2,-1]", [0, 1, 5]),
        ("run@1[0]", [5]),
        ("run@3[0]", [0]),
        ("run@all[1:3]", [4, 3, 1, 2]),
        ("run[0]+run@1[:2]+run[2]", [0, 5, 4, 2]),
    ],
)
def test_a_name_selects_and_merges_members(population, name, expected):
    assert not resolver.is_custom_policy(name)
    assert get_actions(Population.load(name)) == expected
    assert get_actions(Population.load("+".join(PolicyPool(name).names))) == expected


def test_a_uri_takes_a_snapshot_and_a_selection(population, tmp_path):
    uri = (tmp_path / "run").as_uri()
    assert get_actions(Population.load(f"{uri}@1[0:2]+{uri}[0]")) == [5, 4, 0]


@pytest.mark.parametrize("name", ["run[0]", "run@1", "lr=1e+20", "a:b"])
def test_an_existing_directory_is_never_parsed(population, name):
    population[2:4].save(name)
    assert get_actions(Population.load(name)) == [2, 3]
    assert get_actions(Population.load(f"{name}[1]+{name}")) == [3, 2, 3]
    assert len(PolicyPool(name)) == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("run[6]", "run: there is no member 6 in a population of 6"),
        ("run[4:2]", "selects no member"),
        ("run[]", "is not a selection"),
        ("run[a]", "is not a selection"),
        ("run[::0]", "is not a selection"),
        ("run[1:2:3:4]", "is not a selection"),
        ("run@2[0]", "no snapshot of iteration 2"),
        ("missing[0:2]", "missing is not a run or population directory"),
        ("run+missing", "missing is not a run or population directory"),
        ("run+", "name is empty"),
        ("run+overcooked/lipo", "differ in env, .* cannot be merged"),
    ],
)
def test_an_invalid_name_is_rejected(population, name, message):
    with pytest.raises(InputError, match=message):
        Population.load(name)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.slices(6))
def test_a_slice_in_a_name_selects_what_it_does_in_python(selection):
    bounds = (selection.start, selection.stop, selection.step)
    text = ":".join("" if bound is None else str(bound) for bound in bounds)
    assert parse_selection(f"0,{text}", 6) == [0, *range(6)[selection]]


def test_populations_that_would_act_differently_are_not_merged():
    source = make_env_source("games:memory")
    for other, difference in (
        (make_random_population(source, memory_size=2), "memory_size"),
        (make_random_population(source, normalize=True), "observation normalization"),
        (make_random_population(make_env_source("games:memory", length=4)), "env_config"),
    ):
        with pytest.raises(InputError, match=f"differ in {difference} cannot"):
            make_random_population(source) + other
