import numpy as np
import pytest
from env_traces import load_traces, step_seats
from numpy.testing import assert_allclose

from lipo_envs import make

TRACES = load_traces("pmr-traces")


@pytest.mark.parametrize("trace", TRACES)
def test_replays_recorded_episodes(trace):
    env = make(trace["env"])
    first_observations, _ = env.reset()
    steps = [step_seats(env, joint_action) for joint_action in trace["actions"]]
    observations, rewards, terminated, truncated, _ = zip(*steps, strict=True)
    assert_allclose(
        [list(step.values()) for step in (first_observations, *observations)],
        trace["observations"],
        atol=1e-5,
    )
    assert_allclose([step["player_0"] for step in rewards], trace["rewards"], atol=1e-5)
    assert [step["player_0"] for step in truncated] == [False] * 49 + [True]
    assert not any(step["player_0"] for step in terminated)


def test_one_step_matches_hand_computed_values():
    env = make("pmr-line")
    env.reset()
    observations, rewards, *_ = env.step({"player_0": 1, "player_1": 2})
    # Each moves 0.05 inward, to 0.95 from their midpoint (0, 0), which is 0.75 from a landmark.
    assert rewards["player_0"] == pytest.approx(1 - 0.95 - 0.75)
    landmarks = [-0.95, 2.25, -0.95, 0.75, -0.95, -0.75, -0.95, -2.25]
    assert_allclose(observations["player_0"], [-0.5, 0, 0.95, 0, *landmarks, -1.9, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("move_counts", "outcome"),
    [
        # One move displaces an agent by 0.1 * 0.5 / (1 - 0.75) = 0.2. Landmarks are at y = ±0.75, ±2.25.
        ((4, 4), 1),
        ((-11, -11), 3),
        ((5, 3), 1),  # 0.25 above it, and 0.15 below
        ((6, 2), None),  # the midpoint is on it, but one agent is 0.45 away
        ((4, -4), None),
    ],
)
def test_outcome_is_the_landmark_that_both_reach(move_counts, outcome):
    env = make("pmr-line")
    env.reset()
    plans = np.zeros((2, 50), int)
    plans[:, :5] = [[1], [2]]  # onto the line x = 0
    for plan, count in zip(plans, move_counts, strict=True):
        plan[5 : 5 + abs(count)] = 4 if count > 0 else 3
    for joint_action in plans.T:
        *_, infos = step_seats(env, joint_action)
    assert infos["player_0"] == {"outcome": outcome}
