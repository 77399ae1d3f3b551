"""Inference kernels that give torch's results, up to rounding, in less time on a CPU."""

import math
from collections.abc import Iterable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

CACHE_FLOATS = 2**20  # A CPU is fastest while a batch's widest activation stays in its cache.


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing activations back to the system, only to fault them in again.

    It keeps twice the largest block that it has seen freed, up to 32 MiB. Nothing is written here.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """x · weightᵀ + bias, optionally rectified."""
    outputs = functional.linear(x, weight, bias)
    return outputs.relu_() if relu else outputs


def _lengthened(part: Tensor, width: int, value: float = 0) -> Tensor:
    if part.ndim < 2 or part.shape[1] >= width:
        return part
    return functional.pad(part, (*[0, 0] * (part.ndim - 2), 0, width - part.shape[1]), value=value)


def joined(parts: Sequence[Tensor], padding: float = 0) -> Tensor:
    """torch.cat, which pads the rows of shorter batches, and does not copy a single part."""
    width = max(part.shape[1] if part.ndim > 1 else 0 for part in parts)
    return (
        parts[0] if len(parts) == 1 else torch.cat([_lengthened(p, width, padding) for p in parts])
    )


def collected(batches: Iterable[Sequence[Tensor]], rows: int) -> list[Tensor]:
    """Join each of the batches' results into a tensor with this many rows, as they come.

    Small results that were kept apart would lie between the large batches in the heap. Then none
    of that memory could be used again, and a stream would take as much as the whole data set.
    """
    wholes: list[Tensor] = []
    start = 0
    for parts in batches:
        wholes = wholes or [part.new_empty(rows, *part.shape[1:]) for part in parts]
        for at, part in enumerate(parts):
            width = max(part.shape[1], wholes[at].shape[1]) if part.ndim > 1 else 0
            wholes[at] = _lengthened(wholes[at], width)
            wholes[at][start : start + len(part)] = _lengthened(part, width)
        start += len(parts[0])
    assert start == rows
    return wholes


def halving_max_pool(x: Tensor, out: Tensor | None = None) -> Tensor:
    """2 × 2 max-pooling without the table of indices that torch computes and throws away."""
    height, width = x.shape[-2] // 2 * 2, x.shape[-1] // 2 * 2
    rows = torch.maximum(x[..., 0:height:2, :width], x[..., 1:height:2, :width])
    return torch.maximum(rows[..., 0::2], rows[..., 1::2], out=out)


def span(layer: torch.nn.Conv2d, axis: int) -> int:
    """How many pixels a dilated kernel covers along an axis."""
    return layer.dilation[axis] * (layer.kernel_size[axis] - 1) + 1


def _pooled_size(layer: torch.nn.Conv2d, size: int, axis: int) -> int:
    padding = sum(layer._reversed_padding_repeated_twice[2 - 2 * axis : 4 - 2 * axis])
    return ((size + padding - span(layer, axis)) // layer.stride[axis] + 1) // 2


def pooled_convolution(layer: torch.nn.Conv2d, x: Tensor) -> Tensor:
    """A convolution, 2 × 2 max-pooling and a ReLU, on as many images at once as fit the cache."""
    sizes = (_pooled_size(layer, size, axis) for axis, size in enumerate(x.shape[2:]))
    pooled = x.new_empty(len(x), *sizes, layer.out_channels).permute(0, 3, 1, 2)
    count = min(math.ceil(4 * pooled.numel() / CACHE_FLOATS), len(x))
    for part, target in zip(x.tensor_split(count), pooled.tensor_split(count), strict=True):
        halving_max_pool(layer(part), out=target).relu_()
    return pooled
