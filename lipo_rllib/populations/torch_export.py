"""Converts a member to a torch module that runs without this package. See docs/populations.md."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lipo_envs.core.space_layout import MASK_KEY, Layout
from lipo_rllib.models.distributions import ILLEGAL, STD_FLOOR, STD_SPAN
from lipo_rllib.models.encoder import get_module_tensors
from lipo_rllib.models.policy import Policy
from lipo_rllib.storage.population_format import validate_policy_round_trip

INPUT_NAMES = ("observation", "seat", "latent", "action_mask", "state", "reward", "noise")
PROBABILITY_MARGIN = 2**-23  # keeps float32 probabilities strictly between 0 and 1


def create_torch_module(policy: Policy, actor: Tensor) -> nn.Module:
    """Return a copy of the member with the `[parameter]` weights `actor`, made of stock torch layers.

    The module is traced, so that its pickle holds generated code and refers to no class of this package.
    """
    validate_policy_round_trip(policy)
    with torch.random.fork_rng(devices=[]):  # new layers initialize their weights from the global generator
        network = MemberNetwork(policy)
    network.load_actor(actor)
    try:
        graph = _trace_network(network, [])
    except Exception:
        if network.encoder is None:
            raise
        # The encoder has control flow that depends on its input, so its own class stays in the result.
        graph = _trace_network(network, network.encoder.modules_by_space)
    return torch.fx.GraphModule(network, graph, "Member").eval()


def _trace_network(network: nn.Module, opaque_modules: list[nn.Module]) -> torch.fx.Graph:
    """Trace through every module but torch's own layers and `opaque_modules`."""
    tracer: Any = torch.fx.Tracer()  # not a subclass, whose name the module's pickle would hold
    tracer.proxy_buffer_attributes = True
    is_torch_layer = tracer.is_leaf_module
    tracer.is_leaf_module = lambda module, name: module in opaque_modules or is_torch_layer(module, name)
    return tracer.trace(network)


def get_noise_size(layout: Layout) -> int:
    """Return the width of the `noise` input: one value for each discrete choice and each value of a Box."""
    categorical_count = sum(len(part.choices) for part in layout.action_parts)
    return layout.mask_size + layout.action_size - categorical_count


def get_state_size(policy: Policy) -> int:
    """Return the width of `state`: the GRU's units, then the previous action if the policy reads it."""
    return policy.memory_size + (policy.codec.encoded_action_size if policy.previous_step_size else 0)


