"""The example BatchedEnv of the manual."""

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

from lipo_envs import NO_OUTCOME, ParallelGame
from lipo_envs.source import EnvSource

SOURCE = EnvSource("lipo_envs.example:Doors")


def walk_to_doors(doors):
    """From all 16 starts, each agent walks to its entry of `doors`."""
    batch = SOURCE.make(16)
    batch.reset(np.arange(16), np.arange(16))
    assert len(np.unique(batch.observations, axis=0)) == 16
    for _ in range(3):
        assert not batch.terminated.any() and not batch.rewards.any()
        positions = batch.observations[:, :, :4].argmax(axis=2)
        batch.step(np.sign(doors - positions)[:, :, None] + 1)
    assert batch.terminated.all()
    return batch


@pytest.mark.parametrize("door", range(4))
def test_every_door_is_a_convention_from_every_start(door):
    batch = walk_to_doors(np.array([door, door]))
    assert batch.rewards.tolist() == [1] * 16
    assert {batch.possible_outcomes[index] for index in batch.outcomes} == {f"door {door}"}


def test_different_conventions_get_no_reward():
    batch = walk_to_doors(np.array([1, 2]))
    assert not batch.rewards.any() and (batch.outcomes == NO_OUTCOME).all()


def test_options_apply_and_the_parallel_api_test_passes():
    batch = EnvSource(SOURCE.name, {"doors": 6}).make(1)
    assert len(batch.possible_outcomes) == 6
    parallel_api_test(ParallelGame(batch))
