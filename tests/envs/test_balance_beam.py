"""Actions 0 to 3 move by -2, -1, +1 and +2."""

from itertools import product

import numpy as np
import pytest
from env_traces import step_seats

from lipo_envs import InputError, make, make_batched


def start_env_at(cells, **options):
    env = make("balance-beam", **options)
    for seed in range(1000):
        observations, _ = env.reset(seed=seed)
        if [observation[:5].argmax() for observation in observations.values()] == list(cells):
            return env
    raise AssertionError(f"no episode starts at {cells}")


def find_nonzero_indices(observations):
    return [np.flatnonzero(observation).tolist() for observation in observations.values()]


@pytest.mark.parametrize(
    ("start", "moves", "expected"),
    [
        ((0, 4), [(3, 0), (1, 1)], [1, 1]),  # both at 2, then at 1
        ((1, 3), [(1, 2), (2, 1)], [-0.8, -0.4]),  # 0 and 4, then 1 and 3
        ((2, 2), [(2, 3), (0, 0)], [-0.2, -0.2]),  # 3 and 4, then 1 and 2
        ((0, 2), [(1, 1)], [-2]),  # -1 and 1
        ((4, 4), [(2, 2)], [-2]),  # both at 5, which is no meeting
        ((2, 4), [(2, 1), (1, 3)], [1, -1]),  # both at 3, then 2 and 5
    ],
)
@pytest.mark.parametrize("name_falls", [False, True])
def test_rewards_and_termination(start, moves, expected, name_falls):
    env = start_env_at(start, name_falls=name_falls)
    for actions, reward in zip(moves, expected, strict=True):
        _, rewards, terminated, truncated, infos = step_seats(env, actions)
        assert rewards["player_0"] == pytest.approx(reward)
    assert terminated["player_0"] and not truncated["player_0"]
    assert infos["player_0"] == ({"outcome": "fall" if reward <= -1 else None} if name_falls else {})


def test_observation_is_own_path_partner_path_and_time():
    env = start_env_at((1, 4))
    assert find_nonzero_indices(step_seats(env, (2, 1))[0]) == [
        [1, 5 + 2, 15 + 4, 20 + 3, 31],
        [4, 5 + 3, 15 + 1, 20 + 2, 31],
    ]
    # Player 0 goes to cell 0, and player 1 falls, so has no third cell.
    assert find_nonzero_indices(step_seats(env, (0, 3))[0]) == [
        [1, 7, 10, 19, 23, 32],
        [4, 8, 16, 22, 25, 32],
    ]
    assert [len(flags) for flags in find_nonzero_indices(env.reset()[0])] == [3, 3]


def test_starts_are_uniform_and_each_has_optimal_return_2():
    plans = np.array(list(product(range(4), repeat=4))).reshape(-1, 2, 2, 1)  # [plan, time, seat, value]
    seeds = np.arange(500)
    batch = make_batched("balance-beam", len(seeds) * len(plans))
    batch.reset(np.arange(batch.num_games), seeds.repeat(len(plans)))
    counts = np.bincount(batch.paths[:: len(plans), :, 0] @ (5, 1), minlength=25)
    assert counts.min() > 8 and counts.max() < 36  # 20 ± 4.4
    returns = np.zeros(batch.num_games)
    for time in range(2):
        batch.step(np.tile(plans[:, time], (len(seeds), 1, 1)))
        returns += batch.rewards
    assert (returns.reshape(len(seeds), -1).max(axis=1) == 2).all()


def test_non_boolean_name_falls_is_rejected():
    with pytest.raises(InputError, match="name_falls must be true or false"):
        make("balance-beam", name_falls="yes")
