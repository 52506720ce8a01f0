import itertools
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from trainers import (
    collect_sample,
    copy_trainable_weights,
    create_trainer,
    iterate_minibatches,
    postprocess_sample,
    run_iterations,
)

from lipo_envs import BatchedEnv
from lipo_rllib.methods.trajedi import method as trajedi
from lipo_rllib.methods.trajedi.divergence import compute_jensen_shannon

TRAJEDI_SETTINGS = {"method": "trajedi", "population_size": 3, "hidden_sizes": [8], "precision": "float32"}
SMALL_BATCH = {
    "self_play_games": 4,
    "cross_play_games": 1,
    "probe_games": 2,
    "rollout_fragment_length": 4,
    "num_epochs": 1,
    "num_minibatches": 4,
}


class PreviousActionEnv(BatchedEnv):
    """Three steps without rewards. Each seat observes the other's last action, and seat 1 skips step 2."""

    ACTING = np.array([[True, True], [True, False], [True, True], [True, True]])

    def __init__(self, num_games):
        super().__init__(num_games, [spaces.Box(-1, 1, (1,))] * 2, [spaces.Discrete(2)] * 2)
        self.step_counts = np.zeros(num_games, np.int64)

    def reset(self, games, seeds):
        self.step_counts[games] = 0
        self.observations[games] = 0
        self.acting[games] = True

    def step(self, actions):
        self.observations[:] = ((2 * actions - 1) * self.acting[..., None])[:, ::-1]
        self.step_counts += 1
        self.acting[:] = self.ACTING[self.step_counts]
        self.terminated[:] = self.step_counts == 3


def create_trajedi_trainer(env, **settings):
    return create_trainer(env, **TRAJEDI_SETTINGS | settings)


def perturb_actors(trainer):
    trainer.actors += 0.3 * torch.randn(trainer.actors.shape, generator=torch.Generator().manual_seed(1))


def compute_divergence(log_probs, discount, done_times=()):
    done = torch.zeros(log_probs.shape[1:], dtype=torch.bool)
    done[list(done_times)] = True
    return compute_jensen_shannon(log_probs, torch.ones_like(done), done, discount)


def compute_exact_divergence(policy, actors, discount):
    """Return the definition's value, summed over all 32 episodes of PreviousActionEnv."""
    member_count = len(actors)
    acting = torch.tensor(PreviousActionEnv.ACTING[:3]).float()
    episodes = [(*choices[:3], 0, *choices[3:]) for choices in itertools.product([0, 1], repeat=5)]
    actions = torch.tensor(episodes).view(32, 3, 2)
    observations = torch.cat([torch.zeros(32, 1, 2), ((2 * actions - 1) * acting)[:, :2].flip(2)], dim=1)
    seats = torch.arange(2).repeat(member_count, 96)
    one_hots = policy.encode_seats_and_latents(seats, torch.zeros_like(seats))
    inputs = policy.build_inputs(observations.view(1, -1, 1).expand(member_count, -1, -1), one_hots)
    distribution, _ = policy(policy.actor.unpack_weights(actors), inputs, seats, None, None)
    log_probs = distribution.log_prob(actions.view(1, 1, -1).expand(member_count, -1, -1))
    log_probs = log_probs.view(-1, 32, 3, 2) * acting
    times = torch.arange(3)
    kernel = float(discount) ** (times[:, None] - times).abs()
    delta = (kernel @ log_probs).exp()
    trajectory_terms = ((delta / delta.mean(0)).log() * acting).sum(2) / acting.sum(0)
    return (log_probs.sum((2, 3)).exp() * trajectory_terms.mean(2)).sum(1).mean()


@pytest.mark.parametrize(
    ("discount", "done_times", "shares"),
    [
        (0, [], [4 / 5, 1 / 2]),
        (0.5, [], [4 / 5, 2 / 3]),  # the second step inherits odds of √4
        (1, [], [4 / 5, 4 / 5]),
        (1, [0], [4 / 5, 1 / 2]),  # nothing crosses the end of an episode
    ],
)
def test_the_divergence_by_hand(discount, done_times, shares):
    """A member's first action is 4 times as probable for itself as for the other, and its second equally."""
    probs = torch.tensor(
        [[[0.8, 0.1], [0.5, 0.3]], [[0.2, 0.4], [0.5, 0.3]]]
    )  # [member, time, acting member]
    value = compute_divergence(probs.log()[..., None, None], discount, done_times).value
    assert value == pytest.approx(np.log(2 * np.array(shares)).mean(), abs=1e-6)


@pytest.mark.parametrize("discount", [0, 0.5, 1])
def test_the_divergence_is_0_for_identical_members_and_log_n_for_disjoint_ones(discount):
    log_probs = -torch.rand(1, 5, 3, 4, 2, generator=torch.Generator().manual_seed(0))
    assert compute_divergence(log_probs.expand(3, -1, -1, -1, -1), discount).value == pytest.approx(
        0, abs=1e-6
    )
    disjoint_log_probs = log_probs - 1e4 * (1 - torch.eye(3))[:, None, :, None, None]
    assert compute_divergence(disjoint_log_probs, discount).value == pytest.approx(math.log(3))


