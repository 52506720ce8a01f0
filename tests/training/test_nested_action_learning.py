"""Training, saving and evaluation with a nested, masked action space in a turn-taking parallel env."""

import numpy as np
import pytest
from env_apis import SharedSpaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from pettingzoo import ParallelEnv

from lipo_rllib import Population, Trainer, evaluate

SETTINGS = {
    "population_size": 1,
    "method": "multi-sp",
    "hidden_sizes": [16],
    "self_play_games": 16,
    "rollout_fragment_length": 4,
    "entropy_coeff": 0.0,
    "device": "cpu",
}


class NestedTurnEnv(SharedSpaces, ParallelEnv):
    """Each agent has one turn, and scores 1/2 for move 2, a set bit and a positive force.

    Move 1 is illegal. The best return is 1, and a random policy's is 1/8.
    """

    shared_action_space = Dict(move=Discrete(3), tool=Tuple([MultiBinary(1), Box(-1, 1, (1,))]))

    def observe_turn(self, agent):
        return {agent: np.ones(1, np.float32)}, {agent: {"action_mask": {"move": np.int8([1, 0, 1])}}}

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.observe_turn("a")

    def step(self, actions):
        [(agent, action)] = actions.items()
        assert self.shared_action_space.contains(action) and action["move"] != 1
        [bit], [force] = action["tool"]
        rewards = dict.fromkeys("ab", (action["move"] == 2 and bit == 1 and force > 0) / 2)
        observations, infos = self.observe_turn("b")
        return observations, rewards, dict.fromkeys("ab", agent == "b"), {}, infos


@pytest.mark.parametrize(("lr", "min_return", "max_return"), [(0.02, 0.9, 1), (1e-9, 0.03, 0.25)])
def test_saved_member_has_learned_every_part_of_the_action(tmp_path, lr, min_return, max_return):
    env_name = f"{__name__}:NestedTurnEnv"
    with Trainer(SETTINGS | {"env": env_name, "lr": lr}, cpu_count=1) as trainer:
        for _ in range(10):
            trainer.run_iteration()
        trainer.get_population().save(tmp_path / "population")
    result = evaluate(Population.load(tmp_path / "population"), env=env_name, episodes=100)
    assert min_return <= result["returns"][0][0] <= max_return
