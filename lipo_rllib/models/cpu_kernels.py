"""Precision and kernel choices that make a layer fastest on this CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_envs.core.jit import compile_kernel

MIN_ONEDNN_MULTIPLICATIONS = 16**3 + 1  # torch leaves smaller matrix products to MKL
_MAX_EXPONENT = np.float32(87)
_LOG2_E = np.float32(1.442695041)
# ln 2 in two parts, of which the first times any exponent is exact.
_LN2_HIGH = np.float32(0.693359375)
_LN2_LOW = np.float32(-2.12194440e-4)
_TAYLOR_COEFFICIENTS = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


def cast_to_precision(values: Tensor, precision: str) -> Tensor:
    """Return `values` in the dtype that the setting `precision` means on their device."""
    if precision == "auto":
        use_bfloat16 = values.is_cpu and (_has_cpu_feature("avx512_bf16") or _has_cpu_feature("amx_bf16"))
    else:
        use_bfloat16 = precision == "bfloat16"
    return values.bfloat16() if use_bfloat16 else values


@contextmanager
def use_onednn_matmul(enabled: bool = True) -> Iterator[None]:
    """Send float32 matrix products to oneDNN, which on AMD's CPUs is twice as fast as MKL.

    torch selects oneDNN only if it may round to bfloat16. oneDNN rounds only on AMX, so this has no effect
    on such a CPU, and products stay exact everywhere.
    """
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous_precision = matmul.fp32_precision
    if enabled and _has_cpu_feature("avx512_bf16") and not _has_cpu_feature("amx_bf16"):
        matmul.fp32_precision = "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = previous_precision


def take_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return `values[indices]` without a gradient. On the CPU NumPy gathers them, but it has no bfloat16."""
    if not values.is_cpu or values.dtype is torch.bfloat16:
        return values.index_select(0, indices.flatten()).unflatten(0, indices.shape)
    return torch.from_numpy(values.numpy().take(indices.numpy(), axis=0))


def take_columns(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `values[..., columns]`, for valid `columns`. NumPy takes several times as long."""
    return _take_columns(values.reshape(-1, values.shape[-1]), columns).reshape(
        *values.shape[:-1], len(columns)
    )


@compile_kernel
def _take_columns(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    selected = np.empty((len(rows), len(columns)), rows.dtype)
    for row in range(len(rows)):
        for index in range(len(columns)):
            selected[row, index] = rows[row, np.uint64(columns[index])]
    return selected


@compile_kernel(fastmath={"contract"}, error_model="numpy", forceinline=True)
def compute_exp(value: Any) -> Any:
    """e^value to a relative error of 3e-7, in operations that vectorise. NaN stays NaN."""
    value = -_MAX_EXPONENT if value < -_MAX_EXPONENT else value
    value = _MAX_EXPONENT if value > _MAX_EXPONENT else value
    exponent = np.rint(value * _LOG2_E)
    remainder = value - exponent * _LN2_HIGH - exponent * _LN2_LOW
    polynomial = _TAYLOR_COEFFICIENTS[0] * remainder + _TAYLOR_COEFFICIENTS[1]
    polynomial = (polynomial * remainder + _TAYLOR_COEFFICIENTS[2]) * remainder + _TAYLOR_COEFFICIENTS[3]
    polynomial = (polynomial * remainder + _TAYLOR_COEFFICIENTS[4]) * remainder + _TAYLOR_COEFFICIENTS[5]
    polynomial = polynomial * remainder + _TAYLOR_COEFFICIENTS[6]
    return polynomial * np.int32(np.int32(np.int32(exponent) + np.int32(127)) << np.int32(23)).view(
        np.float32
    )


def relu_(values: Tensor) -> Tensor:
    """Apply ReLU in place."""
    if values.dtype is torch.bfloat16 and values.is_cpu:
        return _BitwiseRelu.apply(values)
    return values.relu_()


def elu_(values: Tensor) -> Tensor:
    """Apply ELU in place."""
    return torch.nn.functional.elu(values, inplace=True)


class _BitwiseRelu(torch.autograd.Function):
    """A bfloat16 has the same sign as its bits read as int16, which avoids a conversion to float32."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        values.view(torch.int16).clamp_min_(0)
        context.mark_dirty(values)
        context.save_for_backward(values)
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (outputs,) = context.saved_tensors
        masked_bits = torch.ops.aten.threshold_backward(
            gradient.view(torch.int16), outputs.view(torch.int16), 0
        )
        return masked_bits.view(torch.bfloat16)


@cache
def _has_cpu_feature(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))
