"""Train an ego agent with frozen partners by PPO in plain torch, and evaluate it.

python examples/single_file_ppo.py 'overcooked/lipo[0:6]' --held-out 'overcooked/lipo[6:]'

The environment needs Box observations and Discrete actions.
"""

from argparse import ArgumentParser

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from lipo_rllib import PartnerVectorEnv, evaluate

GAMMA = 0.98
GAE_LAMBDA = 0.9
CLIP_RANGE = 0.2
ENTROPY_COEFF = 0.02
EPOCH_COUNT = 4
MINIBATCH_COUNT = 4


def create_mlp(input_size: int, output_size: int) -> nn.Module:
    hidden_layers = [nn.Linear(input_size, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden_layers, nn.Linear(64, output_size))


@torch.no_grad()
def collect_rollout(
    envs: PartnerVectorEnv, observations: Tensor, actor: nn.Module, critic: nn.Module, length: int
) -> tuple[dict[str, Tensor], Tensor]:
    """Return a batch of `length` steps of each environment, and the observations to continue from."""
    steps = []
    for _ in range(length):
        distribution = Categorical(logits=actor(observations))
        actions = distribution.sample()
        next_observations, rewards, terminated, truncated, info = envs.step(actions.numpy())
        # A truncated episode is bootstrapped from its last observation, not from the next episode's first.
        successors = next_observations.copy()
        for index in np.flatnonzero(truncated):
            successors[index] = info["final_obs"][index]
        next_values = critic(torch.as_tensor(successors).float())[:, 0] * torch.as_tensor(~terminated)
        values = critic(observations)[:, 0]
        steps.append(
            {
                "observations": observations,
                "actions": actions,
                "log_probs": distribution.log_prob(actions),
                "values": values,
                "advantages": torch.as_tensor(rewards).float() + GAMMA * next_values - values,
                "continues": torch.as_tensor(~(terminated | truncated)),
            }
        )
        observations = torch.as_tensor(next_observations).float()
    for time in reversed(range(length - 1)):
        future_advantages = steps[time]["continues"] * steps[time + 1]["advantages"]
        steps[time]["advantages"] += GAMMA * GAE_LAMBDA * future_advantages
    return {key: torch.cat([step[key] for step in steps]) for key in steps[0]}, observations


def compute_loss(actor: nn.Module, critic: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    distribution = Categorical(logits=actor(batch["observations"]))
    ratios = (distribution.log_prob(batch["actions"]) - batch["log_probs"]).exp()
    advantages = (batch["advantages"] - batch["advantages"].mean()) / (batch["advantages"].std() + 1e-8)
    surrogate = torch.minimum(ratios * advantages, ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE) * advantages)
    value_errors = critic(batch["observations"])[:, 0] - (batch["values"] + batch["advantages"])
    return (-surrogate - ENTROPY_COEFF * distribution.entropy() + 0.5 * value_errors.square()).mean()


def main(argv: list[str] | None = None) -> float:
    """Return the trained agent's mean return with the held-out partners."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("partners", metavar="RUN", nargs="+")
    parser.add_argument("--held-out", metavar="RUN", nargs="+", help="default: the training partners")
    parser.add_argument("--iterations", type=int, default=200)
    parser.add_argument("--num-envs", type=int, default=256)
    parser.add_argument("--rollout-length", type=int, default=32)
    parser.add_argument("--lr", type=float, default=3e-3)
    arguments = parser.parse_args(argv)

    torch.manual_seed(0)
    envs = PartnerVectorEnv(arguments.partners, num_envs=arguments.num_envs, autoreset_mode="SameStep")
    observations = torch.as_tensor(envs.reset(seed=0)[0]).float()
    actor = create_mlp(observations[0].numel(), int(envs.single_action_space.n))
    critic = create_mlp(observations[0].numel(), 1)
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], arguments.lr)
    for iteration in range(1, arguments.iterations + 1):
        batch, observations = collect_rollout(envs, observations, actor, critic, arguments.rollout_length)
        for _ in range(EPOCH_COUNT):
            for indices in torch.randperm(len(batch["actions"])).chunk(MINIBATCH_COUNT):
                optimizer.zero_grad()
                compute_loss(actor, critic, {key: value[indices] for key, value in batch.items()}).backward()
                optimizer.step()
        if iteration % 10 == 0:
            print(f"iteration {iteration}: mean value {batch['values'].mean():.2f}")
    envs.close()

    [scores] = evaluate(actor, arguments.held_out or arguments.partners)["scores"]
    print(f"mean return: {scores['return']['value']:.2f}")
    return scores["return"]["value"]


if __name__ == "__main__":
    main()
