import copy

import numpy as np
import pytest
from gymnasium.spaces import Box
from handmade import make_env_source, make_fixed_population, make_random_population

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout
from lipo_rllib.rollout.controllers import NetworkController
from lipo_rllib.rollout.env_stepper import EnvStepper

OBSERVATION = np.ones(1, np.float32)
UNIFORM = dict.fromkeys(range(4), 1 / 4)


def sample_actions(agent, count=40):
    return [agent.act(OBSERVATION) for _ in range(count)]


def test_a_population_is_a_sequence_of_members_with_a_policy_for_each_seat():
    population = make_fixed_population("cmg-toy", [(0, 1), (2, 3), (4, 5)])
    assert [[member.agent(seat).act(OBSERVATION) for seat in (0, 1)] for member in population] == [
        [0, 1],
        [2, 3],
        [4, 5],
    ]
    assert population[-1].agent().act(OBSERVATION) == population[1:][1].agent().act(OBSERVATION) == 4
    with pytest.raises(IndexError, match="no member 3 in a population of 3"):
        population[3]


def test_actions_follow_the_policy():
    counts = np.bincount(
        sample_actions(make_fixed_population("cmg-toy", [{1: 0.2, 4: 0.8}])[0].agent(seed=0), 1000),
        minlength=6,
    )
    assert counts[[1, 4]].sum() == 1000
    assert counts[1] == pytest.approx(200, abs=45)  # the standard deviation is 13


def test_a_deterministic_agent_takes_the_most_probable_legal_action_with_latent_0():
    agent = make_fixed_population("cmg-toy", [{1: 0.3, 2: 0.25, 4: 0.45}], num_latents=9)[0].agent(
        deterministic=True
    )
    assert set(sample_actions(agent)) == {4}
    assert agent.act(OBSERVATION, info={"action_mask": [1, 1, 1, 1, 0, 1]}) == 1
    assert {agent.reset() or agent.latent for _ in range(9)} == {0}


def test_the_seed_and_the_seat_fix_the_actions():
    member = make_fixed_population("cmg-toy", [UNIFORM])[0]
    assert sample_actions(member.agent(seed=0)) == sample_actions(member.agent(seed=0))
    assert sample_actions(member.agent(seed=0)) != sample_actions(member.agent(seed=1))
    assert sample_actions(member.agent(seed=0)) != sample_actions(member.agent(seat=1, seed=0))
    assert sample_actions(member.agent()) != sample_actions(member.agent())


def test_a_copy_of_an_agent_continues_identically():
    agent = make_random_population(make_env_source("cmg-toy"), memory_size=3)[0].agent(seed=0)
    sample_actions(agent, 3)
    assert sample_actions(copy.deepcopy(agent)) == sample_actions(agent)


def test_reset_samples_the_latent_unless_it_is_fixed():
    member = make_fixed_population("cmg-toy", [0], num_latents=3)[0]
    for latent, expected in ((None, {0, 1, 2}), (0, {0}), (2, {2})):
        agent = member.agent(seed=0, latent=latent)
        assert {agent.reset() or agent.latent for _ in range(40)} == expected


@pytest.mark.parametrize("mask_in", ["observation", "info"])
def test_masks_are_obeyed(mask_in):
    agent = make_fixed_population("games:turns", [UNIFORM], mask_in=mask_in)[0].agent(seed=0)
    cue = np.zeros(4, np.float32)

    def sample_masked_actions(legal):
        mask = {"action_mask": np.array(legal, np.int8)}
        arguments = (cue, 0.0, mask) if mask_in == "info" else ({"observation": cue} | mask,)
        return {agent.act(*arguments) for _ in range(40)}

    assert sample_masked_actions([0, 1, 0, 1]) == {1, 3}
    assert sample_masked_actions([1, 0, 0, 0]) == {0}
    assert sample_masked_actions([0, 0, 0, 0]) == {0}  # the placeholder of a seat that is waiting
    if mask_in == "info":
        assert {agent.act(cue) for _ in range(40)} == {0, 1, 2, 3}


@pytest.mark.parametrize("memory_size", [0, 4])
@pytest.mark.parametrize(
    "source",
    [
        make_env_source("games:memory", length=4),
        make_env_source("games:turns", mask_in="info"),
        make_env_source("games:leaver"),
        make_env_source("games:mixed_seats"),
        make_env_source("games:spaces_game", observation="image", action="multi_discrete"),
    ],
    ids=lambda source: source.name,
)
def test_with_equal_noise_an_agent_acts_as_the_batched_controller(source, memory_size):
    population = make_random_population(source, memory_size=memory_size, normalize=True)
    env = source.make(1)
    controller = NetworkController(population.policy, population.actors, 1, 2)
    stepper = EnvStepper(env, source.display_name, [controller], 0, 10)
    stepper.start_episodes(np.array([[1, 0]]))
    for _ in range(12):
        agents = [population[1 - seat].agent(seat, latent=controller.latents[0, seat]) for seat in (0, 1)]
        while True:
            expected = {}
            for seat in np.flatnonzero(env.acting[0]):
                agents[seat]._noise_buffer = stepper.sample_uniforms()[None, :, seat, :, None]
                observation, info = env.observe(0, seat)
                expected[seat] = agents[seat].act(observation, info=info)
            stepper.step_envs()
            for seat, action in expected.items():
                assert env.layout.read_action(seat, stepper.actions[0, seat]) == pytest.approx(
                    action, abs=1e-4
                )
            if stepper.reset_finished_envs():
                break


def test_reset_clears_the_hidden_state():
    member = make_random_population(
        Layout([Box(0, 1, (3,))] * 2, [Box(-np.inf, np.inf, (1,))] * 2), memory_size=4
    )[0]
    agent = member.agent(deterministic=True)
    mean_actions = []
    for should_reset in (False, False, True):
        if should_reset:
            agent.reset()
        mean_actions.append(agent.act(np.zeros(3)).item())
    assert mean_actions[0] == mean_actions[2] != mean_actions[1]


@pytest.mark.parametrize(
    "arguments", [{"seat": 2}, {"seat": -1}, {"seat": "player_0"}, {"seat": 1.0}, {"latent": 1}, {"seed": -1}]
)
def test_an_invalid_seat_latent_or_seed_is_named(arguments):
    with pytest.raises(InputError, match=f"{next(iter(arguments))} must be .*an integer from 0"):
        make_fixed_population("cmg-toy", [0])[0].agent(**arguments)


@pytest.mark.parametrize(
    ("observation", "cause"),
    [(np.ones(2), r"shape \(2,\), not \(1,\)"), ([np.nan], "not finite")],
)
def test_an_invalid_observation_is_rejected_and_the_agent_still_works(observation, cause):
    agent = make_fixed_population("cmg-toy", [5])[0].agent(seat=1)
    with pytest.raises(InputError, match=f"seat 1's observation.*{cause}"):
        agent.act(observation)
    assert agent.act(OBSERVATION) == 5
