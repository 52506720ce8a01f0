from collections import Counter

import gymnasium
import numpy as np
import pytest
from following import FOLLOWING_ENV, ConstantPolicy
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from handmade import make_env_source, make_fixed_population, make_random_population

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib import PartnerVectorEnv
from lipo_rllib.populations.gymnasium_registration import ENV_ID

MODES = ["NextStep", "SameStep"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "source",
    [
        make_env_source("overcooked"),
        make_env_source("cmg-toy"),
        make_env_source("games:turns"),
        make_env_source("games:spaces_game", observation="dict", action="box"),
        make_env_source("games:spaces_game", observation="multi_discrete", action="multi_discrete"),
        make_env_source("games:spaces_game", observation="tuple"),
        make_env_source("games:three_players"),
    ],
    ids=lambda source: source.name,
)
def test_observations_are_in_the_space_and_a_seed_fixes_them(source, mode):
    envs = PartnerVectorEnv(make_random_population(source, memory_size=2), num_envs=3, autoreset_mode=mode)

    def collect_steps():
        envs.action_space.seed(0)
        return [envs.reset(seed=0), *(envs.step(envs.action_space.sample()) for _ in range(6))]

    steps = collect_steps()
    assert all(envs.observation_space.contains(step[0]) for step in steps)
    assert repr(steps) == repr(collect_steps())


@pytest.mark.parametrize("mode", MODES)
def test_each_episode_samples_its_seat_and_partner_uniformly_and_independently(mode):
    partners = [
        make_fixed_population(FOLLOWING_ENV, [0, (1, 3)]),
        make_fixed_population(FOLLOWING_ENV, [2], spare_units=1),
    ]
    envs = PartnerVectorEnv(partners, num_envs=30, autoreset_mode=mode)
    observations, _ = envs.reset(seed=0)
    actions = np.zeros(30, int)
    episodes = []
    while len(episodes) < 20:
        actions = np.where(observations[:, :4].any(axis=1), observations[:, :4].argmax(axis=1), actions)
        observations, rewards, terminated, truncated, info = envs.step(actions)
        assert (rewards == terminated).all() and not truncated.any()
        if terminated.all():
            final_info = info.get("final_info", info)
            episodes.append(np.stack([final_info[key] for key in ("seat", "partner", "outcome")], axis=1))
    counts = Counter(map(tuple, np.concatenate(episodes)))
    assert set(counts) == {(0, 0, 0), (1, 0, 0), (0, 1, 3), (1, 1, 1), (0, 2, 2), (1, 2, 2)}
    assert min(counts.values()) > 70  # of 100 expected
    is_repeated = (np.diff(episodes, axis=0) == 0).all(axis=2)
    assert is_repeated.mean() == pytest.approx(1 / 6, abs=0.05)


def test_the_step_after_an_episode_only_resets_and_the_last_observation_is_returned():
    envs = PartnerVectorEnv(make_fixed_population("pmr-line", [0]), num_envs=2)
    same_step_envs = PartnerVectorEnv(
        make_fixed_population("pmr-line", [0]), num_envs=2, autoreset_mode="SameStep"
    )
    envs = RecordEpisodeStatistics(envs)
    first_observations, _ = envs.reset(seed=0, options={"seat": 0})
    same_step_envs.reset(seed=0, options={"seat": 0})
    for _ in range(50):
        observations, _, _, truncated, info = envs.step([1, 2])
        next_observations, *_, same_step_info = same_step_envs.step([1, 2])
    assert truncated.all() and info["episode"]["l"].tolist() == [50, 50]
    np.testing.assert_array_equal(np.stack(same_step_info["final_obs"]), observations)
    np.testing.assert_array_equal(next_observations, first_observations)
    observations, rewards, terminated, truncated, _ = envs.step([1, 2])
    assert not (rewards.any() or terminated.any() or truncated.any())
    np.testing.assert_array_equal(observations, first_observations)


@pytest.mark.parametrize("mode", MODES)
def test_a_turn_based_step_lasts_until_the_next_turn_in_every_env(mode):
    class Reader:
        def act_batch(self, observations, seat, info):
            return observations["observation"].argmax(axis=1)

    envs = PartnerVectorEnv(Reader(), "games:turns", num_envs=6, autoreset_mode=mode)
    observations, info = envs.reset(seed=0)
    for _ in range(3):
        seats = info["seat"]
        for expected_by_seat, is_last in (([0.5, 0.75], False), ([0.5, 0.25], True)):
            observations, rewards, terminated, _, info = envs.step(Reader().act_batch(observations, 0, {}))
            assert rewards.tolist() == np.take(expected_by_seat, seats).tolist()
            assert (terminated == is_last).all() and not info["illegal_action"].any()
        if mode == "NextStep":
            observations, *_, info = envs.step(np.zeros(6, int))
    # The environment itself raises at an illegal action.
    assert envs.step(info["action_mask"].argmin(axis=1))[4]["illegal_action"].all()


def test_a_seat_that_leaves_is_rewarded_for_the_remaining_steps():
    envs = PartnerVectorEnv(make_fixed_population("games:leaver", [1]), num_envs=2, seat=0)
    envs.reset()
    _, rewards, terminated, *_ = envs.step([2, 0])
    assert (rewards.tolist(), terminated.tolist()) == ([1, 0], [True, True])


def test_the_gymnasium_id_creates_it_with_a_custom_partner():
    envs = gymnasium.make_vec(ENV_ID, 2, partners=ConstantPolicy, env=EnvSource(FOLLOWING_ENV))
    assert isinstance(envs, PartnerVectorEnv)
    envs.reset()
    assert [envs.step([2, 1])[1].tolist() for _ in range(3)] == [[0, 0], [0, 0], [1, 0]]


def test_invalid_arguments_are_named():
    def step(actions, count=1, **options):
        envs = PartnerVectorEnv(make_fixed_population("games:endless", [0]), num_envs=2, **options)
        envs.reset()
        for _ in range(count):
            envs.step(actions)

    partners = make_fixed_population("cmg-toy", [0])
    for call, message in (
        (lambda: PartnerVectorEnv(partners, num_envs=0), "num_envs must be an integer from 1"),
        (lambda: PartnerVectorEnv(partners, autoreset_mode="Disabled"), "autoreset_mode must be one of"),
        (lambda: PartnerVectorEnv(partners).step([0]), r"Call reset\(\) first"),
        (lambda: step([0]), r"of shape \(2,\), not int64 of shape \(1,\)"),
        (lambda: step([0, 2]), r"action 2 is not in Discrete\(2\)"),
        (lambda: step([0, 0.5]), r"action 0.5 is not in"),
        (lambda: step([0, 0], 3, max_episode_steps=3), "has not ended after 3 steps"),
    ):
        with pytest.raises(InputError, match=message):
            call()
