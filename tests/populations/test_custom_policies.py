import threading

import numpy as np
import pytest
import torch
from following import FOLLOWING_ENV, Follower
from handmade import make_env_source, make_fixed_population, make_random_population

from lipo_envs import InputError
from lipo_rllib import evaluate


def create_constant_module(input_size, logits):
    module = torch.nn.Linear(input_size, len(logits))
    module.load_state_dict({"weight": torch.zeros(len(logits), input_size), "bias": torch.tensor(logits)})
    return module


def test_an_instance_plays_every_episode_itself():
    class CountingFollower(Follower):
        lock = None

        def reset(self):
            super().reset()
            self.seats.append(self.seat)

    agent = CountingFollower(0, 0)
    vars(agent).update(seat=None, seats=[], lock=threading.Lock())  # the lock prevents copying
    assert evaluate(agent, make_fixed_population(FOLLOWING_ENV, [1, 3]), episodes=3)["seat_returns"] == [
        [[1, 1], [1, 1]]
    ]
    assert [agent.seats.count(seat) >= 6 for seat in (0, 1)] == [True, True]
    with pytest.raises(InputError, match=r"takes several seats at once here, and cannot be copied"):
        evaluate(make_fixed_population(FOLLOWING_ENV, [1]), agent, episodes=1)


def test_an_instance_in_two_seats_has_separate_state_and_independent_randomness():
    class RandomAgent:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def reset(self):
            self.action = self.rng.integers(4)

        def act(self, observation, reward, info):
            return self.action

    result = evaluate(make_fixed_population(FOLLOWING_ENV, [1]), RandomAgent(), episodes=100)
    assert result["partner_self_play_returns"] == [pytest.approx(1 / 4, abs=0.13)]


def test_a_members_agent_is_moved_to_each_seat():
    agent = make_fixed_population("cmg-toy", [(0, 3)])[0].agent(deterministic=True)
    assert evaluate(agent, make_fixed_population("cmg-toy", [0, 3]), episodes=1)["seat_returns"] == [
        [[1, 0], [0, 3]]
    ]


def test_a_batched_policy_keeps_its_state_by_env_index():
    class BatchedFollower:
        def __init__(self):
            self.moves = np.zeros((2, 8192), int)
            self.call_count = 0

        def act_batch(self, observations, seat, info):
            self.call_count += 1
            assert (info["is_first"] == observations[:, 4]).all()
            has_cue = observations[:, :4].any(axis=1)
            self.moves[seat, info["env_index"][has_cue]] = observations[has_cue, :4].argmax(axis=1)
            return self.moves[seat, info["env_index"]]

    policy = BatchedFollower()
    assert evaluate(policy, make_fixed_population(FOLLOWING_ENV, [1, 2, 3]), episodes=50)["returns"] == [
        [1, 1, 1]
    ]
    assert policy.call_count <= 12


def test_a_batched_policy_gets_nested_observations_masks_and_rewards():
    rewards = set()

    class Reader:
        def act_batch(self, observations, seat, info):
            assert (observations["action_mask"] == info["action_mask"]).all()
            rewards.update(info["reward"][~info["is_first"]].tolist())
            return observations["observation"].argmax(axis=1)

    assert evaluate(Reader(), Reader(), env="games:turns", episodes=4)["returns"] == [[1]]
    assert rewards == {0.5}


def test_a_torch_modules_logits_are_sampled_reproducibly_in_eval_mode():
    logits = np.log([0.25, 1e-9, 1e-9, 0.75, 1e-9, 1e-9]).tolist()
    module = torch.nn.Sequential(create_constant_module(1, logits), torch.nn.Dropout(1.0))
    rng_state = torch.get_rng_state()
    result = evaluate(module, make_fixed_population("cmg-toy", [0, 3]), episodes=500)
    np.testing.assert_allclose(result["success"], [[0.25, 0.75]], atol=0.05)
    assert result == evaluate(module, make_fixed_population("cmg-toy", [0, 3]), episodes=500)
    assert module[1].training and torch.equal(torch.get_rng_state(), rng_state)


def test_a_torch_modules_logits_are_masked():
    # The environment raises at an illegal action. Action 0 is the cue one time in four.
    module = create_constant_module(4, [50.0, 0.0, 0.0, 0.0])
    result = evaluate(module, module, env=make_env_source("games:turns", mask_in="info"), episodes=50)
    assert result["returns"][0][0] == pytest.approx(1 / 4 + 1 / 4 / 3, abs=0.08)


def test_a_torch_module_can_return_box_actions_from_images():
    class CueReader(torch.nn.Module):
        def forward(self, images):
            cues = images[:, :15:5, 0, 0].argmax(dim=1, keepdim=True)
            return (cues - 1) / 2

    source = make_env_source("games:spaces_game", observation="image", action="box")
    assert evaluate(CueReader(), CueReader(), env=source, episodes=5)["returns"] == [[1]]


def test_an_exported_member_earns_what_the_member_does():
    population = make_random_population(make_env_source(FOLLOWING_ENV), size=1, memory_size=3, seed=2)
    partners = make_fixed_population(FOLLOWING_ENV, [0, 1, 2, 3])
    expected = evaluate(population, partners, episodes=1000)["seat_returns"]
    actual = evaluate(population[0].to_torch(), partners, episodes=1000)["seat_returns"]
    np.testing.assert_allclose(actual, expected, atol=0.07)
    assert np.ptp(expected) > 0.3


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (torch.nn.Linear(1, 5), r"'Linear': it returned logits of shape \(\d+, 5\), not \(\d+, 6\)"),
        (torch.nn.Linear(2, 6), "'Linear' raised RuntimeError"),
        (type("Short", (), {"act_batch": lambda *_: [0] * 99})(), r"'Short': actions .* shape \(99,\)"),
        (type("Large", (), {"act_batch": lambda _, rows, *__: rows[:, 0] * 6})(), "action 6.0 is not in"),
    ],
)
def test_a_faulty_policy_is_named(policy, message):
    with pytest.raises(InputError, match=message):
        evaluate(policy, make_fixed_population("cmg-toy", [0]), episodes=2)
