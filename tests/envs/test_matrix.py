import numpy as np
import pytest
from env_traces import step_seats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

from lipo_envs import InputError, make, make_batched


@pytest.mark.parametrize(
    ("name", "options", "action_count", "joint_action", "reward", "outcome"),
    [
        ("cmg-toy", {}, 6, (0, 0), 1, 0),
        ("cmg-toy", {}, 6, (3, 5), 3, 2),
        ("cmg-toy", {}, 6, (2, 3), 0, None),
        ("cmg-s", {}, 256, (0, 7), 1, 0),
        ("cmg-s", {}, 256, (8, 15), 1 - 0.5 / 31, 1),
        ("cmg-s", {}, 256, (248, 255), 0.5, 31),
        ("cmg-h", {}, 528, (0, 31), 1, 0),
        ("cmg-h", {}, 528, (527, 527), 1, 31),
        ("cmg-h", {}, 528, (526, 527), 0, None),
        # Omitted options follow the named game's pattern.
        ("cmg-s", {"block_sizes": [1, 2, 1]}, 4, (1, 2), 0.75, 1),
        ("cmg-s", {"payoffs": [5, -2]}, 16, (8, 15), -2, 1),
        ("cmg-h", {"payoffs": np.array([4, 5, 6])}, 6, (3, 4), 5, 1),
        ("cmg-s", {"num_blocks": 256}, 2048, (2040, 2047), 0.5, 255),
        ("cmg-h", {"num_blocks": 256}, 32896, (0, 255), 1, 0),
    ],
)
def test_known_payoffs(name, options, action_count, joint_action, reward, outcome):
    env = make(name, **options)
    observations, _ = env.reset()
    assert observations["player_1"].tolist() == [1]
    assert env.action_space("player_1").n == action_count
    _, rewards, terminated, _, infos = step_seats(env, joint_action)
    assert rewards["player_0"] == pytest.approx(reward)
    assert terminated["player_0"] and infos["player_0"] == {"outcome": outcome}


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.floats(-10, 10)), min_size=1, max_size=5))
def test_payoff_matrix_is_block_diagonal(blocks):
    sizes, payoffs = zip(*blocks, strict=True)
    expected = block_diag(*(np.full((size, size), payoff) for size, payoff in blocks))
    batch = make_batched("cmg-toy", expected.size, block_sizes=sizes, payoffs=payoffs)
    batch.step(np.array(list(np.ndindex(expected.shape)))[..., None])
    assert batch.rewards.tolist() == expected.ravel().tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_sizes": []}, "block_sizes.*at least 1"),
        ({"block_sizes": 8}, "block_sizes.*list"),
        ({"block_sizes": [2, 0]}, r"block_sizes\[1\] is 0"),
        ({"block_sizes": [1.5]}, r"block_sizes\[0\] is 1.5"),
        ({"block_sizes": [10**12]}, "less than or equal to 100000"),
        ({"block_sizes": [60_000] * 2}, "120,000 actions"),
        ({"block_sizes": [1] * 5000}, "at most 4096"),
        ({"payoffs": [1, float("nan")]}, r"payoffs\[1\].*finite"),
        ({"payoffs": [1e30]}, r"payoffs\[0\]"),
        ({"payoffs": ["high"]}, r"payoffs\[0\].*number"),
        ({"num_blocks": 0}, "num_blocks is 0"),
        ({"block_sizes": [1, 2], "payoffs": [1]}, "block_sizes gives 2, payoffs gives 1"),
    ],
)
def test_invalid_option_is_rejected_in_one_line(options, message):
    with pytest.raises(InputError, match=f"^environment 'cmg-s': .*{message}") as caught:
        make("cmg-s", **options)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 200
