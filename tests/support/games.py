"""Small PettingZoo environments with known returns. "Random" is the team's return under uniform actions."""

import random

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


def one_hot(index, size):
    vector = np.zeros(size, np.float32)
    vector[index] = 1
    return vector


def unit_box(size):
    return spaces.Box(0, 1, (size,), np.float32)


class SeatSpaces:
    metadata = {"name": "test_game"}
    render_mode = None

    def __init__(self, observation_spaces, action_spaces):
        self.possible_agents = [f"player_{seat}" for seat in range(len(action_spaces))]
        self.observation_spaces = dict(zip(self.possible_agents, observation_spaces, strict=True))
        self.action_spaces = dict(zip(self.possible_agents, action_spaces, strict=True))

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]


class Game(SeatSpaces, ParallelEnv):
    """Lasts `length` steps, with one random `cue` for each episode. Subclasses write `see` and `pay`."""

    length = 1
    cues = 1

    def see(self, seat):
        return one_hot(0, 1)

    def pay(self, actions):
        """Everyone's reward, given the actions in seat order. `clock` is 1 at the first step."""
        return 0.0

    def info(self):
        return {}

    def get_observations(self):
        return {agent: self.see(self.possible_agents.index(agent)) for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        self.clock = 0
        self.cue = random.Random(seed).randrange(self.cues) if self.cues > 1 else 0
        return self.get_observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.clock += 1
        agents = self.agents
        is_done = self.clock == self.length
        rewards = dict.fromkeys(agents, self.pay([actions[agent] for agent in agents]))
        observations = self.get_observations()
        if is_done:
            self.agents = []
        infos = {agent: self.info() for agent in agents}
        return observations, rewards, dict.fromkeys(agents, is_done), dict.fromkeys(agents, False), infos


def create_scripted_env_class(observation_space, get_observation):
    """Return a two-step environment in which both seats observe `get_observation(step_count)`."""

    class ScriptedObservations(Game):
        length = 2

        def __init__(self):
            super().__init__([observation_space] * 2, [spaces.Discrete(2)] * 2)

        def see(self, seat):
            return get_observation(self.clock)

    return ScriptedObservations


class Matching(Game):
    def __init__(self, players, choices, scale=1.0, offset=0.0):
        super().__init__([unit_box(1)] * players, [spaces.Discrete(choices)] * players)
        self.possible_outcomes = [f"choice_{choice}" for choice in range(choices)]
        self.scale = scale
        self.offset = offset

    def pay(self, actions):
        matched = len(set(actions)) == 1
        self.outcome = self.possible_outcomes[actions[0]] if matched else None
        return self.scale * matched + self.offset

    def info(self):
        return {"outcome": self.outcome}


def matching(choices=3, scale=1.0, offset=0.0):
    """One step: both pick the same choice, whose outcome is `choice_N`.

    Best: scale + offset. Random: scale / choices + offset.
    """
    return Matching(2, choices, scale, offset)


def three_players():
    """One step: all three pick the same of 2 choices, whose outcome is `choice_N`. Best: 1. Random: 1/4."""
    return Matching(3, 2)


class Memory(Game):
    cues = 2

    def __init__(self, length):
        super().__init__([unit_box(3)] * 2, [spaces.Discrete(2)] * 2)
        self.length = length

    def see(self, seat):
        is_first = self.clock == 0
        is_last = self.clock == self.length - 1
        return np.array([is_first and self.cue == 0, is_first and self.cue == 1, is_last], np.float32)

    def pay(self, actions):
        return float(self.clock == self.length and actions == [self.cue] * 2)


def memory(length=3):
    """Both see one of 2 cues at the first step only, and both must repeat it at the last.

    Best: 1. Best without memory: 1/2. Random: 1/4.
    """
    return Memory(length)


def _draw_cue(cue):
    image = np.zeros((16, 16, 3), np.uint8)
    image[5 * cue : 5 * cue + 5] = 255
    return image


#: kind -> the space, and how it encodes a cue of 0, 1 or 2
OBSERVATIONS = {
    "box": (unit_box(3), lambda cue: one_hot(cue, 3)),
    "large_box": (spaces.Box(0, 1000, (3,), np.float32), lambda cue: 500 + 300 * one_hot(cue, 3)),
    "image": (spaces.Box(0, 255, (16, 16, 3), np.uint8), _draw_cue),
    "discrete": (spaces.Discrete(3, start=1), lambda cue: cue + 1),
    "multi_discrete": (spaces.MultiDiscrete([2, 3]), lambda cue: np.array(divmod(cue, 2))),
    "multi_binary": (spaces.MultiBinary(2), lambda cue: np.array(divmod(cue, 2), np.int8)),
    "dict": (
        spaces.Dict(high=spaces.Discrete(2), low=unit_box(2)),
        lambda cue: {"high": cue // 2, "low": one_hot(cue % 2, 2)},
    ),
    "tuple": (
        spaces.Tuple([spaces.Discrete(2), unit_box(2)]),
        lambda cue: (cue // 2, one_hot(cue % 2, 2)),
    ),
}

#: kind -> the space, and an action's score for a cue
ACTIONS = {
    "discrete": (spaces.Discrete(3), lambda action, cue: action == cue),
    "multi_discrete": (
        spaces.MultiDiscrete([3, 2]),
        lambda action, cue: action[0] == cue and action[1] == cue % 2,
    ),
    "box": (
        spaces.Box(-1, 1, (1,), np.float32),
        lambda action, cue: max(0, 1 - 2 * abs(action[0] - (cue - 1) / 2)),
    ),
}


class Cued(Game):
    cues = 3

    def __init__(self, observations, actions):
        observation_spaces, self.encoders = zip(*(OBSERVATIONS[kind] for kind in observations), strict=True)
        action_spaces, self.score_functions = zip(*(ACTIONS[kind] for kind in actions), strict=True)
        super().__init__(observation_spaces, action_spaces)

    def see(self, seat):
        return self.encoders[seat](self.cue)

    def pay(self, actions):
        for agent, action in zip(self.agents, actions, strict=True):
            assert self.action_space(agent).contains(action), f"{agent} sent {action!r}"
        pairs = zip(self.score_functions, actions, strict=True)
        return sum(float(score(action, self.cue)) for score, action in pairs) / 2


def spaces_game(observation="box", action="discrete"):
    """One step: both see one of 3 cues, and the team earns the mean of the two players' scores. Best: 1.

    action          score                                     random   best if blind to the cue
    discrete        1 for the cue                             1/3      1/3
    multi_discrete  1 for [cue, cue % 2]                      1/6      1/3
    box             1 at (cue - 1) / 2, down to 0 at 0.5 off  1/4      1/3
    """
    return Cued([observation] * 2, [action] * 2)


def mixed_seats():
    """`spaces_game`, with Discrete spaces in seat 0 and Boxes in seat 1. Best: 1. Random: 7/24."""
    return Cued(["discrete", "box"], ["discrete", "box"])


class Leaver(Game):
    length = 3

    def __init__(self):
        super().__init__([unit_box(4)] * 2, [spaces.Discrete(3)] * 2)

    def see(self, seat):
        return one_hot(self.clock, 4)

    def step(self, actions):
        assert list(actions) == self.agents, f"got actions for {list(actions)}"
        observations, rewards, terminations, truncations, infos = super().step(actions)
        if self.clock == 1:
            self.is_reward_unlocked = actions["player_0"] == 2
            rewards = {"player_0": -1.0, "player_1": 1.0}
            terminations["player_0"] = True
            self.agents = ["player_1"]
        return observations, rewards, terminations, truncations, infos

    def pay(self, actions):
        return float(self.clock == 3 and self.is_reward_unlocked and actions == [1])


def leaver():
    """Seat 0 acts once and leaves, at a step that pays it -1 and seat 1 +1, which is 0 for the team.

    The third step pays seat 1 a reward of 1 if seat 0 chose 2 and seat 1 now chooses 1. Best: 1. Random: 1/9.
    """
    return Leaver()


class Turns(SeatSpaces, AECEnv):
    length = 4

    def __init__(self, mask_in):
        self.mask_in = mask_in
        space = unit_box(4)
        if mask_in == "observation":
            space = spaces.Dict(observation=space, action_mask=spaces.Box(0, 1, (4,), np.int8))
        super().__init__([space] * 2, [spaces.Discrete(4)] * 2)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.random = random.Random(seed)
        self.clock = 0
        self.start_turn()

    def start_turn(self):
        self.agent_selection = self.agents[self.clock % 2]
        self.cue, illegal_action = self.random.sample(range(4), 2)
        # As in Hanabi, a player whose turn it is not has no legal action.
        self.masks = {agent: np.zeros(4, np.int8) for agent in self.agents}
        self.masks[self.agent_selection][:] = np.arange(4) != illegal_action
        self.infos = {
            agent: {"action_mask": mask} if self.mask_in == "info" else {}
            for agent, mask in self.masks.items()
        }

    def observe(self, agent):
        cue = one_hot(self.cue, 4)
        return cue if self.mask_in == "info" else {"observation": cue, "action_mask": self.masks[agent]}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        if not self.masks[agent][action]:
            raise ValueError(f"{agent} chose the illegal action {action}")
        self._cumulative_rewards[agent] = 0.0
        self._clear_rewards()
        self.rewards[agent] = 0.5 * (action == self.cue)
        self._accumulate_rewards()
        self.clock += 1
        self.terminations = dict.fromkeys(self.agents, self.clock == self.length)
        self.start_turn()


def turns(mask_in="observation"):
    """Four alternating turns (AEC). The mover sees one of 4 cues, and one other action is illegal and raises.

    Naming the cue pays the mover 1/2, which is 1/4 for the team. Best: 1. Random, among legal actions: 1/3.
    """
    return Turns(mask_in)


class Endless(Game):
    length = None

    def __init__(self):
        super().__init__([unit_box(1)] * 2, [spaces.Discrete(2)] * 2)

    def pay(self, actions):
        return float(actions[0] == actions[1])


def endless():
    """Never ends. Equal choices pay 1. Best: 1 a step. Random: 1/2 a step."""
    return Endless()


FAULTS = ("wrong_shape", "nan_reward", "nan_observation", "raises", "unsupported_space")


class Broken(Endless):
    length = 5

    def __init__(self, fault, step):
        assert fault in FAULTS, fault
        super().__init__()
        self.fault = fault
        self.fault_step = step
        self.total_step_count = 0
        if fault == "unsupported_space":
            self.observation_spaces = dict.fromkeys(self.possible_agents, spaces.Text(5))

    def is_fault_active(self, fault):
        return self.fault == fault and self.total_step_count >= self.fault_step

    def see(self, seat):
        size = 2 if self.is_fault_active("wrong_shape") else 1
        return np.full(size, np.nan if self.is_fault_active("nan_observation") else 1, np.float32)

    def pay(self, actions):
        self.total_step_count += 1
        if self.is_fault_active("raises"):
            raise RuntimeError("the game fell over")
        return np.nan if self.is_fault_active("nan_reward") else super().pay(actions)


def broken(fault, step=2):
    """Has one of FAULTS from its `step`th step on, counted over all episodes.

    Until then equal choices pay 1 at each of 5 steps. Best: 5. Random: 5/2.
    """
    return Broken(fault, step)


class Orchard(Game):
    """Two pickers walk a path from cell 0, and win when both pick at one tree. Its fruit is then observed."""

    def __init__(self, trees):
        self.trees = trees
        self.cell_count = max(trees) + 1
        super().__init__([unit_box(2 * self.cell_count + len(trees))] * 2, [spaces.Discrete(3)] * 2)
        self.possible_outcomes = [f"tree_{cell}" for cell in trees]

    def reset(self, seed=None, options=None):
        self.positions = [0, 0]
        self.picked_tree = None
        self.length = 20
        return super().reset(seed, options)

    def see(self, seat):
        observation = np.zeros(2 * self.cell_count + len(self.trees), np.float32)
        observation[[self.positions[seat], self.cell_count + self.positions[1 - seat]]] = 1
        if self.picked_tree is not None:
            observation[2 * self.cell_count + self.picked_tree] = 1
        return observation

    def step(self, actions):
        moves = [actions[agent] - 1 for agent in self.agents]  # 0 picks
        self.positions = [
            min(max(position + move, 0), self.cell_count - 1)
            for position, move in zip(self.positions, moves, strict=True)
        ]
        if moves == [0, 0] and self.positions[0] == self.positions[1] and self.positions[0] in self.trees:
            self.picked_tree = self.trees.index(self.positions[0])
            self.length = self.clock + 1
        return super().step(actions)

    def pay(self, actions):
        return float(self.picked_tree is not None)

    def info(self):
        return {"outcome": None if self.picked_tree is None else self.possible_outcomes[self.picked_tree]}


def orchard(trees=(2, 4, 6)):
    """Best: 1, at any tree, within 20 steps. The nearest is by far the easiest to find."""
    return Orchard(trees)
