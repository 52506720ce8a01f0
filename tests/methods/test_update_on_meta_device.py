"""The update assumes no device. torch's `meta` device, which holds no values, substitutes for a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from trainers import (
    ENV_SHAPES,
    collect_sample,
    copy_trainable_weights,
    create_small_trainer,
    iterate_minibatches,
    postprocess_sample,
)

from lipo_rllib.config.settings import METHODS

aten = torch.ops.aten
CROSS_DEVICE_OPERATIONS = (aten.copy_.default, aten.index.Tensor)  # a GPU accepts CPU operands in these


class DeviceMismatchMode(TorchDispatchMode):
    """Rejects operands on different devices, and returns ones where a GPU would copy values to the host."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf) and leaf.ndim]
        device_types = {tensor.device.type for tensor in tensors}
        assert len(device_types) < 2 or operation in CROSS_DEVICE_OPERATIONS, f"{operation} mixes devices"
        if operation is aten._local_scalar_dense.default and args[0].is_meta:
            return True
        is_copy_to_host = operation is aten._to_copy.default and kwargs.get("device") == torch.device("cpu")
        if is_copy_to_host and args[0].is_meta:
            return torch.ones_like(args[0], device="cpu")
        return operation(*args, **kwargs)


def test_the_mode_detects_a_tensor_left_on_the_cpu():
    with DeviceMismatchMode(), pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, 2, device="meta") @ torch.ones(2, 2)


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        *(("lipo", shape) for shape in ENV_SHAPES),
        *(("maven", shape) for shape in ("constant", "masks")),
        *((method, "truncated") for method in METHODS if method not in ("lipo", "maven", "generalist")),
    ],
)
def test_gradients_are_computed_on_the_device_of_the_weights(method, shape):
    env_settings = {"env": "foraging"} if method == "hsp" else ENV_SHAPES[shape]  # hsp needs events
    trainer = create_small_trainer(**env_settings, method=method, num_latents=2, num_minibatches=1)
    objective = trainer.method.objective
    sample = postprocess_sample(trainer, collect_sample(trainer))
    weights = copy_trainable_weights(trainer, "meta")
    with DeviceMismatchMode():
        for minibatch in iterate_minibatches(trainer, weights, sample):
            loss, _ = objective.compute_loss(weights, minibatch, trainer.plan, train_discriminator=True)
        gradients = torch.autograd.grad(loss.sum(), [weights[name] for name in objective.networks])
        assert all(tensor.is_meta for tensor in (*gradients, trainer.method.actors(weights)))
