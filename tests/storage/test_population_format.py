import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium import spaces
from handmade import make_env_source, make_fixed_population, make_random_population
from hypothesis import given, settings
from hypothesis import strategies as st

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout
from lipo_envs.source import EnvSource
from lipo_rllib import Population, evaluate
from lipo_rllib.models.policy import Policy
from lipo_rllib.populations import resolver
from lipo_rllib.storage import population_format
from lipo_rllib.storage.file_stores import ArrowFileStore
from lipo_rllib.storage.population_format import Provenance
from lipo_rllib.storage.run_directory import RunDirectory

FORMAT_1 = Path(__file__).parents[1] / "data/format-1"

DISCRETE = st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-2, 2))
MULTI_DISCRETE = st.sampled_from(
    [
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiDiscrete([[2, 3], [1, 2]], dtype=np.int32, start=[[0, -1], [5, 0]]),
    ]
)
FLOAT_BOXES = st.sampled_from(
    [
        spaces.Box(-np.inf, np.inf, (3,)),
        spaces.Box(np.array([-0.1, -np.inf]), np.array([np.inf, 0.7]), dtype=np.float64),
        spaces.Box(-2, 2, (2, 2), np.float16),
        spaces.Box(0, 1, ()),
    ]
)
OTHER_LEAVES = st.sampled_from(
    [
        spaces.Box(0, 255, (16, 16, 3), np.uint8),
        spaces.Box(0, 1, (16, 20)),
        spaces.Box(0, 1, (2,), bool),
        spaces.Box(-5, 5, (2,), np.int64),
        spaces.MultiBinary(3),
        spaces.MultiBinary([2, 2]),
    ]
)
OBSERVATIONS = st.recursive(
    DISCRETE | MULTI_DISCRETE | FLOAT_BOXES | OTHER_LEAVES,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=2).map(spaces.Tuple)
        | st.lists(parts, min_size=1, max_size=3).map(
            lambda values: spaces.Dict(list(zip(["z", "é", 3], values, strict=False)))
        )
    ),
    max_leaves=4,
)
SEATS = st.lists(st.tuples(OBSERVATIONS, DISCRETE | MULTI_DISCRETE | FLOAT_BOXES), min_size=2, max_size=3)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(SEATS, st.sampled_from([0, 3]), st.booleans())
def test_a_loaded_member_acts_as_the_saved_one(tmp_path_factory, seats, memory_size, standardise):
    saved = make_random_population(
        Layout(*zip(*seats, strict=True)), memory_size=memory_size, normalize=standardise
    )
    directory = tmp_path_factory.mktemp("population")
    saved.save(directory)
    loaded = Population.load(directory)
    assert torch.equal(loaded.actors, saved.actors)
    for seat, (observation_space, action_space) in enumerate(seats):
        assert loaded.policy.layout.observation_spaces[seat] == observation_space
        assert loaded.policy.layout.action_spaces[seat] == action_space
        before, after = (population[1].agent(seat, seed=0) for population in (saved, loaded))
        observation_space.seed(0)
        for _ in range(3):
            observation = observation_space.sample()
            action = after.act(observation)
            assert action_space.contains(action)
            assert np.array_equal(action, before.act(observation))


def test_format_1_loads_and_takes_the_recorded_actions():
    """The fixture is never regenerated. It has an image, a GRU, a normalizer and two seat spaces."""
    population = Population.load(FORMAT_1)
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    assert (len(population), population.iteration, population.snapshots) == (2, 7, ())
    image = (np.arange(256).reshape(16, 16) % 3).astype(np.uint8)
    for member, by_seat in zip(population, expected, strict=True):
        observations = [
            [{"view": image * step, "cue": step} for step in range(3)],
            [np.array([step, -1], np.float32) for step in range(3)],
        ]
        for seat, actions in enumerate(by_seat):
            agent = member.agent(seat, seed=0, latent=1)
            actual_actions = [agent.act(observation) for observation in observations[seat] * 4]
            np.testing.assert_allclose(actual_actions, actions, atol=1e-4)


