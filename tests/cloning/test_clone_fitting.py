"""What a clone learns, on datasets of pmr-line's spaces with known answers."""

import numpy as np
import pytest
import torch

from lipo_envs.source import EnvSource
from lipo_rllib.cloning import fitting
from lipo_rllib.cloning.dataset import Dataset
from lipo_rllib.cloning.settings import CloneSettings

SOURCE = EnvSource("pmr-line")
WAIT = 0


@pytest.fixture(autouse=True)
def use_short_iterations(monkeypatch):
    monkeypatch.setattr(fitting, "MINIBATCHES_PER_ITERATION", 16)


def make_dataset(first_values, actions, episode_count=4, source=SOURCE):
    """Return rows of seat 0 whose observations are zero but for their first value."""
    layout = source.make(1).layout
    observations = np.zeros((len(actions), layout.observation_size), np.float32)
    observations[:, 0] = first_values
    episode_indices = np.arange(len(actions)) * episode_count // len(actions)
    return Dataset(
        source, layout, observations, np.array(actions), np.zeros(len(actions), int), episode_indices
    )


def fit_small_clone(dataset, **overrides):
    return fitting.fit_clone(dataset, CloneSettings(**{"hidden_sizes": [16], "lr": 0.03} | overrides))


def compute_probabilities(result, observations):
    module = result.population[0].to_torch()
    return module(torch.as_tensor(observations))["probabilities"].detach().numpy()


@pytest.mark.parametrize(("wait_weight", "expected"), [(1, 0.8), (0.25, 0.5)])  # 0.8 w / (0.8 w + 0.2)
def test_a_clone_waits_as_often_as_the_weighted_recording(wait_weight, expected):
    dataset = make_dataset(0, [WAIT, WAIT, WAIT, WAIT, 3] * 8)
    result = fit_small_clone(dataset, wait_weight=wait_weight, iterations=12, lr=0.1, weight_decay=0)
    probabilities = compute_probabilities(result, dataset.observations[:1])[0]
    assert probabilities[[WAIT, 3]] == pytest.approx([expected, 1 - expected], abs=0.04)
    assert result.agreement == pytest.approx(expected**2 + (1 - expected) ** 2, abs=0.04)
    assert result.population.iteration == 12


def test_the_clone_learns_the_held_back_episode_and_the_validation_model_does_not():
    dataset = make_dataset([-1, -1, 1, 1], [1, 1, 2, 2], episode_count=2)
    result = fit_small_clone(dataset, iterations=5)
    assert compute_probabilities(result, dataset.observations)[range(4), dataset.actions].min() > 0.9
    assert result.agreement < 0.2  # the agreement of uniform actions


def test_early_stopping_returns_the_iteration_of_highest_agreement(monkeypatch):
    agreements = iter([0.1, 0.5, 0.4, 0.6, 0.6, 0.3, 0.2, 0.9])
    dataset = make_dataset([-1, 1] * 4, [1, 2] * 4)
    expected = fit_small_clone(dataset, iterations=4).population
    monkeypatch.setattr(fitting, "EARLY_STOPPING_ITERATIONS", 3)
    monkeypatch.setattr(fitting._Learner, "compute_agreement", lambda *_: next(agreements))
    result = fit_small_clone(dataset)
    assert (result.population.iteration, result.agreement, list(agreements)) == (4, 0.6, [0.9])
    assert torch.equal(result.population.actors, expected.actors)


def test_a_value_that_never_varied_has_no_effect():
    dataset = make_dataset([-1, 1] * 4, [1, 2] * 4)
    result = fit_small_clone(dataset, iterations=2)
    changed_observations = dataset.observations.copy()
    changed_observations[:, 1:] = 7
    probabilities = compute_probabilities(result, changed_observations)
    assert np.array_equal(probabilities, compute_probabilities(result, dataset.observations))
    assert probabilities.argmax(1).tolist() == [1, 2] * 4


def test_a_kitchen_that_is_wide_enough_to_be_an_image_is_cloned(monkeypatch):
    monkeypatch.setattr(fitting, "MINIBATCH_SIZE", 4)
    grid = "\n".join(["XPODS" + "X" * 11, "X12" + " " * 12 + "X", "X" * 16])
    source = EnvSource("overcooked-ai", {"layout": {"grid": grid}})
    dataset = make_dataset(0, [1, 2] * 4, source=source)
    dataset.observations[1::2] = 20
    result = fit_small_clone(dataset, iterations=4, lr=0.01)
    assert result.population.policy.images
    assert compute_probabilities(result, dataset.observations).argmax(1).tolist() == [1, 2] * 4
