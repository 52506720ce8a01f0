"""Merges an actor for each of two seats into one plain actor, which acts exactly as they do.

Each hidden layer holds seat 0's units, seat 1's units, and the one-hot seat. The first layer switches off the
other seat's units. Later layers read their biases from the one-hot seat, so those units stay at zero.
"""

from torch import Tensor

from lipo_rllib.models.networks import Weights
from lipo_rllib.models.policy import Policy

SEAT_COUNT = 2
#: A weight on the other seat's one-hot value, which takes a ReLU or a sigmoid to exactly 0.
GATE_WEIGHT = -1e9
FIRST_LAYER = "hidden0.weight"
GRU_GATE_COUNT = 3
GRU_UPDATE_GATE = 1


def create_merged_policy(policy: Policy) -> Policy:
    """Return the policy of `merge_seat_actors`."""
    return Policy(
        policy.layout,
        [SEAT_COUNT * (width + 1) for width in policy.hidden_sizes],
        policy.num_latents,
        SEAT_COUNT * policy.memory_size,
        encoder_spec=policy.encoder_spec,
    )


def count_encoder_parameters(policy: Policy) -> int:
    """Return how many of an actor's parameters, the first, belong to its encoder or its CNNs."""
    actor = policy.actor
    return sum(actor.sizes[: list(actor.shapes).index(FIRST_LAYER)])


def merge_seat_actors(policy: Policy, merged_policy: Policy, actors: Tensor) -> Tensor:
    """Return `[member, parameter]` weights of `merged_policy`.

    Args:
        policy: The policy of `actors`.
        merged_policy: `create_merged_policy(policy)`.
        actors: `[member, seat, parameter]`. Both seats get the encoder or CNNs of seat 0.
    """
    actors = actors.detach()
    merged_actors = actors.new_zeros(len(actors), merged_policy.actor.parameter_count)
    encoder_size = count_encoder_parameters(policy)
    merged_actors[:, :encoder_size] = actors[:, 0, :encoder_size]
    target = merged_policy.actor.unpack_weights(merged_actors)
    for seat in range(SEAT_COUNT):
        source = policy.actor.unpack_weights(actors[:, seat])
        _copy_hidden_layers(policy, source, target, seat)
        width = policy.hidden_sizes[-1]
        output_weights = target["output.weight"]
        output_weights[..., _get_units(width, seat)] = source["output.weight"][..., :width]
        output_weights[..., _get_one_hot_unit(width, seat)] = source["output.bias"][..., 0]
        if policy.memory_size:
            memory_weights = output_weights[..., merged_policy.hidden_sizes[-1] :]
            memory_weights[..., _get_units(policy.memory_size, seat)] = source["output.weight"][..., width:]
            _copy_gru(policy, source, target, seat)
    return merged_actors


def _copy_hidden_layers(policy: Policy, source: Weights, target: Weights, seat: int) -> None:
    first_seat_column = policy.observation_vector_size - policy.actor.first_column
    for layer_index, width in enumerate(policy.hidden_sizes):
        name = f"hidden{layer_index}"
        units = _get_units(width, seat)
        weights = target[f"{name}.weight"]
        if layer_index == 0:
            one_hot_input = first_seat_column + seat
            weights[:, units] = source[f"{name}.weight"]
            weights[:, units, first_seat_column + 1 - seat] = GATE_WEIGHT
            target[f"{name}.bias"][:, units] = source[f"{name}.bias"]
        else:
            input_width = policy.hidden_sizes[layer_index - 1]
            one_hot_input = _get_one_hot_unit(input_width, seat)
            weights[:, units, _get_units(input_width, seat)] = source[f"{name}.weight"]
            weights[:, units, one_hot_input] = source[f"{name}.bias"][..., 0]
        weights[:, _get_one_hot_unit(width, seat), one_hot_input] = 1


def _copy_gru(policy: Policy, source: Weights, target: Weights, seat: int) -> None:
    """The other seat closes the update gate, which keeps these units of the hidden state at zero."""
    width = policy.hidden_sizes[-1]
    units = _get_units(policy.memory_size, seat)

    def split_gates(weights: Weights, name: str) -> Tensor:
        return weights[name].unflatten(1, (GRU_GATE_COUNT, -1))

    for name, inputs in (
        ("gru_input.weight", _get_units(width, seat)),
        ("gru_input.bias", slice(None)),
        ("gru_state.weight", units),
        ("gru_state.bias", slice(None)),
    ):
        split_gates(target, name)[:, :, units, inputs] = split_gates(source, name)
    update_weights = split_gates(target, "gru_input.weight")[:, GRU_UPDATE_GATE]
    update_weights[:, units, _get_one_hot_unit(width, 1 - seat)] = GATE_WEIGHT


def _get_units(width: int, seat: int) -> slice:
    return slice(seat * width, (seat + 1) * width)


def _get_one_hot_unit(width: int, seat: int) -> int:
    return SEAT_COUNT * width + seat
