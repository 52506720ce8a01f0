"""Small trainers, and the steps of `Trainer.run_iteration` one at a time."""

from unittest.mock import patch

import numpy as np

from lipo_rllib import Trainer, evaluate
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.training.iteration_planning import compute_coefficient
from lipo_rllib.training.method_factory import build_method
from lipo_rllib.training.placement import Assignment
from lipo_rllib.training.postprocessing import TrainingContext
from lipo_rllib.training.worker import Worker
from lipo_rllib.training.worker_handles import LocalHandle

SMALL_SETTINGS = {
    "population_size": 4,
    "hidden_sizes": [16],
    "self_play_games": 3,
    "cross_play_games": 4,
    "probe_games": 2,
    "rollout_fragment_length": 5,
    "num_epochs": 1,
    "num_minibatches": 2,
    "precision": "float32",
}
#: The settings of an environment of each kind.
ENV_SHAPES = {
    "constant": {"env": "cmg-toy"},
    "truncated": {"env": "pmr-line", "rollout_fragment_length": 30},
    "recurrent": {"env": "games:memory", "memory_size": 4},
    "masks": {"env": "games:turns", "memory_size": 4},
    "pixels": {"env": "games:spaces_game", "env_config": {"observation": "image", "action": "box"}},
    "mixed seats": {"env": "games:mixed_seats"},
    "three seats": {"env": "games:three_players"},
}


class InProcessPlacement:
    """Several workers in this process, each of which samples and updates its own members."""

    def __init__(self, worker, worker_count):
        self.local_handle = LocalHandle(worker)
        self.handles = [self.local_handle]
        for _ in range(worker_count - 1):
            self.handles.append(
                LocalHandle(Worker(worker.method, worker.source, worker.device, is_remote=True))
            )

    def assign_workers(self, iteration):
        return Assignment(self.handles, None, thread_count=1)

    def close(self):
        for handle in self.handles:
            handle.close()


def create_trainer(env, worker_count=1, **settings):
    """Return a trainer that stays in this process, and on the CPU."""
    settings = {"env": env, "num_processes": 1, "device": "cpu"} | settings
    if worker_count == 1:
        return Trainer(settings)
    return Trainer(settings, create_placement=lambda worker: InProcessPlacement(worker, worker_count))


def create_small_trainer(env, **settings):
    return create_trainer(env, **SMALL_SETTINGS | settings)


def create_toy_trainer(method, **settings):
    """`cmg-toy` has three solutions, with returns of 1, 2 and 3. Self-play alone finds the last."""
    return create_trainer(
        "cmg-toy", method=method, seed=100, self_play_games=64, cross_play_games=64, **settings
    )


def create_method(env, env_class=None, **overrides):
    """Return the validated method for `env`, which is only a name if `env_class` is given."""
    settings = resolve_settings({"env": env, **overrides})
    creator = None if env_class is None else lambda _: env_class()
    return build_method(settings.create_env_source(creator), settings)


def run_iterations(trainer, iteration_count):
    """Return the metrics of the last one."""
    for _ in range(iteration_count):
        metrics = trainer.run_iteration()
    return metrics


def run_until_finished(trainer):
    """Return the metrics of the last iteration."""
    while not trainer.is_finished:
        metrics = trainer.run_iteration()
    return metrics


def evaluate_trainer(trainer, episodes=100):
    return evaluate(trainer.get_population(), episodes=episodes)


def collect_sample(trainer):
    """Collect and return a sample as an iteration would, without an update."""
    trainer.load_edited_actors()
    trainer.workers.assign_shards(trainer.iteration)
    policy_mapping = trainer.plan.build_policy_mapping(trainer.method.plan)
    summary = trainer.workers.collect_sample(
        trainer.actors.numpy(),
        policy_mapping,
        trainer.iteration,
        compute_coefficient(trainer, "reward_shaping"),
    )
    trainer.statistics.record_episodes(summary.episodes)
    return trainer.get_last_sample()


def postprocess_sample(trainer, sample):
    """Return what the update would receive of `sample`."""
    method = trainer.method
    context = TrainingContext(
        trainer.actors, trainer.statistics, trainer.iteration, method.state, trainer.progress
    )
    summary = method.summarize_shard(sample)
    return sample.merge_columns(method.postprocess_sample(summary, context).select_changed_columns(summary))


def copy_trainable_weights(trainer, device="cpu"):
    """Return a copy of the model state, in which the networks require gradients."""
    networks = trainer.method.objective.networks
    return {
        name: tensor.to(device, copy=True).requires_grad_(name in networks)
        for name, tensor in trainer.model_state.items()
    }


def iterate_minibatches(trainer, weights, sample, coefficients=None):
    objective = trainer.method.objective
    inputs = objective.load_sample(weights, sample, np.random.default_rng(0))
    return objective.iterate_minibatches(weights, inputs, coefficients or trainer.plan)


def prepare_batch(trainer, weights, sample):
    """Return PPO's `[model, time, sequence, ...]` columns."""
    objective = trainer.method.objective
    inputs = objective.load_sample(weights, sample, np.random.default_rng(0))
    return objective.prepare_batch(weights, inputs, trainer.plan)


def compute_advantage_weights(trainer, sample):
    """Return the `[model, time, sequence]` weights that the update gives the advantages of `sample`."""
    objective = trainer.method.objective
    with patch.object(objective, "advantage_weight_hook", wraps=objective.advantage_weight_hook) as hook:
        batch = prepare_batch(trainer, copy_trainable_weights(trainer), postprocess_sample(trainer, sample))
    return trainer.method.pushes(*hook.call_args.args).expand_as(batch["advantages"])


def assert_same_state(trainer, expected_trainer):
    """Compare every checkpoint array but the elapsed time."""
    arrays = trainer.get_arrays()
    expected_arrays = expected_trainer.get_arrays()
    assert arrays.keys() == expected_arrays.keys()
    for key in arrays.keys() - {"counters/seconds"}:
        np.testing.assert_array_equal(arrays[key], expected_arrays[key], err_msg=key)
