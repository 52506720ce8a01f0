"""Unpickles the RLModules of checkpoint format 1, which name this module. Nothing else imports it.

Their pickles name it first, and then the classes of a policy, in modules that no longer exist.
"""

import sys
from types import ModuleType
from typing import Any

from ray.rllib.core.rl_module import MultiRLModule

from lipo_envs.core.space_layout import Layout
from lipo_rllib.models.policy import Policy
from lipo_rllib.rllib import rl_module

STORED_NAMES = {
    "lipo_envs.layout": ("ActionPart", "Layout", "Leaf"),
    "lipo_rllib.distributions": ("ActionCodec",),
    "lipo_rllib.networks": ("Image", "Network"),
    "lipo_rllib.policy": ("Policy",),
    "lipo_rllib.products": ("relu_",),
}
PopulationModule = MultiRLModule


class StoredObject:
    """Receives the attributes of any of the `STORED_NAMES`."""


class MemberModule(rl_module.MemberModule):
    """Constructs today's module from the stored arguments."""

    def __new__(cls, *, model_config: dict[str, Any], **arguments: Any) -> Any:
        stored = model_config["policy"]
        policy = Policy(
            Layout(stored.layout.observation_spaces, stored.layout.action_spaces),
            stored.hidden_sizes,
            stored.num_latents,
            stored.memory_size,
            recall=stored.recall_size > 0,
            greedy=stored.greedy,
        )
        module = rl_module.MemberModule(model_config=rl_module.create_model_config(policy), **arguments)
        module.policy.observation_normalizer = stored.standardiser
        return module


for module_name, names in STORED_NAMES.items():
    vars(sys.modules.setdefault(module_name, ModuleType(module_name))).update(
        dict.fromkeys(names, StoredObject)
    )