class MemberNetwork(nn.Module):
    """One step of one member, for a batch. Every input but `observation` is broadcast over the batch."""

    # Buffers, which `_register_constant` creates.
    seat_one_hots: Tensor
    latent_one_hots: Tensor
    vector_columns: Tensor
    observation_shifts: Tensor
    observation_scale: Tensor
    choice_indices: Tensor
    action_scale: Tensor
    action_shift: Tensor
    action_low: Tensor
    action_high: Tensor

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.encoder = None if policy.encoder is None else policy.encoder.create_modules(seed=0)
        shapes = {name: x for name, x in policy.actor.shapes.items() if not name.startswith("encoder.")}
        self.layers = nn.ModuleDict()
        for name, shape in shapes.items():
            layer_name = name.removesuffix(".weight").replace(".", "_")
            if name.endswith(".weight") and len(shape) == 4:
                stride = shape[2] // 2
                self.layers[layer_name] = nn.Conv2d(shape[1], shape[0], shape[2], stride, stride // 2)
            elif name.endswith(".weight"):
                self.layers[layer_name] = nn.Linear(shape[1], shape[0])

        layout = policy.layout
        vector_columns = np.arange(layout.observation_size)[policy.vector_columns]
        shifts = np.zeros((layout.num_seats, layout.observation_size), np.float32)
        scale = np.ones(layout.observation_size, np.float32)
        if policy.observation_normalizer is not None:
            shift, scale = policy.observation_normalizer
            for seat, leaves in enumerate(layout.seat_leaves):
                for leaf in leaves:
                    shifts[seat, leaf.columns] = shift[leaf.columns]
        self._register_constant("seat_one_hots", np.eye(layout.num_seats, dtype=np.float32))
        self._register_constant("latent_one_hots", np.eye(policy.num_latents, dtype=np.float32))
        self._register_constant("vector_columns", vector_columns)
        self._register_constant("observation_shifts", shifts[:, vector_columns])
        self._register_constant("observation_scale", scale[vector_columns])
        self._register_constant("choice_indices", np.arange(max(policy.codec.output_sizes)))
        for name in ("scale", "shift", "low", "high"):
            self._register_constant(f"action_{name}", getattr(policy.codec, name))

    def _register_constant(self, name: str, array: np.ndarray) -> None:
        self.register_buffer(name, torch.tensor(array))

    @torch.no_grad()
    def load_actor(self, actor: Tensor) -> None:
        tensors = get_module_tensors(self)
        for name, weights in self.policy.actor.unpack_weights(actor[None]).items():
            if name.startswith("encoder."):
                tensors[name].copy_(weights[0])
                continue
            layer_name, _, kind = name.rpartition(".")
            parameter = getattr(self.layers[layer_name.replace(".", "_")], kind)
            parameter.copy_(weights.reshape(parameter.shape))

    def forward(
        self,
        observation: Tensor,
        seat: Any = 0,
        latent: Any = 0,
        action_mask: Any = 1.0,
        state: Any = 0.0,
        reward: Any = 0.0,
        noise: Any = 0.0,
    ) -> dict[str, Tensor]:
        policy = self.policy
        layout = policy.layout
        observation = observation.float().reshape(-1, layout.observation_size)
        zeros = torch.zeros_like(observation[:, :1])
        state = zeros.expand(-1, get_state_size(policy)) + state
        hidden_state = state[:, : policy.memory_size]

        seat_one_hot = zeros + self.seat_one_hots[seat]
        inputs = [seat_one_hot, zeros + self.latent_one_hots[latent]]
        if self.encoder is None:
            vector = observation[:, self.vector_columns] - seat_one_hot @ self.observation_shifts
            inputs.insert(0, vector / self.observation_scale)
        if policy.previous_step_size:
            reward = (zeros[:, 0] + reward).float()[:, None]
            inputs += [state[:, policy.memory_size :], reward.sign() * reward.abs().log1p()]
        features = self._encode_images(observation) if self.encoder is None else [self.encoder(observation)]
        hidden = torch.cat([*inputs, *features], dim=1)
        for index in range(len(policy.hidden_sizes)):
            hidden = self.layers[f"hidden{index}"](hidden).relu()
        next_state = []
        if policy.memory_size:
            next_state.append(self._run_gru(hidden, hidden_state))
            hidden = torch.cat([hidden, *next_state], dim=1)

        is_legal = zeros.expand(-1, layout.mask_size) + action_mask > 0
        for leaf in layout.leaves:
            # With one observation space, every seat has the mask that it holds.
            is_shared = all(leaf in leaves for leaves in layout.seat_leaves)
            if leaf.path == (MASK_KEY,) and is_shared and leaf.space.shape == (layout.mask_size,):
                is_legal = is_legal & (observation[:, leaf.columns] > 0)
        noise = (zeros.expand(-1, get_noise_size(layout)) + noise).float()
        outputs, encoded_actions = self._compute_heads(self.layers["output"](hidden), is_legal, noise)
        if policy.previous_step_size:
            next_state += encoded_actions
        if next_state:
            outputs["next_state"] = torch.cat(next_state, dim=1)
        return outputs

    def _encode_images(self, observation: Tensor) -> list[Tensor]:
        features = []
        image_leaves = [leaf for leaf in self.policy.layout.leaves if leaf.is_image]
        for index, (image, leaf) in enumerate(zip(self.policy.images, image_leaves, strict=True)):
            maps = observation[:, leaf.columns].reshape(-1, *image.padded_shape) / image.max_pixel_value
            maps = maps.permute(0, *(1 + axis for axis in image.axes))
            for name, layer in self.layers.items():
                if name.startswith(f"image{index}_"):
                    maps = layer(maps).relu()
            features.append(maps.flatten(1))
        return features

    def _run_gru(self, inputs: Tensor, state: Tensor) -> Tensor:
        size = self.policy.memory_size
        input_projection = self.layers["gru_input"](inputs)
        state_projection = self.layers["gru_state"](state)
        gates = (input_projection + state_projection)[:, : 2 * size].sigmoid()
        candidate = (
            input_projection[:, 2 * size :] + gates[:, :size] * state_projection[:, 2 * size :]
        ).tanh()
        return state + gates[:, size:] * (candidate - state)

    def _compute_heads(
        self, network_outputs: Tensor, is_legal: Tensor, noise: Tensor
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Return the outputs that describe the action, and each head's action as the policy reads it."""
        codec = self.policy.codec
        parts: dict[str, list[Tensor]] = {"action": [], "probabilities": [], "mean": [], "std": []}
        encoded_actions = []
        output_start = action_start = noise_start = 0
        for output_size, action_size, mask_columns in zip(
            codec.output_sizes, codec.action_sizes, codec.mask_columns, strict=True
        ):
            head = network_outputs[:, output_start : output_start + output_size]
            columns = slice(action_start, action_start + action_size)
            noise_size = action_size if mask_columns is None else output_size
            head_noise = noise[:, noise_start : noise_start + noise_size]
            if mask_columns is None:
                mean = head[:, :action_size]
                std = STD_FLOOR + 2 * STD_SPAN * head[:, action_size:].sigmoid()
                action = mean + std * head_noise
                encoded_actions.append(action)
                parts["mean"].append(mean * self.action_scale[columns] + self.action_shift[columns])
                parts["std"].append(std * self.action_scale[columns])
            else:
                probabilities, action = self._sample_choice(head, is_legal[:, mask_columns], head_noise)
                encoded_actions.append((action == self.choice_indices[:output_size]).float())
                parts["probabilities"].append(probabilities)
            action = action * self.action_scale[columns] + self.action_shift[columns]
            if codec.rounded_columns is not None and codec.rounded_columns[action_start]:
                action = action.round()
            parts["action"].append(
                action.maximum(self.action_low[columns]).minimum(self.action_high[columns])
            )
            output_start += output_size
            action_start += action_size
            noise_start += noise_size
        return {name: torch.cat(values, dim=1) for name, values in parts.items() if values}, encoded_actions

    def _sample_choice(self, logits: Tensor, is_legal: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the probabilities, and the `[batch, 1]` choice by the Gumbel-max trick."""
        logits = logits.masked_fill(~is_legal, ILLEGAL)
        if self.policy.greedy:
            logits = torch.zeros_like(logits).masked_fill(logits < logits.amax(1, keepdim=True), ILLEGAL)
        uniform = (0.5 + 0.5 * (noise / math.sqrt(2)).erf()).clamp(PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)
        return logits.softmax(1), (logits - (-uniform.log()).log()).argmax(1, keepdim=True)