@pytest.fixture
def directory(tmp_path):
    make_fixed_population("cmg-toy", [0, 1, 3]).save(tmp_path / "population")
    return tmp_path / "population"


def edit_manifest(directory, **changes):
    path = directory / "population.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def get_weights_path(directory):
    return next(directory.glob("*.safetensors"))


def test_loading_imports_neither_ray_nor_the_environment(directory, tmp_path):
    (tmp_path / "named.py").write_text("raise SystemExit('imported')")
    edit_manifest(directory, env="named:make", wrappers=["named:make"], env_config={"part": "named:make"})
    script = (
        "import sys; from lipo_rllib import Population, evaluate\n"
        "assert Population.load('.')[2].agent(seed=0).act([1.0]) == 3\n"
        "assert not {'ray', 'named'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_paths_and_objects_are_left_out_and_listed_as_omitted(tmp_path):
    population = make_fixed_population("cmg-toy", [0])
    options = {"n": [1, {"a": None}], "map": str(tmp_path), "maps": [r"C:\maps"], "f": print, "x": np.inf}
    population.source = EnvSource("my:game", options)
    population.save(tmp_path / "a")
    Population.load(tmp_path / "a").save(tmp_path / "b")
    loaded = Population.load(tmp_path / "b")
    assert loaded.source.options == {"n": [1, {"a": None}]}
    assert loaded.omitted_options == ("map", "maps", "f", "x")
    assert sorted(path.suffix for path in (tmp_path / "a").iterdir()) == [".json", ".safetensors"]
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in (tmp_path / "a").iterdir())
    with pytest.raises(InputError, match=r"options \['map', 'maps', 'f', 'x'\] of 'my:game' were not saved"):
        evaluate(loaded, env="my:game")


def test_an_env_registered_under_a_built_in_name_is_not_trusted(tmp_path):
    population = make_fixed_population("cmg-toy", [0])
    population.source = EnvSource("cmg-toy", creator=print)
    population.save(tmp_path / "a")
    Population.load(tmp_path / "a").save(tmp_path / "b")
    assert not Population.load(tmp_path / "b").trusted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_loads_after_a_move_through_windows(directory, tmp_path, encoding):
    moved = Path(shutil.move(directory, tmp_path / "mes données [1]"))
    manifest = moved / "population.json"
    manifest.write_text(manifest.read_text(), encoding, newline="\r\n")
    assert evaluate(Population.load(moved), episodes=1)["self_play_returns"] == [1, 2, 3]
    assert b"\0" in get_weights_path(moved).read_bytes()[:8]  # so git treats it as binary


def test_saving_replaces_nothing(directory):
    for path in (directory, directory / "population.json"):
        with pytest.raises(InputError, match="never replaces"):
            make_fixed_population("cmg-toy", [0]).save(path)


def test_the_last_five_snapshots_are_kept(tmp_path):
    members = make_random_population(make_env_source("cmg-toy"))
    for iteration in (1, 2, 4, 8, 16, 20, 32, 40):
        actors = torch.full_like(members.actors, iteration)
        population_format.write_population(
            tmp_path, members.policy, actors, members.source, iteration, iteration % 5 > 0
        )
    assert Population.load(tmp_path).snapshots == (2, 4, 8, 16, 32)
    assert len(list(tmp_path.iterdir())) == 7
    early = Population.load(tmp_path, snapshot=8)
    assert (early.iteration, early.actors.unique().item()) == (8, 8)
    with pytest.raises(InputError, match=r"no snapshot of iteration 1\. It has \[2, 4, 8, 16, 32\]"):
        Population.load(tmp_path, snapshot=1)


