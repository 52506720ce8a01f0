import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from following import FOLLOWING_ENV, ConstantPolicy, Follower, save_partners
from gymnasium.utils.env_checker import check_env
from handmade import make_env_source, make_fixed_population, make_random_population

from lipo_envs import InputError
from lipo_rllib import PartnerEnv


def run_episode(env, choose_action, **reset_arguments):
    """Return the rewards and the last info."""
    observation, info = env.reset(**reset_arguments)
    rewards = []
    is_done = False
    while not is_done:
        observation, reward, terminated, truncated, info = env.step(choose_action(observation))
        rewards.append(reward)
        is_done = terminated or truncated
    return rewards, info


@pytest.mark.filterwarnings("ignore:.*(not having a spec|symmetric and normalized)")
@pytest.mark.parametrize(
    ("env_name", "options"),
    [
        ("overcooked", {}),
        ("games:turns", {"mask_in": "observation"}),
        ("games:turns", {"mask_in": "info"}),
        ("games:spaces_game", {"observation": "dict", "action": "box"}),
        ("games:spaces_game", {"observation": "image", "action": "multi_discrete"}),
        ("games:three_players", {}),
    ],
)
def test_it_passes_gymnasiums_checker(env_name, options):
    partners = make_random_population(make_env_source(env_name, **options), memory_size=2)
    check_env(PartnerEnv(partners, render_mode="rgb_array" if env_name == "overcooked" else None))


def test_seats_and_partners_are_sampled_uniformly_and_play_as_themselves():
    env = PartnerEnv(
        [
            make_fixed_population(FOLLOWING_ENV, [0, (1, 3)]),
            ConstantPolicy,
            make_fixed_population(FOLLOWING_ENV, [3], spare_units=1),
        ]
    )
    agent = Follower(0, 0)
    episode_counts = Counter()
    for seed in range(160):
        rewards, info = run_episode(env, agent.act, seed=seed)
        assert rewards == [0, 0, 1]
        episode_counts[info["seat"], info["partner"], info["outcome"]] += 1
    partner_actions = {0: (0, 3, 2, 3), 1: (0, 1, 2, 3)}
    assert set(episode_counts) == {
        (seat, partner, partner_actions[seat][partner]) for seat in (0, 1) for partner in range(4)
    }
    assert min(episode_counts.values()) >= 10


def test_seat_and_partner_can_be_fixed():
    env = PartnerEnv(make_fixed_population(FOLLOWING_ENV, [0, 1]), seat=1, partner=0)
    infos = [run_episode(env, lambda _: 1, seed=seed)[1] for seed in range(5)]
    assert {(info["seat"], info["partner"], info["outcome"]) for info in infos} == {(1, 0, None)}
    assert run_episode(env, lambda _: 1, options={"partner": 1})[1]["outcome"] == 1


@pytest.mark.parametrize("seat", [0, 1])
def test_a_turn_based_step_is_rewarded_for_the_partners_turns_too(seat):
    class Reader(Follower):
        def act(self, observation, reward=0.0, info=None):
            return int(observation["observation"].argmax())

    env = PartnerEnv(Reader, "games:turns", seat=seat)
    rewards, info = run_episode(env, Reader(0, 0).act, seed=0)
    assert (rewards, info["illegal_action"]) == ([[0.5, 0.5], [0.75, 0.25]][seat], False)
    # The environment itself raises at an illegal action.
    assert run_episode(env, lambda observation: observation["action_mask"].argmin(), seed=0)[1][
        "illegal_action"
    ]


def test_a_seat_that_leaves_is_rewarded_for_the_remaining_steps():
    env = PartnerEnv(make_fixed_population("games:leaver", [1]), seat=0)
    assert [run_episode(env, lambda _, action=action: action)[0] for action in (2, 0)] == [[1], [0]]


def test_a_seed_fixes_the_partners_actions():
    env = PartnerEnv(make_fixed_population("games:endless", [{0: 0.5, 1: 0.5}]))

    def collect_rewards(seed):
        env.reset(seed=seed)
        return [env.step(0)[1] for _ in range(20)]

    assert collect_rewards(1) == collect_rewards(1) != collect_rewards(2)


def test_invalid_arguments_are_named(tmp_path):
    mixed = make_random_population(make_env_source("games:mixed_seats"))
    for create_env, message in (
        (lambda: PartnerEnv(mixed), "different spaces. Choose one with seat="),
        (lambda: PartnerEnv(mixed, seat=0).reset(options={"seat": 1}), "seat 1 has other spaces"),
        (lambda: PartnerEnv(mixed, seat=0, partner=2), "partner must be an integer from 0 to 1"),
        (lambda: PartnerEnv(mixed, seat=1).step(np.zeros(1)), r"Call reset\(\) first"),
        (lambda: PartnerEnv(mixed, "cmg-toy"), "cannot play here"),
        (lambda: PartnerEnv(save_partners(tmp_path / "a", 0)), "not trusted to import code"),
        (lambda: PartnerEnv([]), "at least one partner"),
    ):
        with pytest.raises(InputError, match=message):
            create_env()


@pytest.mark.parametrize("seat", [0, 1])
def test_an_endless_episode_is_stopped_in_either_seat(seat):
    env = PartnerEnv(make_fixed_population("games:endless", [0]), seat=seat, max_episode_steps=3)
    with pytest.raises(InputError, match="has not ended after 3 steps"):
        env.reset()
        for _ in range(3):
            env.step(0)


def test_partners_can_be_a_generator(tmp_path):
    make_fixed_population("cmg-toy", [0]).save(tmp_path / "a")
    make_fixed_population("cmg-toy", [1, 3]).save(tmp_path / "b")
    assert sorted(PartnerEnv(tmp_path.glob("*")).partner_names) == [
        f"{tmp_path}/{name}" for name in ("a", "b[0]", "b[1]")
    ]


def test_its_gymnasium_id_creates_it_without_importing_ray(tmp_path):
    make_fixed_population("cmg-toy", [3]).save(tmp_path / "a")
    code = (
        "import sys, gymnasium; env = gymnasium.make('lipo_rllib.populations.partner_env:lipo/Partner-v0', "
        "partners='a'); env.reset(); print(env.step(4)[1])"
    )
    command = [sys.executable, "-c", f"{code}; print('ray' in sys.modules)"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == ["3.0", "False"]
