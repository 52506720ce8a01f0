import json
import pickle

import pytest
from pydantic import BaseModel
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.tune.utils import flatten_dict
from small_runs import create_small_config

from lipo_rllib import InputError, LIPOConfig
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.methods import Method
from lipo_rllib.rllib.learner import LIPOLearner

ENV = "cmg-s"


@pytest.mark.parametrize(
    "create_config",
    [
        lambda: LIPOConfig().environment(ENV).training(population_size=4),
        lambda: LIPOConfig().training(population_size=4).environment(ENV),
        lambda: LIPOConfig().environment("pmr-line").training(population_size=4).environment(ENV),
        lambda: LIPOConfig().training(population_size=9).environment(ENV).training(population_size=4),
        lambda: LIPOConfig.from_dict({"population_size": 4, "env": ENV}),
        lambda: LIPOConfig.from_dict(LIPOConfig().training(population_size=4).to_dict() | {"env": ENV}),
        lambda: LIPOConfig.from_dict(LIPOConfig().environment(ENV).to_dict() | {"population_size": 4}),
        lambda: pickle.loads(pickle.dumps(LIPOConfig().training(population_size=4))).copy().environment(ENV),
    ],
)
def test_the_preset_follows_env_and_the_users_value_wins(create_config):
    assert resolve_settings({"env": ENV}).population_size != 4
    assert create_config().settings() == resolve_settings({"env": ENV, "population_size": 4})
    create_config().validate()


def test_rllibs_own_methods_set_our_settings():
    config = LIPOConfig().env_runners(num_env_runners=2, rollout_fragment_length=7).learners(num_learners=1)
    settings = config.debugging(seed=5).training(gamma=0.5).environment(ENV).settings()
    assert (settings.num_env_runners, settings.rollout_fragment_length, settings.num_learners) == (2, 7, 1)
    assert (settings.seed, settings.gamma) == (5, 0.5)


def test_environment_options_are_merged_and_the_users_dict_is_unchanged():
    options = {"a": 1, "b": 1}
    config = LIPOConfig().training(env_config=options).environment(env_config={"b": 2})
    config.update_from_dict({"env_config.c": 3, "env_config": {"d": 4}})
    assert config.env_config == {"a": 1, "b": 2, "c": 3, "d": 4}
    assert options == {"a": 1, "b": 1}


def test_a_schedule_survives_a_searchers_flattening_and_json():
    config_dict = create_small_config(lr={0: 0.1, 10: 0.2}).to_dict()
    assert flatten_dict(config_dict, prevent_delimiter=True)["lr/10"] == 0.2
    config = LIPOConfig.from_dict(config_dict | {"lr": json.loads(json.dumps(config_dict["lr"]))})
    assert config.settings() == create_small_config(lr={0: 0.1, 10: 0.2}).settings()


@pytest.mark.parametrize(
    ("key", "nearest"), [("lamda_xp", "lambda_xp"), ("evaluation_intervall", "evaluation_interval")]
)
def test_a_misspelt_key_is_rejected_with_the_nearest_name(key, nearest):
    with pytest.raises(InputError, match=f"'{key}'. Did you mean '{nearest}'"):
        LIPOConfig().training(**{key: 1})


def test_an_unknown_key_or_attribute_is_rejected_without_a_users_method():
    config = create_small_config()
    config.epochs = 3
    for invalid_config in (config, create_small_config(epochs=3)):
        with pytest.raises(InputError, match="'epochs'"):
            invalid_config.build_algo()


class BonusSettings(BaseModel):
    entropy_bonus: float = 0.0


class Bonus(Method):
    settings_class = BonusSettings


BONUS = f"{__name__}:Bonus"


@pytest.mark.parametrize(
    "create_config",
    [
        lambda: create_small_config(method=BONUS).training(entropy_bonus=2),
        lambda: create_small_config(entropy_bonus=2).training(method=BONUS),
        lambda: LIPOConfig.from_dict(create_small_config(entropy_bonus=2).to_dict() | {"method": BONUS}),
        lambda: LIPOConfig.from_dict(
            create_small_config(entropy_bonus=1, method=BONUS).to_dict() | {"entropy_bonus": 2}
        ),
    ],
)
def test_the_settings_of_a_users_method_pass_through_in_any_order(build_algorithm, create_config):
    assert build_algorithm(create_config()).settings.entropy_bonus == 2


class PerEnvironment(RLlibCallback):
    def on_environment_created(self, **kwargs):
        pass


class CustomLoss(LIPOLearner):
    def compute_loss_for_module(self, **kwargs):
        pass


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.training(train_batch_size_per_learner=64), "per_learner. Use self_play_games"),
        (lambda c: c.training(minibatch_size=64), "Use num_minibatches"),
        (lambda c: c.training(model={"fcnet_hiddens": [8]}), "model. Use hidden_sizes"),
        (lambda c: c.training(grad_clip_by="value"), "grad_clip_by. Leave it unset"),
        (lambda c: c.training(learner_class=dict), "learner_class must be a subclass of .*LIPOLearner"),
        (lambda c: c.training(num_learners=5), "num_learners=5 is more than population_size=4"),
        (lambda c: c.training(lr=-1), "lr=-1 is not valid"),
        (lambda c: c.rl_module(model_config={"use_lstm": True}), "memory_size"),
        (lambda c: c.env_runners(num_envs_per_env_runner=8), "Use self_play_games"),
        (lambda c: c.env_runners(explore=False), "explore"),
        (lambda c: c.evaluation(evaluation_num_env_runners=1), "evaluation_num_env_runners"),
        (lambda c: c.evaluation(evaluation_config={"seed": 1}), "evaluation_config"),
        (lambda c: c.multi_agent(policies={"a", "b"}), "Use population_size"),
        (lambda c: c.resources(num_gpus=1), "Use num_gpus_per_learner"),
        (lambda c: c.reporting(min_time_s_per_iteration=5), "min_time_s_per_iteration"),
        (lambda c: c.env_runners(sample_timeout_s=0), "sample_timeout_s must be positive"),
        (lambda c: c.training(learner_class=CustomLoss), "compute_loss_for_module would never be called"),
        (lambda c: c.callbacks(on_environment_created=print), "on_environment_created"),
        (lambda c: c.callbacks(PerEnvironment), "PerEnvironment.on_environment_created would never be"),
    ],
)
def test_an_option_without_effect_is_rejected(change, message):
    with pytest.raises(InputError, match=message):
        change(create_small_config()).build_algo()


def test_the_usual_boilerplate_is_accepted():
    config = create_small_config().framework("torch").resources(num_gpus=0).env_runners(sample_timeout_s=None)
    config.api_stack(enable_rl_module_and_learner=True, enable_env_runner_and_connector_v2=True).validate()
    assert config.settings() == create_small_config().settings()
