from types import SimpleNamespace

import numpy as np
import pytest
import torch
from trainers import create_trainer, run_iterations

from lipo_rllib.methods.lipo import crowding, events
from lipo_rllib.training import occupancy
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.observation_sketch import ObservationSketch
from lipo_rllib.training.postprocessing import TrainingContext
from lipo_rllib.training.progress import Progress
from lipo_rllib.training.sample import Sample

STEP_COUNT = 16
EVENT_TIMES = (2, 6, 10)


def create_allocation(member_count):
    return EnvAllocation(member_count, 2, self_play_env_count=1, rival_pairing_count=0, probe_pairing_count=0)


def create_sample(flag_sequences, matrix=None, rewards=None):
    """Each member has one episode, and sets its flags at EVENT_TIMES for 10 above the usual reward."""
    row_count = 2 * len(flag_sequences)
    observations = np.zeros((STEP_COUNT + 1, row_count, 4), np.float32)
    step_rewards = np.full((STEP_COUNT, row_count), -1.0)
    for member, flag_indices in enumerate(flag_sequences):
        for time, flag_index in zip(EVENT_TIMES, flag_indices, strict=False):
            observations[time + 1 :, 2 * member : 2 * member + 2, flag_index] += 1
            step_rewards[time, 2 * member : 2 * member + 2] += 10
    times = np.arange(STEP_COUNT + 1)[:, None].repeat(row_count, axis=1)
    frames = {
        "observations": observations if matrix is None else observations @ matrix,
        "continues": times > 0,
    }
    steps = {"rewards": step_rewards if rewards is None else rewards, "next_frame_indices": times[1:]}
    return Sample(frames, steps, None, np.arange(row_count) // 2)


def share_rewards(sample, state=(), **progress):
    """Return each member's `[time]` rewards under `crowding=1` and no focus, and the method's state."""
    member_count = len(sample.member_indices) // 2
    allocation = create_allocation(member_count)
    settings = SimpleNamespace(crowding=1, focus=0, seed=0)
    statistics = SimpleNamespace(ages=np.ones(member_count), occupancy_moments=np.zeros(0))
    context = TrainingContext(None, statistics, 0, dict(state), Progress(**progress))
    for postprocessor in (
        occupancy.OccupancyMoments(allocation, 4),
        crowding.Crowding(settings, allocation, 4),
    ):
        processed = postprocessor.process_sample(postprocessor.summarize_shard(sample), context)
    return processed.steps["rewards"][:, ::2].T, context.state


def test_kept_fractions_by_hand():
    events = {
        "own_shares": np.array([0.7, 0.1, 0.2]),
        "other_shares": np.array([1.0, 0, 0.5]),
        "rewards": np.array([10.0, 10, 5]),
        "members": np.array([0, 0, 1]),
    }
    assert crowding.compute_kept_fractions(**events, crowding=2, focus=np.zeros(3)) == pytest.approx(
        [0.25, 1, 0.25]
    )
    assert crowding.compute_kept_fractions(**events, crowding=0, focus=np.ones(3)) == pytest.approx(
        [1, 0.2 / 0.8, 1]
    )


@pytest.mark.parametrize("matrix_seed", [None, 0, 1, 2])
def test_rewards_move_to_a_members_own_events_in_any_linear_encoding(matrix_seed):
    matrix = None
    if matrix_seed is not None:
        matrix = np.linalg.qr(np.random.default_rng(matrix_seed).normal(size=(4, 4))).Q * [1, 10, 100, 1000]
    rewards, state = share_rewards(create_sample([(0, 1), (0, 2), (3,)], matrix))
    # Members 0 and 1 have a share of 0.5 in their first event, and keep 0.8 / (0.8 + 0.5² / 0.5) of it, once
    # for its kind and once for its context. Their second event is their own, and their total of 20 stays.
    kept_fraction = (0.8 / 1.3) ** 2
    expected = np.array([20 * kept_fraction, 20]) / (1 + kept_fraction) - 1
    assert rewards[:2, [2, 6]] == pytest.approx(np.tile(expected, (2, 1)), abs=0.01)
    assert rewards[2, 2] == pytest.approx(9)
    assert (np.delete(rewards, [2, 6], axis=1) == -1).all()
    assert crowding.get_crowded_share(state) == 1


def test_a_recovering_member_keeps_its_rewards():
    rewards, _ = share_rewards(create_sample([(0, 1), (0, 2)]), recovering_members=np.array([1]))
    assert rewards[0, 2] < 5
    assert rewards[1, [2, 6]].tolist() == [9, 9]


def test_members_that_earn_rewards_in_the_same_way_are_duplicates():
    _, state = share_rewards(create_sample([(0,), (0,), (1,)]))
    assert sorted(crowding.select_distinct_members(state, range(3), 0)) in ([0, 2], [1, 2])
    assert crowding.select_distinct_members(state, range(3), 2) == [0, 1, 2]


def test_members_with_the_same_events_are_told_apart_by_their_order():
    _, state = share_rewards(create_sample([(0, 1, 2), (0, 1, 2), (0, 2, 1), (1, 0, 2), (3,)]))
    # Member 4 is no candidate, so its other kind of event decides nothing.
    assert sorted(crowding.select_distinct_members(state, range(4), 0)) in ([0, 2, 3], [1, 2, 3])


def test_a_reward_with_only_one_source_is_unchanged_and_left_to_the_penalty():
    sample = create_sample([(0,), (0,), (0,)])
    rewards, state = share_rewards(sample)
    assert rewards == pytest.approx(sample.steps["rewards"][:, ::2].T)
    assert crowding.get_crowded_share(state) == 0


@pytest.mark.parametrize(("cosine", "expected"), [(1, 1), (0.5 ** (1 / 12), 0.5)])
def test_sharpness_is_the_similarity_of_similar_events(cosine, expected):
    kinds = torch.tensor([[1, 0, 0], [cosine, (1 - cosine**2) ** 0.5, 0], [0, 0, 1]])
    assert crowding.compute_sharpness(kinds, np.ones(3)) == pytest.approx(expected, abs=1e-5)


def test_events_of_no_distinct_kinds_are_left_to_the_penalty():
    sample = create_sample([(0, 1), (0, 2)])
    rewards, state = share_rewards(sample, state={crowding.SHARPNESS_KEY: np.array(0.5)})
    assert (rewards == sample.steps["rewards"][:, ::2].T).all()
    assert crowding.get_crowded_share(state) == 0


def test_dense_rewards_make_no_events():
    dense_rewards = np.arange(float(STEP_COUNT))[:, None].repeat(6, axis=1)
    rewards, state = share_rewards(create_sample([(0,), (0,), (1,)], rewards=dense_rewards))
    assert (rewards == np.arange(STEP_COUNT)).all()
    assert crowding.get_crowded_share(state) == 0


def test_the_filter_weighs_each_change_by_its_reward():
    """Of 10 changes each, those of value 0 all pay 3, half of value 1's pay 2, and value 2's pay nothing."""
    moments = np.stack([np.diag(diagonal) for diagonal in ([10.0, 10, 10], [10, 5, 0], [30, 10, 0])])
    matrix, exclusivity = events.compute_reward_filter(moments, np.ones(3, np.float32), mean_reward=0)
    assert matrix.numpy() == pytest.approx(np.diag([1, 1 / 3, 0]), abs=1e-5)
    assert exclusivity == pytest.approx(10 / 10.1)


def test_a_context_continues_into_the_next_iteration_until_the_episode_ends():
    sketch = ObservationSketch(create_allocation(1), 4)
    state = {}
    context_sizes = []
    for continues in (False, True, False):
        sample = create_sample([(0,)])
        sample.frames["continues"][0] = continues
        described = events.describe_events(events.summarize_events(sample, sketch), sketch, None, state)
        context_sizes.append(float(described.contexts.norm() / described.features.norm()))
    assert context_sizes == pytest.approx([0, 1, 0])


@pytest.mark.parametrize(("weight", "solution_count"), [(3, 3), (0, 1)])
def test_only_crowding_finds_the_distant_trees_in_a_users_env(weight, solution_count):
    trainer = create_trainer(
        "games:orchard",
        crowding=weight,
        focus={30: 0, 60: 2.5},
        population_size=3,
        self_play_games=24,
        rollout_fragment_length=20,
        lr=3e-3,
        num_epochs=2,
        num_minibatches=2,
        hidden_sizes=[32],
        lambda_xp=1e-6,
    )
    assert run_iterations(trainer, 90)["solutions"] == solution_count
