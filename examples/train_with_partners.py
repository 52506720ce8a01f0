"""Train an ego agent with frozen partners on stock RLlib PPO.

python examples/train_with_partners.py runs/overcooked
"""

from argparse import ArgumentParser

from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env

from lipo_rllib import PartnerEnv


def main(argv: list[str] | None = None) -> list[float]:
    """Return each iteration's mean episode return."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("partners", metavar="RUN", nargs="+")
    parser.add_argument("--iterations", type=int, default=100)
    parser.add_argument("--steps", type=int, default=4000, help="in each iteration")
    arguments = parser.parse_args(argv)

    register_env("with-partners", lambda config: PartnerEnv(**config))
    algorithm = (
        PPOConfig()
        .environment("with-partners", env_config={"partners": arguments.partners})
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=arguments.steps, num_epochs=8, lr=1e-3)
        .debugging(seed=0)
        .build_algo()
    )
    returns = []
    for iteration in range(1, arguments.iterations + 1):
        returns.append(algorithm.train()["env_runners"].get("episode_return_mean", float("nan")))
        print(f"iteration {iteration}: mean return {returns[-1]:.2f}")
    algorithm.stop()
    return returns


if __name__ == "__main__":
    main()
