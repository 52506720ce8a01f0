"""Registers the partner environments with Gymnasium. Imports neither torch nor Ray."""

import gymnasium

ENV_ID = "lipo/Partner-v0"


def register_envs() -> None:
    """Register ENV_ID: `gymnasium.make` gives a PartnerEnv, and `gymnasium.make_vec` a PartnerVectorEnv."""
    if ENV_ID not in gymnasium.registry:
        gymnasium.register(
            ENV_ID,
            entry_point="lipo_rllib.populations.partner_env:PartnerEnv",
            vector_entry_point="lipo_rllib.populations.partner_vector_env:PartnerVectorEnv",
        )
