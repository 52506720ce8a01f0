import games
import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModule, RLModuleSpec
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.rllib.utils.spaces.space_utils import batch, unbatch
from small_runs import create_small_config, train_iterations

from lipo_rllib.rllib.rl_module import create_member_spec


def randomize_weights(module):
    torch.manual_seed(0)
    module.set_state({"actor": torch.randn(len(module.actor))})


def test_exploration_samples_as_an_agent_does_and_inference_is_greedy(build_algorithm):
    algorithm = build_algorithm("games:spaces_game", lambda_xp=0, lr=0.02)
    module = algorithm.get_module("member_3")
    train_iterations(algorithm, 8)
    member = algorithm.get_population()[3]
    np.testing.assert_array_equal(module.get_state()["actor"], member.actor)

    observation = games.one_hot(2, 3)
    inputs = {"obs": torch.tensor(observation).expand(600, 3), "seat": 1, "latent": 1}
    outputs = module.forward_exploration(inputs)
    probabilities = outputs["action_dist_inputs"][0].softmax(0).numpy()
    assert 0.5 < probabilities[2] < 1  # untrained, it is 1/3
    agent = member.agent(seat=1, seed=0, latent=1)
    for actions in (outputs["actions"], [agent.act(observation) for _ in range(600)]):
        np.testing.assert_allclose(np.bincount(actions, minlength=3) / 600, probabilities, atol=0.1)
    assert module.forward_inference(inputs)["actions"].tolist() == [2] * 600


def test_a_mask_reaches_the_actions_and_the_logits(build_algorithm):
    module = build_algorithm("cmg-toy").get_module("member_0")
    mask = torch.zeros(20, module.action_space.n)
    mask[:, 1] = 1
    outputs = module.forward_exploration({"obs": torch.zeros(20, 1), "action_mask": mask})
    assert outputs["actions"].tolist() == [1] * 20
    assert torch.equal(outputs["action_dist_inputs"].softmax(1), mask)


class WideBox(games.Game):
    def __init__(self, config):
        super().__init__([games.unit_box(1)] * 2, [spaces.Box(10, 30, (1,), np.float32)] * 2)


def test_rllib_reads_box_distribution_inputs_correctly(build_algorithm):
    algorithm = build_algorithm(create_small_config(WideBox))
    module = algorithm.get_module("member_0")
    module.set_state({"actor": torch.zeros(len(module.actor))})
    # Outputs of 0 mean the middle of the range, with a standard deviation of 0.05 + 1.1 / 2 half ranges.
    outputs = module.forward_inference({"obs": torch.ones(1, 1)})
    distribution = module.get_inference_action_dist_cls().from_logits(outputs["action_dist_inputs"])
    assert (outputs["actions"].item(), distribution.loc.item()) == (20, 20)
    assert distribution.entropy().item() == pytest.approx(torch.distributions.Normal(0, 6).entropy().item())

    frozen_module = create_member_spec(algorithm.get_population()[0], seat=1).build()
    outputs = frozen_module.forward_inference({"obs": torch.ones(1, 1)})
    assert outputs["actions"].item() == 0
    assert outputs["action_dist_inputs"][0].tolist() == pytest.approx([0, np.log(0.6)])


@pytest.mark.parametrize("method", ["lipo", "maven"])
def test_a_saved_recurrent_module_follows_an_agent_through_an_episode(build_algorithm, tmp_path, method):
    algorithm = build_algorithm("games:memory", method=method, memory_size=4, population_size=2)
    algorithm.train()
    if method == "lipo":
        randomize_weights(algorithm.get_module("member_1"))
    algorithm.get_module("member_1").save_to_path(tmp_path)
    module = RLModule.from_checkpoint(tmp_path)
    agent = algorithm.get_population()[1].agent(seat=0, deterministic=True)
    rng = np.random.default_rng(0)
    state = {}
    for reward in rng.normal(size=30):
        observation = rng.normal(size=3).astype(np.float32)
        inputs = {"obs": torch.tensor(observation)[None], "state_in": state, "rewards": reward}
        outputs = module.forward_inference(inputs)
        state = outputs["state_out"]
        assert outputs["actions"].item() == agent.act(observation, reward)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        *(("spaces_game", {"observation": kind}) for kind in games.OBSERVATIONS),
        *(("spaces_game", {"action": kind}) for kind in games.ACTIONS),
        ("mixed_seats", {}),
    ],
)
def test_a_member_spec_reads_and_returns_values_of_its_seats_spaces(build_algorithm, env, options):
    algorithm = build_algorithm(f"games:{env}", env_config=options, population_size=1, lambda_mi=0)
    randomize_weights(algorithm.get_module("member_0"))
    member = algorithm.get_population()[0]
    module = create_member_spec(member, seat=1, latent=1, normalize_actions=False).build()
    agent = member.agent(seat=1, latent=1, deterministic=True)
    module.observation_space.seed(0)
    observations = [module.observation_space.sample() for _ in range(3)]
    actions = module.forward_inference({"obs": batch(observations)})["actions"]
    expected = [agent.act(observation) for observation in observations]
    np.testing.assert_allclose(unbatch(actions.numpy()), expected, atol=1e-4)


class ScalarMatching(games.Matching):
    def pay(self, actions):
        assert all(np.shape(action) == () for action in actions)
        return super().pay(list(map(int, actions)))  # RLlib gives a recurrent module's actions as 0-d arrays


@pytest.mark.parametrize("memory_size", [0, 4])
def test_stock_ppo_learns_the_convention_of_a_frozen_member(build_algorithm, local_ray, memory_size):
    algorithm = build_algorithm("games:matching", population_size=1, lambda_mi=0, memory_size=memory_size)
    actor = np.zeros_like(algorithm.get_weights()["member_0"]["actor"])
    actor[-1] = 100  # the bias of action 2
    algorithm.set_weights({"member_0": {"actor": actor}})
    partner_spec = create_member_spec(algorithm.get_population()[0], seat=1)
    tune.register_env("matching", lambda _: ParallelPettingZooEnv(ScalarMatching(2, 3)))
    ego_id = games.matching().possible_agents[0]
    ppo = (
        PPOConfig()
        .environment("matching", disable_env_checking=True)
        .env_runners(num_env_runners=0)
        .debugging(seed=0)
        .training(train_batch_size_per_learner=32, minibatch_size=32, num_epochs=8, lr=0.1)
        .reporting(metrics_num_episodes_for_smoothing=32)
        .multi_agent(
            policies={"ego", "partner"},
            policy_mapping_fn=lambda agent_id, *_, **kwargs: "ego" if agent_id == ego_id else "partner",
            policies_to_train=["ego"],
        )
        .rl_module(
            rl_module_spec=MultiRLModuleSpec(
                rl_module_specs={
                    "ego": RLModuleSpec(model_config={"fcnet_hiddens": [4]}),
                    "partner": partner_spec,
                }
            )
        )
        .build_algo()
    )
    returns = train_iterations(ppo, 4)["env_runners"]["module_episode_returns_mean"]
    np.testing.assert_array_equal(ppo.get_module("partner").get_state()["actor"], actor)
    ppo.stop()
    assert returns["ego"] > 0.75  # with a random partner, the best is 1/3
