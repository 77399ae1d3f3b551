"""Inference kernels that give torch's results, up to rounding, in less time on a CPU."""

import math
import platform
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

CACHE_FLOATS = 2**20  # a CPU is fastest while a batch's widest activation stays in its cache
_SMALL_PRODUCT = 2**19  # multiplications below which oneDNN's set-up costs more than it saves


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing activations back to the system, only to fault them in again.

    It keeps twice the largest block that it has seen freed, up to 32 MiB. Nothing is written here.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def _is_intel() -> bool:
    listing = Path("/proc/cpuinfo")
    return "GenuineIntel" in (listing.read_text() if listing.exists() else platform.processor())


@cache
def _prefers_onednn() -> bool:
    """torch sends float32 products to MKL, which is at its best on Intel's processors alone."""
    if torch.backends.mkl.is_available() and _is_intel():
        return False
    try:
        _onednn(torch.eye(2, dtype=torch.float32), torch.eye(2, dtype=torch.float32), relu=True)
    except (AttributeError, RuntimeError):
        return False
    return True


def suits_onednn(x: Tensor) -> bool:
    """oneDNN's product has no derivative, so it serves only while gradients are off."""
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled()
    return plain and _prefers_onednn()


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    # oneDNN reads a matrix by rows or by columns, but not with gaps.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")


def by_columns(weight: Tensor) -> Tensor:
    """The same matrix, stored so that `linear` need not transpose it at every call."""
    return weight.T.contiguous().T


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """x · weightᵀ + bias, optionally rectified."""
    large = x.numel() * len(weight) >= _SMALL_PRODUCT
    if large and x.ndim > 1 and suits_onednn(x):
        return _onednn(x, weight, bias, relu)
    outputs = functional.linear(x, weight, bias)
    return outputs.relu_() if relu else outputs


def batched_product(left: Tensor, right: Tensor) -> Tensor:
    """torch.bmm, by oneDNN where each product is large enough to repay a call of its own."""
    if left[0].numel() * right.shape[2] < 8 * _SMALL_PRODUCT or not suits_onednn(left):
        return left @ right
    return joined([_onednn(a, b.T)[None] for a, b in zip(left, right, strict=True)])


def joined(parts: list[Tensor]) -> Tensor:
    """torch.cat, without its copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def halving_max_pool(x: Tensor, out: Tensor | None = None) -> Tensor:
    """2 × 2 max-pooling without the table of indices that torch computes and throws away."""
    height, width = x.shape[-2] // 2 * 2, x.shape[-1] // 2 * 2
    rows = torch.maximum(x[..., 0:height:2, :width], x[..., 1:height:2, :width])
    return torch.maximum(rows[..., 0::2], rows[..., 1::2], out=out)


def _span(layer: torch.nn.Conv2d, axis: int) -> int:
    return layer.dilation[axis] * (layer.kernel_size[axis] - 1) + 1


def _pooled_size(layer: torch.nn.Conv2d, size: int, axis: int) -> int:
    padding = sum(layer._reversed_padding_repeated_twice[2 - 2 * axis : 4 - 2 * axis])
    return ((size + padding - _span(layer, axis)) // layer.stride[axis] + 1) // 2


def _read_extent(layers: Sequence[torch.nn.Conv2d], size: int, axis: int) -> int:
    """How much of an axis reaches the last pooling: each one drops an odd last row or column."""
    if not layers or any(layers[0]._reversed_padding_repeated_twice):
        return size
    layer, *later = layers
    needed = _read_extent(later, _pooled_size(layer, size, axis), axis)
    return (2 * needed - 1) * layer.stride[axis] + _span(layer, axis)


def _pooled_convolution(layer: torch.nn.Conv2d, x: Tensor) -> Tensor:
    sizes = (_pooled_size(layer, size, axis) for axis, size in enumerate(x.shape[2:]))
    pooled = x.new_empty(len(x), *sizes, layer.out_channels).permute(0, 3, 1, 2)
    count = min(math.ceil(4 * pooled.numel() / CACHE_FLOATS), len(x))
    for part, target in zip(x.tensor_split(count), pooled.tensor_split(count), strict=True):
        halving_max_pool(layer(part), out=target).relu_()
    return pooled


def pooled_convolutions(layers: Sequence[torch.nn.Conv2d], x: Tensor) -> Tensor:
    """Each convolution, 2 × 2 max-pooling and a ReLU, on as many images as fit in the cache."""
    x = x[..., : _read_extent(layers, x.shape[-2], 0), : _read_extent(layers, x.shape[-1], 1)]
    for layer in layers:
        x = _pooled_convolution(layer, x)
    return x
