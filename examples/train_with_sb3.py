"""Train an ego agent with frozen partners on Stable-Baselines3's PPO, and evaluate it.

python examples/train_with_sb3.py 'overcooked/lipo[0:6]' --held-out 'overcooked/lipo[6:]'
"""

from argparse import ArgumentParser
from typing import Any

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from lipo_rllib import PartnerVectorEnv, evaluate


class PartnerVecEnv(VecEnv):
    """A PartnerVectorEnv behind Stable-Baselines3's own vector API."""

    def __init__(self, partners: list[str], num_envs: int) -> None:
        self.envs = PartnerVectorEnv(partners, num_envs=num_envs, autoreset_mode="SameStep")
        super().__init__(num_envs, self.envs.single_observation_space, self.envs.single_action_space)

    def reset(self) -> Any:
        observations, _ = self.envs.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict]]:
        observations, rewards, terminated, truncated, info = self.envs.step(self.actions)
        dones = terminated | truncated
        infos: list[dict] = [{} for _ in range(self.num_envs)]
        for index in np.flatnonzero(dones):
            infos[index]["terminal_observation"] = info["final_obs"][index]
            infos[index]["TimeLimit.truncated"] = not terminated[index]
        return observations, rewards, dones, infos

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.envs, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("the environments are one batch")

    def env_method(self, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("the environments are one batch")

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


class BatchedPolicy:
    """Lets `evaluate` play the model."""

    def __init__(self, model: PPO) -> None:
        self.model = model

    def act_batch(self, observations: Any, seat: int, info: dict[str, np.ndarray]) -> np.ndarray:
        return self.model.predict(observations)[0]


def main(argv: list[str] | None = None) -> float:
    """Return the trained agent's mean return with the held-out partners."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("partners", metavar="RUN", nargs="+")
    parser.add_argument("--held-out", metavar="RUN", nargs="+", help="default: the training partners")
    parser.add_argument("--iterations", type=int, default=200)
    parser.add_argument("--num-envs", type=int, default=256)
    parser.add_argument("--rollout-length", type=int, default=32)
    parser.add_argument("--lr", type=float, default=1e-3)
    arguments = parser.parse_args(argv)

    steps_per_iteration = arguments.num_envs * arguments.rollout_length
    model = PPO(
        "MlpPolicy",
        VecMonitor(PartnerVecEnv(arguments.partners, arguments.num_envs)),
        learning_rate=arguments.lr,
        n_steps=arguments.rollout_length,
        batch_size=steps_per_iteration // 4,
        n_epochs=4,
        ent_coef=0.01,
        seed=0,
        device="cpu",
        verbose=1,
    )
    model.learn(arguments.iterations * steps_per_iteration, log_interval=10)
    [scores] = evaluate(BatchedPolicy(model), arguments.held_out or arguments.partners)["scores"]
    print(f"mean return: {scores['return']['value']:.2f}")
    return scores["return"]["value"]


if __name__ == "__main__":
    main()
