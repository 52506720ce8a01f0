"""Slow and noisy partners of a generalist."""

import numpy as np
import pytest
from following import FOLLOWING_ENV, SMALL_GENERALIST_SETTINGS, save_partners
from games import unit_box
from gymnasium.spaces import Discrete, MultiDiscrete
from numpy.testing import assert_allclose
from trainers import create_trainer, run_iterations

from lipo_envs import BatchedEnv, InputError
from lipo_envs.core.action_layout import ActionPart
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.methods.generalist.partner_noise import PartnerNoiseController, sample_legal_actions
from lipo_rllib.rollout.env_stepper import EnvStepper

ENV_COUNT = 2000
CHOSEN_ACTION = 13


class EndlessEnv(BatchedEnv):
    def __init__(self, action_space, masked=False):
        super().__init__(ENV_COUNT, [unit_box(1)] * 2, [action_space] * 2, masked=masked)

    def reset(self, games, seeds):
        pass

    def step(self, actions):
        pass


def create_controller(env, **settings):
    return PartnerNoiseController(
        resolve_settings({"env": "a:b", "method": "generalist"} | settings), env.layout
    )


def sample_actions(legal_flags=None, **settings):
    """Return `[step, env, seat]` actions, from 10 to 13. Both seats choose 13, and seat 1 is the partner."""
    env = EndlessEnv(Discrete(4, start=10), masked=legal_flags is not None)
    if legal_flags is not None:
        env.action_masks[:] = legal_flags
    stepper = EnvStepper(env, "endless", [create_controller(env, **settings)], 0, 1000)
    stepper.start_episodes(np.tile([0, 1], (ENV_COUNT, 1)))
    actions = []
    for _ in range(100):
        stepper.actions[:] = CHOSEN_ACTION
        stepper.step_envs()
        actions.append(stepper.actions[..., 0].copy())
    return np.array(actions)


def compute_frequencies(actions):
    return np.bincount(actions.ravel() - 10, minlength=4) / actions.size


def test_each_episode_has_its_own_noop_probability_and_members_are_unchanged():
    actions = sample_actions(partner_noop=0.8, noop_action=11)
    assert (actions[..., 0] == CHOSEN_ACTION).all()
    assert_allclose(compute_frequencies(actions[..., 1]), [0, 0.4, 0, 0.6], atol=0.02)
    episode_rates = (actions[..., 1] == 11).mean(axis=0)
    assert_allclose(np.quantile(episode_rates, [0.25, 0.5, 0.75]), [0.2, 0.4, 0.6], atol=0.03)


def test_pauses_have_log_uniform_lengths_and_keep_the_share_of_noops():
    is_noop = sample_actions(partner_noop=1, partner_pause=16, noop_action=11)[..., 1] == 11
    assert is_noop.mean() == pytest.approx(0.5, abs=0.02)
    change_steps = np.arange(1, 100)[:, None] * (is_noop[1:] != is_noop[:-1])
    run_lengths = np.gcd.reduce(change_steps)
    assert run_lengths[(change_steps > 0).sum(axis=0) > 3].max() == 16
    # A length rounds to 1 with probability log 1.5 / log 16.
    assert (run_lengths == 1).mean() == pytest.approx(0.146, abs=0.025)


def test_a_share_of_the_episodes_is_random_throughout():
    is_chosen = sample_actions(partner_random=0.3)[..., 1] == CHOSEN_ACTION
    is_random = ~is_chosen.all(axis=0)
    assert is_random.mean() == pytest.approx(0.3, abs=0.03)
    assert is_chosen[:, is_random].mean() == pytest.approx(0.25, abs=0.01)


def test_the_noop_takes_precedence_over_a_random_action():
    actions = sample_actions(partner_noop=1, partner_noise=0.8, noop_action=10)
    # Half are no-ops. Of the rest 0.4 are random, which gives each action 0.05.
    assert_allclose(compute_frequencies(actions[..., 1]), [0.55, 0.05, 0.05, 0.35], atol=0.02)


def test_no_illegal_action_is_taken():
    actions = sample_actions([0, 1, 0, 1], partner_noop=1, partner_noise=1, noop_action=10)
    assert set(np.unique(actions)) == {11, 13}
    assert compute_frequencies(actions[..., 1])[1] == pytest.approx(0.25, abs=0.02)


def test_each_value_of_an_action_is_sampled_among_its_own_legal_choices():
    part = ActionPart(MultiDiscrete([3, 2], start=[5, 0]), first_mask_column=1)
    masks = np.array([[0, 1, 0, 1, 0, 1]] * 2, bool)
    uniforms = np.array([[0.49, 0.01], [0.51, 0.99]])
    assert sample_legal_actions(part, uniforms, masks).tolist() == [[5, 1], [7, 1]]
    assert sample_legal_actions(part, uniforms, None).tolist() == [[6, 0], [6, 1]]


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (Discrete(4), {"partner_noop": 0.5}, "needs noop_action"),
        (Discrete(4), {"partner_noop": 0.5, "noop_action": 4}, r"noop_action=4 is not valid.*Discrete\(4\)"),
        (unit_box(2), {"partner_noise": 0.5}, "needs discrete actions"),
    ],
)
def test_invalid_settings_are_rejected(space, settings, message):
    with pytest.raises(InputError, match=message):
        create_controller(EndlessEnv(space), **settings)


@pytest.mark.parametrize(("sampling", "expected_outcomes"), [("even", {0, 3}), ("own", {3})])
def test_training_partners_are_slow_except_for_best_responses(tmp_path, sampling, expected_outcomes):
    settings = SMALL_GENERALIST_SETTINGS | {"cross_play_games": 200, "partner_noop": 1, "noop_action": 0}
    partners = [save_partners(tmp_path / "a", 3)]
    trainer = create_trainer(
        FOLLOWING_ENV, method="generalist", partners=partners, partner_sampling=sampling, **settings
    )
    run_iterations(trainer, 1)
    outcomes = trainer.get_last_sample().episodes.outcomes
    assert set(outcomes[outcomes >= 0].tolist()) == expected_outcomes
