"""The likelihood of a sample's actions under every member, whichever member took them."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from lipo_rllib.models.cpu_kernels import use_onednn_matmul
from lipo_rllib.models.networks import RecurrentContext
from lipo_rllib.models.policy import Policy

FRAME_NAMES = ("observations", "latents", "acting", "continues", "previous_steps")
STEP_NAMES = ("actions", "masks")
#: Members × steps in one pass. More would exceed the cache, unless the observation is a constant.
MAX_PASS_SIZE = 2**14
MAX_CONSTANT_OBSERVATION_PASS_SIZE = 2**22


@use_onednn_matmul()
def log_likelihoods(
    policy: Policy,
    actors: Tensor,
    frames: Mapping[str, np.ndarray | Tensor],
    steps: Mapping[str, np.ndarray | Tensor],
    memory: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Return log π(a | o) of each step under each member.

    Args:
        policy: The members' policy.
        actors: Their `[member, parameter]` weights, which gradients reach.
        frames: A sample's frames, or those of any whole environments: row r must be seat r % seat count.
        steps: The same rows of its steps.
        memory: Each member's `[member, row, unit]` hidden state before the first step, by default zero. For
            exact results in episodes that span iterations, pass what the last call returned.

    Returns:
        `[member, time, row]` log-probabilities, which are 0 where a seat does not act, and the hidden state
        after the last step, or None for a feed-forward policy.
    """
    member_count = len(actors)
    length, row_count = steps["actions"].shape[:2]
    arrays = {name: frames[name][:length] for name in FRAME_NAMES if name in frames}
    arrays |= {name: steps[name] for name in STEP_NAMES if name in steps}
    # Arrays are copied, since those from a remote worker are read-only.
    columns = {
        name: (values if isinstance(values, Tensor) else torch.tensor(values)).to(actors.device)
        for name, values in arrays.items()
    }
    seats = torch.arange(row_count, device=actors.device) % policy.layout.num_seats
    columns["seats"] = seats.expand(length, row_count)
    if memory is None:
        memory = torch.zeros(member_count, row_count, policy.memory_size, device=actors.device)

    def expand_to_members(values: Tensor) -> Tensor:
        return values.expand(member_count, *values.shape)

    weights = policy.actor.prepare_weights(actors)
    max_pass_size = MAX_CONSTANT_OBSERVATION_PASS_SIZE if policy.has_constant_observation else MAX_PASS_SIZE
    rows_per_pass = max(1, max_pass_size // (member_count * length))
    log_probs = []
    hidden_states = []
    for first_row in range(0, row_count, rows_per_pass):
        rows = slice(first_row, first_row + rows_per_pass)
        part = {name: column[:, rows].flatten(0, 1) for name, column in columns.items()}
        one_hots = policy.encode_seats_and_latents(part["seats"], part["latents"])
        extras = [part["previous_steps"]] if policy.previous_step_size else []
        inputs = policy.build_inputs(part["observations"], one_hots, *extras).map(expand_to_members)
        context = None
        if policy.memory_size:
            continues = expand_to_members(part["continues"].float())
            context = RecurrentContext(memory[:, rows], continues, expand_to_members(part["acting"].float()))
        masks = expand_to_members(part["masks"]) if "masks" in part else None
        distribution, hidden_state = policy(weights, inputs, expand_to_members(part["seats"]), masks, context)
        log_prob = distribution.log_prob(expand_to_members(part["actions"].T)).where(part["acting"], 0)
        log_probs.append(log_prob.unflatten(1, (length, -1)))
        if hidden_state is not None:
            hidden_states.append(hidden_state)
    return torch.cat(log_probs, dim=2), torch.cat(hidden_states, dim=1) if hidden_states else None
