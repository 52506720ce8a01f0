"""Networks read only the observation columns that an environment declares informative."""

import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from lipo_envs import InputError
from lipo_envs.games import overcooked_ai_rules as rules
from lipo_envs.games.overcooked_ai import make_env
from lipo_envs.games.overcooked_ai_layouts import CLASSIC_LAYOUTS, ZSC_EVAL_LAYOUTS
from lipo_rllib import Population, Trainer

SETTINGS = {
    "env": "overcooked-ai",
    "env_config": {"horizon": 10},
    "population_size": 2,
    "hidden_sizes": [8],
    "self_play_games": 4,
    "cross_play_games": 2,
    "probe_games": 2,
    "rollout_fragment_length": 12,
    "num_processes": 1,
}


def test_the_cramped_room_has_the_columns_counted_by_hand():
    # 6 floor cells with 10 cook channels, 4 item channels on those and on 5 counters that a cook can face,
    # 4 channels of the pot, and the urgency.
    assert len(make_env("overcooked-ai", 1).layout.informative_columns) == 6 * 10 + 11 * 4 + 4 + 1


@pytest.mark.parametrize("layout", [*CLASSIC_LAYOUTS, *ZSC_EVAL_LAYOUTS])
def test_no_other_column_changes_in_random_play(layout):
    env = make_env("overcooked-ai", 32, layout=layout, horizon=2000)
    rng = np.random.default_rng(0)
    env.reset(np.arange(32), np.zeros(32, np.int64))
    first_observation = env.observations[0, 0].copy()
    has_changed = np.zeros(len(first_observation), bool)
    for _ in range(1900):  # until the urgency, of which one copy is enough
        env.step(rng.integers(6, size=(32, 2, 1)))
        has_changed |= (env.observations != first_observation).any((0, 1))
    assert set(env.layout.informative_columns) - set(np.flatnonzero(has_changed)) >= {rules.URGENCY_CHANNEL}
    assert set(np.flatnonzero(has_changed)) <= set(env.layout.informative_columns)


@pytest.mark.parametrize(
    "case",
    [{"method": "mep"}, {"method": "maven"}, {"method": "brdiv"}, {"crowding": 1.0, "critics_see": 1}],
    ids=lambda case: case.get("method", "lipo"),
)
def test_saved_and_exported_members_ignore_the_other_columns(case, tmp_path):
    with Trainer(SETTINGS | case) as trainer:
        trainer.run_iteration()
        assert trainer.get_last_sample().frames["observations"].shape[2] == 109
        trainer.get_population().save(tmp_path / "population")
    population = Population.load(tmp_path / "population")
    columns = list(make_env("overcooked-ai", 1).layout.informative_columns)
    assert population.policy.vector_columns == columns

    module = population[0].to_torch()
    observations = 9 * torch.rand(5, 520, generator=torch.Generator().manual_seed(0))
    cleared_observations = torch.zeros(5, 520)
    cleared_observations[:, columns] = observations[:, columns]
    probabilities = module(observations)["probabilities"].detach()
    assert_array_equal(module(cleared_observations)["probabilities"].detach(), probabilities)

    policy = population.policy
    seats = torch.zeros(1, 5, dtype=torch.int64)
    _, output = policy.compute_actions(
        policy.actor.unpack_weights(population.actors[:1]),
        observations[None],
        seats,
        policy.encode_seats_and_latents(seats, seats),
        None,
        hidden_state=torch.zeros(1, 5, policy.memory_size),
        previous_step=torch.zeros(1, 5, policy.previous_step_size),
    )
    assert_allclose(output.distribution.get_features()[0].T, probabilities, atol=1e-5)


@pytest.mark.parametrize("columns", [[520], [-1], [3, 3], [4, 3]])
def test_a_manifest_with_invalid_columns_is_corrupt(columns, tmp_path):
    with Trainer(SETTINGS) as trainer:
        trainer.get_population().save(tmp_path / "population")
    path = tmp_path / "population" / "population.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"informative_columns": columns}))
    with pytest.raises(InputError, match="corrupt: informative_columns must be ascending"):
        Population.load(tmp_path / "population")
