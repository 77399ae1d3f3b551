"""Symmetric matrices, stored as their upper triangles: an entry for each pair i ≤ j."""

import math

import torch
from torch import Tensor


def pair_count(width: int) -> int:
    return width * (width + 1) // 2


def pair_indices(width: int, device: torch.device) -> Tensor:
    """The pairs' first indices, and their second."""
    return torch.triu_indices(width, width, device=device)


def pair_products(rows: Tensor) -> Tensor:
    """Turn (examples, width, columns) into (examples, pairs, columns): row i times row j."""
    examples, width, columns = rows.shape
    products = rows.new_empty(examples, pair_count(width), columns)
    targets = products.split_with_sizes(list(range(width, 0, -1)), 1)
    for i, (row, target) in enumerate(zip(rows.split(1, 1), targets, strict=True)):
        torch.mul(rows.narrow(1, i, width - i), row, out=target)
    return products


def symmetric(entries: Tensor) -> Tensor:
    """Turn (examples, pairs) into (examples, width, width)."""
    width = math.isqrt(2 * entries.shape[1])
    i, j = pair_indices(width, entries.device)
    full = entries.new_empty(len(entries), width, width)
    full[:, i, j] = full[:, j, i] = entries
    return full