@pytest.mark.parametrize("discount", [0, 0.5, 1])
def test_gradients_do_not_vanish_in_200_steps(discount):
    noise = torch.randn(2, 200, 2, 4, 2, generator=torch.Generator().manual_seed(0))
    log_probs = math.log(1 / 6) + 0.05 * noise
    assert log_probs.sum(1).exp().max() == 0  # the probabilities underflow outside log space
    _, own_gradient, other_gradients = compute_divergence(log_probs, discount)
    assert own_gradient.isfinite().all() and other_gradients.isfinite().all()
    assert own_gradient.abs().mean() > 1e-4
    assert other_gradients[0, :, 1].max() < -1e-4


@pytest.mark.parametrize(("discount", "fully_scored_member_count"), [(0, 3), (0.5, 2), (1, 3)])
def test_the_update_ascends_the_exact_gradient(discount, fully_scored_member_count, monkeypatch):
    monkeypatch.setattr(trajedi, "MAX_FULLY_SCORED_MEMBERS", fully_scored_member_count)
    trainer = create_trajedi_trainer(
        f"{__name__}:PreviousActionEnv",
        trajedi_discount=discount,
        trajedi_alpha=2,
        entropy_coeff=0,
        num_epochs=1,
        num_minibatches=1,
        self_play_games=10_000,
        rollout_fragment_length=6,
    )
    method = trainer.method
    perturb_actors(trainer)
    trainer.model_state["self_play_critic"].zero_()  # so that the task's advantages are 0
    actors = trainer.actors.clone().requires_grad_()
    exact_divergence = compute_exact_divergence(method.policy, actors, discount)
    (expected_gradient,) = torch.autograd.grad(2 * 3 / 5 * exact_divergence, actors)  # α N / T

    sample = postprocess_sample(trainer, collect_sample(trainer))
    weights = copy_trainable_weights(trainer)
    minibatch = next(iterate_minibatches(trainer, weights, sample))
    loss, _ = method.objective.compute_loss(weights, minibatch, trainer.plan, train_discriminator=False)
    (ascent,) = torch.autograd.grad(-loss.sum(), weights["actor"])

    def compute_relative_errors(gradient):
        return (gradient - expected_gradient).norm(dim=1) / expected_gradient.norm(dim=1)

    assert method.figures(trainer.statistics)["jsd"] == pytest.approx(exact_divergence.item(), rel=0.03)
    assert compute_relative_errors(ascent).max() < 0.06
    ascent_from_own_play = ascent - torch.from_numpy(sample.extras["jsd_gradient"])
    assert compute_relative_errors(ascent_from_own_play).min() > 0.2


def test_without_alpha_it_equals_multi_sp():
    def train_actors(**settings):
        trainer = create_trajedi_trainer("games:turns", **SMALL_BATCH | settings)
        run_iterations(trainer, 3)
        return trainer.actors

    self_play_actors = train_actors(method="multi-sp")
    assert torch.equal(train_actors(trajedi_alpha=0), self_play_actors)
    assert not torch.equal(train_actors(trajedi_alpha=1), self_play_actors)


def test_members_differ_only_with_alpha():
    settings = {
        "method": "trajedi",
        "population_size": 2,
        "env_config": {"block_sizes": [1, 1], "payoffs": [1, 0.8]},
    }
    metrics = run_iterations(create_trainer("cmg-toy", trajedi_alpha=10, **settings), 30)
    assert metrics["solutions"] == 2
    assert metrics["jsd"] > 0.6
    assert metrics["self_play_return"] > 0.8
    control_metrics = run_iterations(create_trainer("cmg-toy", trajedi_alpha=0, **settings), 30)
    assert control_metrics["solutions"] == 1
    assert control_metrics["jsd"] < 0.05


def test_hidden_states_for_other_members_episodes_persist_across_iterations():
    def compute_mean_divergence(fragment_length, iteration_count):
        settings = {"memory_size": 4, "trajedi_discount": 0, "rollout_fragment_length": fragment_length}
        trainer = create_trajedi_trainer("games:memory", env_config={"length": 6}, **SMALL_BATCH | settings)
        perturb_actors(trainer)
        divergences = []
        for _ in range(iteration_count):
            postprocess_sample(trainer, collect_sample(trainer))
            divergences.append(trainer.method.figures(trainer.statistics)["jsd"])
        return np.mean(divergences)

    assert compute_mean_divergence(2, 3) == pytest.approx(compute_mean_divergence(6, 1), rel=1e-4)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("mixed_seats", {}),
        ("three_players", {"entropy_coeff": 2}),  # or members would diverge at random
        ("leaver", {}),
        ("turns", {}),
        ("memory", {"memory_size": 4}),
        ("spaces_game", {"env_config": {"observation": "image", "action": "box"}}),
    ],
)
def test_the_divergence_grows_in_every_env_shape(env, settings):
    def train_divergence(alpha):
        trainer = create_trajedi_trainer(
            f"games:{env}",
            **{"entropy_coeff": 0.02} | SMALL_BATCH | settings,
            lr=0.02,
            gamma=0.97,
            trajedi_alpha=alpha,
        )
        return run_iterations(trainer, 12)["jsd"]

    assert train_divergence(30) > train_divergence(0) + 0.2
