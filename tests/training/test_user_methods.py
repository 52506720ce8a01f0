"""Each documented extension point of `Method` takes effect in the real training loop."""

import numpy as np
import pytest
import torch
from pydantic import BaseModel, Field
from trainers import (
    assert_same_state,
    collect_sample,
    compute_advantage_weights,
    create_small_trainer,
    run_iterations,
)

from lipo_envs import InputError
from lipo_rllib.methods import Method
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.matchmaking import Matchmaker
from lipo_rllib.training.postprocessing import SamplePostprocessor
from lipo_rllib.training.ppo_objective import PPOObjective

#: Matching actions 0, 1 and 2 give 1, 2 and 4, so self-play alone chooses action 2.
BLOCKS = {"block_sizes": [1, 1, 1], "payoffs": [1, 2, 4]}


def create_user_trainer(method_class, env="cmg-toy", **settings):
    return create_small_trainer(env, method=f"{method_class.__module__}:{method_class.__name__}", **settings)


def train_preferred_actions(method_class, **settings):
    """Return each member's most probable action in BLOCKS."""
    trainer = create_user_trainer(method_class, env_config=BLOCKS, lr=0.02, self_play_games=24, **settings)
    run_iterations(trainer, 12)
    observation = np.ones(1, np.float32)
    return [member.agent(deterministic=True).act(observation) for member in trainer.get_population()]


def add_action_bonus(sample, bonus):
    """Reward member n for action n % 3."""
    is_preferred = sample.steps["actions"][..., 0] == sample.member_indices % 3
    return sample.with_steps(rewards=sample.steps["rewards"] + bonus * is_preferred)


def test_the_base_method_is_self_play():
    assert train_preferred_actions(Method) == [2, 2, 2, 2]


class BonusSettings(BaseModel):
    action_bonus: float = Field(10, ge=0)


class Reviewing(Method):
    settings_class = BonusSettings

    def review(self, sample, actors, estimates, iteration):
        return add_action_bonus(sample, self.settings.action_bonus)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_review_changes_the_sample_that_is_trained_on(worker_count):
    assert train_preferred_actions(Reviewing, worker_count=worker_count) == [0, 1, 2, 0]


def test_own_settings_get_defaults_and_conversion():
    assert create_user_trainer(Reviewing).settings.action_bonus == 10
    assert create_user_trainer(Reviewing, action_bonus="2.5").settings.action_bonus == 2.5
    assert train_preferred_actions(Reviewing, action_bonus=0) == [2, 2, 2, 2]


class Shadowing(Method):
    class settings_class(BaseModel):
        gamma: float = 0.5


class CustomPolicy(Policy):
    pass


class CustomPolicyMethod(Method):
    def make_policy(self, layout):
        return CustomPolicy(layout, [8], num_latents=1)


@pytest.mark.parametrize(
    ("method_class", "settings", "message"),
    [
        (Reviewing, {"action_bonus": -1}, "action_bonus.*greater than or equal to 0"),
        (Reviewing, {"action_bonuss": 1}, "action_bonuss.*action_bonus"),
        (Method, {"action_bonus": 1}, "setting.*action_bonus"),
        (Shadowing, {}, "declares built-in settings again: gamma"),
        (CustomPolicyMethod, {}, "policy is a CustomPolicy, and is loaded as a Policy"),
        (BonusSettings, {}, r"must name a subclass of lipo_rllib\.methods\.Method"),
    ],
)
def test_an_invalid_method_or_setting_is_rejected_before_training(method_class, settings, message):
    with pytest.raises(InputError, match=message):
        create_user_trainer(method_class, **settings)


class Penalizing(Method):
    def penalty(self, data, distribution, log_probs):
        return -10 * distribution.log_prob(torch.ones_like(data["actions"]).mT)


class Minimizing(Method):
    def pushes(self, coefficients, steps):
        return torch.where(steps["member_indices"] == 0, -1.0, 1.0)


def test_penalty_enters_the_loss():
    assert train_preferred_actions(Penalizing) == [1, 1, 1, 1]


def test_pushes_weigh_the_advantages():
    trainer = create_user_trainer(Minimizing, env_config=BLOCKS, lr=0.02, self_play_games=24)
    run_iterations(trainer, 12)
    minimized_return, *maximized_returns = trainer.statistics.returns().diagonal()
    assert minimized_return < 7 / 9 < 3 < min(maximized_returns)  # random play gets 7/9