@pytest.mark.parametrize(
    ("pattern", "corrupt_content", "cause"),
    [
        ("*.safetensors", lambda content: content[:-1], "corrupt"),
        ("*.safetensors", lambda content: b"", "corrupt"),
        ("*.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        ("*.safetensors", None, "safetensors is missing"),
        ("*.json", lambda content: content[:100], "not JSON"),
        ("*.json", lambda content: b"\xff" + content, "not JSON"),
        ("*.json", lambda content: b"[" * 100_000, "not JSON"),
        ("*.json", lambda content: b"[]", "not a JSON object"),
        ("*.json", lambda content: b"{}", "format_version is missing"),
        ("*.json", None, "holds no population.json"),
    ],
)
def test_a_corrupt_file_is_rejected(directory, pattern, corrupt_content, cause):
    path = next(directory.glob(pattern))
    if corrupt_content:
        path.write_bytes(corrupt_content(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=cause):
        Population.load(directory)


def describe_box(shape, dtype="float32", low=0):
    return {"type": "Box", "shape": shape, "dtype": dtype, "low": [low], "high": [1]}


def describe_discrete(n):
    return {"type": "Discrete", "n": n, "start": 0, "dtype": "int64"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 5, "weights": "elsewhere"}, "version 5, which is newer"),
        ({"format_version": "2"}, "format_version"),
        ({"population_size": 10**15}, "does not hold the networks"),
        ({"hidden_sizes": [10**15]}, "does not hold the networks"),
        ({"memory_size": 10**15}, "does not hold the networks"),
        ({"num_latents": 10**15}, "num_latents"),
        ({"weights": {"iteration": 0, "sha256": "../other"}}, "weights.sha256"),
        ({"weights": {"iteration": 10**300, "sha256": "0" * 64}}, "weights.iteration"),
        ({"observation_spaces": [describe_box([1])] * 1000}, "observation_spaces"),
        ({"observation_spaces": [describe_box([1])] * 3}, "for each seat"),
        ({"observation_spaces": [describe_box([10**6, 10**6])] * 2}, "more than 1,000,000 values"),
        (
            {"observation_spaces": [{"type": "Tuple", "spaces": [describe_box([10**6])] * 9999}] * 2},
            "more than",
        ),
        ({"observation_spaces": [describe_box([1], "(9999,9999)f8")] * 2}, "not a type of number"),
        ({"observation_spaces": [describe_box([1], low=2)] * 2}, "low"),
        ({"observation_spaces": [{"type": "MultiBinary", "n": [2**32, 2**32]}] * 2}, "more than"),
        ({"observation_spaces": [describe_discrete(10**15)] * 2}, "values"),
        ({"action_spaces": [describe_discrete(10**15)] * 2}, "more than 100,000"),
        ({"action_spaces": [describe_discrete(10**30)] * 2}, "corrupt"),
        ({"action_spaces": [{"type": "Graph"}] * 2}, "is not a space"),
    ],
)
def test_an_invalid_manifest_is_rejected(directory, changes, cause):
    edit_manifest(directory, **changes)
    with pytest.raises(InputError, match=cause) as error_info:
        Population.load(directory)
    assert str(directory) in str(error_info.value)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"output.bias": torch.full((3, 6, 1), torch.nan)}, "not finite float32"),
        ({"output.bias": torch.zeros(3, 6, 1).bfloat16()}, "not float32"),
        ({"standardiser": torch.zeros(2, 1)}, "scales"),
        ({"standardiser": torch.ones(3)}, "does not hold the networks"),
        (None, "corrupt"),
    ],
)
def test_invalid_weights_with_a_matching_checksum_are_rejected(directory, tensors, cause):
    original = safetensors.torch.load(get_weights_path(directory).read_bytes())
    content = safetensors.torch.save(original | tensors) if tensors else b"no tensors here"
    file = population_format.WeightsFile(iteration=0, sha256=hashlib.sha256(content).hexdigest())
    (directory / file.name).write_bytes(content)
    edit_manifest(directory, weights=file.model_dump())
    with pytest.raises(InputError, match=cause):
        Population.load(directory)


def test_a_flipped_bit_in_the_manifest_is_rejected_or_leaves_the_weights_unchanged(directory):
    edit_manifest(directory)
    path = directory / "population.json"
    actors = Population.load(directory).actors
    original = path.read_bytes()
    for index, byte in enumerate(original):
        path.write_bytes(original[:index] + bytes([byte ^ 1 << index % 8]) + original[index + 1 :])
        try:
            assert torch.equal(Population.load(directory).actors, actors)
        except InputError as error:
            assert str(directory) in str(error)


