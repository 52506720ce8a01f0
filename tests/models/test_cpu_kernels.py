"""The fast kernels give the same results as torch's defaults."""

import torch

from lipo_rllib.models.cpu_kernels import relu_, use_onednn_matmul


def test_relu_of_bfloat16_by_hand():
    values = torch.tensor([-3, -1e-30, 0, 1e-30, 2.5], dtype=torch.bfloat16, requires_grad=True)
    result = relu_(values * 1)
    result.backward(torch.tensor([1, 2, 3, -4, 5], dtype=torch.bfloat16))
    assert torch.equal(result, torch.tensor([0, 0, 0, 1e-30, 2.5], dtype=torch.bfloat16))
    assert values.grad.tolist() == [0, 0, 0, -4, 5]


def test_onednn_matmul_is_exact_and_restores_the_precision_setting():
    left, right = torch.randn(2, 4, 64, 64, generator=torch.Generator().manual_seed(0))
    exact = left.double() @ right.double()
    previous_precision = torch.backends.mkldnn.matmul.fp32_precision
    with use_onednn_matmul():
        product = left @ right
    rounded = left.bfloat16().double() @ right.bfloat16().double()
    assert (product - exact).abs().max() < 1e-4 < 1e-2 < (rounded - exact).abs().max()
    assert torch.backends.mkldnn.matmul.fp32_precision == previous_precision