class NextMemberRival(Method):
    cross_play = True

    def partner_weights(self, estimates):
        return np.roll(np.eye(self.plan.members), 1, axis=1)


class NextMemberMatchmaker(Matchmaker):
    def compute_partner_weights(self, statistics):
        return np.roll(np.eye(self.settings.population_size), 1, axis=1)


class OwnMatchmaker(Method):
    cross_play = True
    matchmaker_class = NextMemberMatchmaker


@pytest.mark.parametrize("method_class", [NextMemberRival, OwnMatchmaker])
def test_partner_weights_choose_the_rivals(method_class):
    trainer = create_user_trainer(method_class, lambda_xp=0.5)
    trainer.run_iteration()
    partners = trainer.get_last_sample().frames["partners"][0].reshape(4, -1)
    assert partners.tolist() == [[member] * 6 + [(member + 1) % 4] * 4 for member in range(4)]


def test_cross_play_never_penalizes_play_with_the_members_own_copy():
    """Mixed play is LIPO's alone. With the default weights, it would train a member to fail with itself."""
    trainer = create_user_trainer(NextMemberRival, "pmr-circle", lambda_xp=0.5, rollout_fragment_length=60)
    sample = collect_sample(trainer)
    is_self_play = (sample.frames["partners"][:60] == sample.member_indices).reshape(60, 4, 10)
    assert is_self_play[..., :6].all() and not is_self_play[..., 6:].any()
    assert (compute_advantage_weights(trainer, sample) == torch.tensor([1] * 6 + [-0.5] * 4)).all()


class ActionBonus(SamplePostprocessor):
    column_names = ("actions", "rewards")

    def process_sample(self, sample, context):
        assert sample.frames == {} and sample.steps.keys() == {"actions", "rewards"}
        return add_action_bonus(sample, 10)


class OwnPostprocessor(Method):
    def create_postprocessors(self, env):
        return [ActionBonus()]


class FirstActionObjective(PPOObjective):
    def compute_extra_loss(self, columns, distribution, log_probs):
        return -10 * distribution.log_prob(torch.zeros_like(columns["actions"]).mT)


class OwnObjective(Method):
    objective_class = FirstActionObjective


def test_a_postprocessor_receives_its_columns_and_changes_the_sample():
    assert train_preferred_actions(OwnPostprocessor, worker_count=2) == [0, 1, 2, 0]


def test_an_objective_replaces_the_loss():
    assert train_preferred_actions(OwnObjective) == [0, 0, 0, 0]


class Paired(Method):
    def group_size(self):
        return 2

    def actors(self, weights):
        return weights["actor"].repeat_interleave(2, dim=0)


def test_group_size_and_actors_make_several_members_from_one_model():
    trainer = create_user_trainer(Paired)
    initial_actors = trainer.actors.clone()
    trainer.run_iteration()
    actors = trainer.get_population().actors
    assert len(trainer.model_state["actor"]) == 2
    assert torch.equal(actors[0::2], actors[1::2])
    assert not torch.equal(actors[0], actors[2])
    assert (actors != initial_actors).any(dim=1).all()
    with pytest.raises(InputError, match="population_size=3 is no multiple"):
        create_user_trainer(Paired, population_size=3)


class Stateful(Method):
    def review(self, sample, actors, estimates, iteration):
        self.state["review_count"] = self.state.get("review_count", np.zeros(1)) + 1
        return sample

    def figures(self, estimates):
        return {"review_count": self.state["review_count"].item()}

    def survivors(self, estimates, iteration):
        return [1, 2]

    def final_members(self, actors):
        return actors.flip(0)


def test_survivors_are_not_restarted():
    trainer = create_user_trainer(Stateful, restart_at=[2])
    run_iterations(trainer, 3)
    assert trainer.statistics.ages.tolist() == [1, 3, 3, 1]


def test_final_members_are_the_population():
    trainer = create_user_trainer(Stateful)
    trainer.run_iteration()
    assert torch.equal(trainer.get_population().actors, trainer.actors[[3, 2, 1, 0]])


def test_figures_enter_the_metrics_and_state_survives_a_checkpoint():
    trainer = create_user_trainer(Stateful)
    assert run_iterations(trainer, 2)["review_count"] == 2
    resumed_trainer = create_user_trainer(Stateful)
    resumed_trainer.set_arrays(trainer.get_arrays())
    assert resumed_trainer.run_iteration()["review_count"] == trainer.run_iteration()["review_count"] == 3
    assert_same_state(resumed_trainer, trainer)
