import pickle

import numpy as np
import pytest
import torch
from ray.rllib.core.rl_module import RLModule
from small_runs import assert_arrays_equal, create_small_config, get_model_arrays, train_iterations

from lipo_rllib import LIPO, InputError, LIPOConfig, Population
from lipo_rllib.training.batch_sizing import SIZED_SETTINGS

MODULES = "learner_group/learner/rl_module"


def test_a_checkpoint_continues_exactly_and_holds_modules_and_a_population(build_algorithm, tmp_path):
    settings = {"memory_size": 4, "lr": {0: 0.02, 6: 0.001}}
    uninterrupted = build_algorithm(**settings)
    train_iterations(uninterrupted, 1)
    uninterrupted.save(str(tmp_path))  # to be overwritten
    train_iterations(uninterrupted, 2)
    uninterrupted.save(str(tmp_path))
    arrays = uninterrupted.get_arrays()
    state = uninterrupted.get_state()
    actors = uninterrupted.get_population().actors
    expected = train_iterations(uninterrupted, 3)

    assert torch.equal(Population.load(tmp_path).actors, actors)
    assert len(list(tmp_path.glob("population/*.safetensors"))) == 1
    module = RLModule.from_checkpoint(tmp_path / MODULES / "member_3")
    np.testing.assert_array_equal(module.get_state()["actor"], actors[3])

    loaded_iterations = []
    restored = build_algorithm(
        create_small_config(**settings).callbacks(
            on_checkpoint_loaded=lambda algorithm: loaded_iterations.append(algorithm.iteration)
        )
    )
    train_iterations(restored, 1)
    restored.restore(str(tmp_path))
    assert loaded_iterations == [3]
    from_arrays = build_algorithm(**settings)
    from_arrays.set_arrays(arrays)
    from_state = build_algorithm(**settings)
    from_state.set_state(state)
    rebuilt = LIPO.from_checkpoint(str(tmp_path))
    for algorithm in (restored, from_arrays, from_state, rebuilt):
        result = train_iterations(algorithm, 3)
        assert_arrays_equal(get_model_arrays(algorithm), get_model_arrays(uninterrupted))
        for key in ("training_iteration", "num_env_steps_sampled_lifetime", "self_play_return", "lr"):
            assert result[key] == expected[key]
    rebuilt.stop()


def test_a_checkpoint_pickles_only_public_classes(build_algorithm, tmp_path):
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    build_algorithm("games:memory").save(str(tmp_path))
    for path in tmp_path.rglob("*.pkl"):
        with path.open("rb") as file:
            RecordingUnpickler(file).load()
    assert {name.removeprefix("lipo_rllib.rllib.") for name in names if name.startswith("lipo")} == {
        "algorithm.LIPO",
        "config.LIPOConfig",
        "env_runner.LIPOEnvRunner",
        "rl_module.MemberModule",
    }


def test_one_member_is_restored_from_anothers_checkpoint(build_algorithm, tmp_path):
    algorithm = build_algorithm()
    algorithm.save(str(tmp_path))
    expected = algorithm.get_population().actors[[0, 3, 2, 3]]
    algorithm.restore_from_path(tmp_path / MODULES / "member_3", component=f"{MODULES}/member_1")
    np.testing.assert_array_equal(get_model_arrays(algorithm)["learner/actor"], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"population_size": 3}, "population_size=4, not 3"), ({"hidden_sizes": [8]}, "other sizes")],
)
def test_a_checkpoint_of_other_sizes_is_rejected(build_algorithm, change, message):
    with pytest.raises(InputError, match=message):
        build_algorithm(**change).set_arrays(build_algorithm().get_arrays())


def test_a_newer_format_is_rejected(build_algorithm):
    algorithm = build_algorithm()
    with pytest.raises(InputError, match="format version 3"):
        algorithm.set_state(algorithm.get_state() | {"lipo_format_version": 3})


def test_a_format_1_checkpoint_opens_whole_and_continues(build_algorithm, released_outputs):
    path = str(released_outputs / "rllib-checkpoint")
    expected = dict(np.load(released_outputs / "rllib-checkpoint-arrays.npz"))
    rebuilt = LIPO.from_checkpoint(path)
    assert rebuilt.settings.lr == {140: 0.003, 220: 0.0003}
    assert rebuilt.config.sample_timeout_s == "auto"
    sizes = rebuilt.settings.model_dump(
        include={*SIZED_SETTINGS, "hidden_sizes", "population_size", "precision"}
    )
    restored = build_algorithm(LIPOConfig().environment("pmr-circle").training(iterations="auto", **sizes))
    assert restored.settings.lr == "auto"
    restored.restore(path)
    from_arrays = build_algorithm(rebuilt.config)
    from_arrays.set_arrays(expected)
    del expected["notes/json"]
    for algorithm in (rebuilt, restored):
        arrays = algorithm.get_arrays()
        assert_arrays_equal({key: arrays[key] for key in expected}, expected)
    for algorithm in (from_arrays, rebuilt, restored):
        result = algorithm.train()
        assert (result["training_iteration"], result["num_env_steps_sampled_lifetime"]) == (7, 2800)
        assert result["timers"].keys() == {"env_runner_sampling_timer", "learner_update_timer"}
        assert_arrays_equal(get_model_arrays(algorithm), get_model_arrays(from_arrays))
    rebuilt.stop()


def test_a_format_1_module_acts_as_its_population_does(released_outputs, tmp_path):
    path = released_outputs / "rllib-checkpoint"
    module = RLModule.from_checkpoint(path / MODULES / "member_0")
    module.save_to_path(tmp_path / "saved-again")
    agent = Population.load(path)[0].agent(seat=1, latent=2, deterministic=True)
    observations = np.random.default_rng(0).normal(scale=30, size=(50, 14)).astype(np.float32)
    expected = [agent.act(observation) for observation in observations]
    assert len(set(expected)) > 1
    for loaded_module in (
        module,
        RLModule.from_checkpoint(path / MODULES)["member_0"],
        RLModule.from_checkpoint(tmp_path / "saved-again"),
    ):
        outputs = loaded_module.forward_inference({"obs": torch.tensor(observations), "seat": 1, "latent": 2})
        assert outputs["actions"].tolist() == expected