def test_format_2_loads_with_unknown_provenance(released_outputs):
    population = Population.load(released_outputs / "run")
    assert (population.iteration, population.snapshots) == (6, (1, 2, 4))
    assert population.provenance == Provenance()


def test_provenance_is_saved_without_the_partners_locations(tmp_path):
    population = make_fixed_population("cmg-toy", [0, 1, 3])
    names = ("runs/a[0]", f"{tmp_path}/b[1]", "s3://user:hunter2@bucket/c?region=x")
    population.provenance = Provenance(
        method="generalist", partner_fingerprints=("0", "1", "2"), partner_names=names, planned_iterations=9
    )
    population.save(tmp_path / "a")
    expected = population.provenance.model_copy(update={"partner_names": ("runs/a[0]", "b[1]", "c")})
    assert Population.load(tmp_path / "a").provenance == expected


def test_credentials_are_not_saved(tmp_path):
    population = make_fixed_population("cmg-toy", [0])
    options = {"api_key": "SECRET1", "db": {"password": "SECRET2"}, "url": "http://a:SECRET3@b/", "size": 3}
    population.source = EnvSource("my:game", options)
    population.save(tmp_path / "a")
    assert b"SECRET" not in (tmp_path / "a/population.json").read_bytes()
    loaded = Population.load(tmp_path / "a")
    assert (loaded.source.options, loaded.omitted_options) == ({"size": 3}, ("api_key", "db", "url"))


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("*.safetensors", "has 8,000,000,000 bytes, and the networks"), ("*.json", "has more than 268,435,456")],
)
def test_an_oversized_file_is_rejected_before_it_is_read(directory, pattern, cause):
    os.truncate(next(directory.glob(pattern)), 8 * 10**9)  # sparse
    with pytest.raises(InputError, match=cause):
        Population.load(directory)


def test_an_oversized_file_in_a_store_is_rejected_before_it_is_downloaded(directory):
    def load_from_store():
        store = ArrowFileStore(str(directory.parent))
        working_copy = RunDirectory.create_working_copy(store, "s3://bucket/run")
        working_copy.download_files(["population.json"])
        return resolver.load_members(working_copy)

    assert len(load_from_store()) == 3
    os.truncate(get_weights_path(directory), 8 * 10**9)
    with pytest.raises(InputError, match=r"s3://bucket/run/population is corrupt: .* 8,000,000,000 bytes"):
        load_from_store()


def test_weights_that_do_not_fit_in_memory_are_rejected(directory, monkeypatch):
    monkeypatch.setattr(population_format, "get_available_memory", lambda: 100)
    with pytest.raises(InputError, match=r"needs more memory: .* and 100 are free"):
        Population.load(directory)


class RescalingPolicy(Policy):
    def normalize_observations(self, vector, seats):
        return 10 * vector


@pytest.mark.parametrize(
    ("modify", "cause"),
    [
        (
            lambda population: setattr(population.policy, "__class__", RescalingPolicy),
            "policy is a RescalingPolicy",
        ),
        (
            lambda population: setattr(population.policy, "build_inputs", print),
            "policy.build_inputs was replaced",
        ),
        (
            lambda population: setattr(population.policy.actor, "activation", torch.tanh),
            "actor.activation was replaced",
        ),
        (lambda population: population.policy.codec.shift.fill(1), "codec.shift was replaced"),
        (lambda population: population.actors.fill_(torch.nan), "not finite float32"),
        (
            lambda population: setattr(population.policy, "observation_normalizer", np.ones((2, 1))),
            "not finite float32",
        ),
    ],
)
def test_members_that_would_not_load_as_they_are_are_not_saved(tmp_path, modify, cause):
    population = make_fixed_population("cmg-toy", [0])
    modify(population)
    with pytest.raises(InputError, match=cause):
        population.save(tmp_path / "a")
    assert not (tmp_path / "a").exists()
