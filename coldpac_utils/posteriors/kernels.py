"""Inference kernels that give torch's results, up to rounding, in less time on a CPU."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

_SMALL_PRODUCT = 2**20  # multiplications below which oneDNN's set-up costs more than it saves


@cache
def _has_onednn() -> bool:
    try:
        torch.ops.mkldnn._linear_pointwise(torch.eye(2), torch.eye(2), None, "relu", [], "")
    except (AttributeError, RuntimeError):
        return False
    return True


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """x · weightᵀ + bias, optionally rectified. Not differentiable.

    torch sends float32 products to a BLAS that skips AVX-512 on some processors; oneDNN does not.
    """
    large = x.numel() * len(weight) >= _SMALL_PRODUCT and len(weight) > 1
    if large and x.is_cpu and x.dtype == torch.float32 and x.ndim > 1 and _has_onednn():
        activation = "relu" if relu else "none"
        return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, activation, [], "")
    outputs = functional.linear(x, weight, bias)
    return outputs.relu_() if relu else outputs


def halving_max_pool(x: Tensor) -> Tensor:
    """2 × 2 max-pooling without the table of indices that torch computes and throws away."""
    height, width = x.shape[-2] // 2 * 2, x.shape[-1] // 2 * 2
    rows = torch.maximum(x[..., 0:height:2, :width], x[..., 1:height:2, :width])
    return torch.maximum(rows[..., 0::2], rows[..., 1::2])
