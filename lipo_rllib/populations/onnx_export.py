"""Converts a population's members to ONNX models. Needs the `export` extra."""

import logging
import warnings
from collections.abc import Iterator
from typing import Any

import onnx
import torch

from lipo_envs.core.errors import wrap_user_errors
from lipo_rllib.populations.population import Population
from lipo_rllib.populations.torch_export import MemberNetwork, get_noise_size, get_state_size

EXAMPLE_BATCH_SIZE = 2  # the exporter would take a size of 1 for a constant


def serialize_members(population: Population) -> Iterator[bytes]:
    """Yield each member's ONNX file. Without an encoder, one graph is exported and its weights replaced."""
    network = MemberNetwork(population.policy).eval()
    if network.encoder is not None:  # the exporter can rename, merge or drop the tensors of a user's module
        for member in population:
            network.load_actor(member.actor)
            with wrap_user_errors("exporting the encoder to ONNX"):
                model = _export_graph(network)
            yield model.SerializeToString()
        return
    model = _export_graph(network)
    for member in population:
        network.load_actor(member.actor)
        parameters = dict(network.named_parameters())
        for initializer in model.graph.initializer:
            if (parameter := parameters.pop(initializer.name, None)) is not None:
                initializer.CopyFrom(
                    onnx.numpy_helper.from_array(parameter.detach().numpy(), initializer.name)
                )
        assert not parameters, f"the exporter renamed or folded {list(parameters)}"
        yield model.SerializeToString()


def _create_example_inputs(network: MemberNetwork) -> dict[str, torch.Tensor]:
    """Return the inputs that the member reads."""
    policy = network.policy
    layout = policy.layout
    inputs = {
        "observation": torch.zeros(EXAMPLE_BATCH_SIZE, layout.observation_size),
        "seat": torch.zeros(EXAMPLE_BATCH_SIZE, dtype=torch.int64),
        "latent": torch.zeros(EXAMPLE_BATCH_SIZE, dtype=torch.int64),
    }
    if layout.mask_size:
        inputs["action_mask"] = torch.ones(EXAMPLE_BATCH_SIZE, layout.mask_size)
    if state_size := get_state_size(policy):
        inputs["state"] = torch.zeros(EXAMPLE_BATCH_SIZE, state_size)
    if policy.previous_step_size:
        inputs["reward"] = torch.zeros(EXAMPLE_BATCH_SIZE)
    inputs["noise"] = torch.zeros(EXAMPLE_BATCH_SIZE, get_noise_size(layout))
    return inputs


def _export_graph(network: MemberNetwork) -> Any:
    inputs = _create_example_inputs(network)
    logger = logging.getLogger("torch.onnx")
    log_level = logger.level
    logger.setLevel(logging.ERROR)  # it warns about optional packages, such as torchvision
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                kwargs=inputs,
                input_names=list(inputs),
                output_names=list(network(**inputs)),
                dynamic_shapes={name: {0: "batch"} for name in inputs},
                optimize=False,  # which would fold weights into constants. Runtimes optimize as they load
                verbose=False,
            )
    finally:
        logger.setLevel(log_level)
    assert program is not None
    model = program.model_proto
    # The exporter's metadata has stack traces, with this machine's paths.
    graph = model.graph
    for entry in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        entry.ClearField("metadata_props")
    return model
