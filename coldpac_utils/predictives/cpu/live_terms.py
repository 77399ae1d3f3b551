"""A convolution's share of the output covariance, in loops that Numba compiles.

After ReLUs and max-pooling, few positions of a row have a gradient. Array operations would spend
most of their time moving those terms through memory; here they stay in the core's cache.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from coldpac_utils.network.pooled import Picked
from coldpac_utils.predictives.output_covariance import pair_count

_PRODUCT = 2**18  # multiplications for which BLAS starts no threads of its own
_TOGETHER = 2**17  # floats of the inputs that all the rows visit before the next examples


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return njit(nogil=True, cache=True)(function)
    except RuntimeError:  # no folder can take the machine code
        return njit(nogil=True)(function)


@_compiled
def _pair_sums(
    vectors: np.ndarray, variances: np.ndarray, products: np.ndarray, sums: np.ndarray
) -> None:
    """sums[pair, λ] = Σ over columns of vectors[i] × vectors[j] × variances[λ]."""
    pairs = 0
    for i in range(len(vectors)):
        for j in range(i, len(vectors)):
            for column in range(vectors.shape[1]):
                products[pairs, column] = vectors[i, column] * vectors[j, column]
            pairs += 1
    step = max(1, _PRODUCT // variances.size)
    for start in range(0, pairs, step):
        stop = min(start + step, pairs)
        np.dot(products[start:stop], variances.T, sums[start:stop])


@_compiled
def _carry(weights: np.ndarray, shares: np.ndarray) -> None:
    """shares[pair of positions, pair of outputs], from (positions, outputs) weights."""
    width, pair = weights.shape[1], 0
    for i in range(len(weights)):
        for j in range(i, len(weights)):
            outputs = 0
            for c in range(width):
                for d in range(c, width):
                    share = weights[i, c] * weights[j, d]
                    if i != j:
                        share += weights[j, c] * weights[i, d]
                    shares[pair, outputs] = share
                    outputs += 1
            pair += 1


@_compiled
def _live(
    upstream: np.ndarray, example: int, row: int, marks: np.ndarray, chosen: np.ndarray
) -> int:
    """Count the row's terms that have a gradient in any direction, and list them in `chosen`."""
    marks[:] = False
    for c in range(upstream.shape[1]):
        for term in range(len(marks)):
            marks[term] |= upstream[example, c, row, term] != 0
    live = 0
    for term in range(len(marks)):
        chosen[live] = term
        live += marks[term]
    return live


@_compiled
def _accumulate(
    variances: np.ndarray,
    upstream: np.ndarray,
    positions: np.ndarray,
    inputs: np.ndarray,
    totals: np.ndarray,
) -> None:
    examples, width, rows, terms = upstream.shape
    columns, pairs, dtype = inputs.shape[2], totals.shape[1], totals.dtype
    weights, picked = np.empty((terms, width), dtype), np.empty((terms, columns), dtype)
    jacobian, shares = np.empty((width, columns), dtype), np.empty((pairs, pairs), dtype)
    products = np.empty((pairs, columns), dtype)
    between, found = np.empty_like(totals[0]), np.empty_like(totals[0])
    marks, chosen = np.empty(terms, np.bool_), np.empty(terms, np.uint64)
    together = max(1, _TOGETHER // inputs[0].size)
    for first in range(0, examples, together):
        for row in range(rows):
            for example in range(first, min(first + together, examples)):
                live = _live(upstream, example, row, marks, chosen)
                if live == 0:
                    continue
                for k in range(live):
                    term = chosen[k]
                    position = np.uint64(positions[example, row, term])
                    for c in range(width):
                        weights[k, c] = upstream[example, c, row, term]
                    for column in range(columns):
                        picked[k, column] = inputs[example, position, column]
                if live < width:  # fewer pairs of positions than of outputs
                    count = live * (live + 1) // 2
                    _pair_sums(picked[:live], variances[row], products, between)
                    _carry(weights[:live], shares)
                    np.dot(shares[:count].T, between[:count], found)
                else:
                    np.dot(weights[:live].T, picked[:live], jacobian)
                    _pair_sums(jacobian, variances[row], products, found)
                total, part = totals[example].reshape(-1), found.reshape(-1)
                for entry in range(len(total)):
                    total[entry] += part[entry]


def live_covariance(gradient: Picked, variances: Tensor) -> Tensor:
    """(examples, pairs of outputs, λ), given the (rows, λ, columns) variances. CPU only."""
    examples, width = gradient.upstream.shape[:2]
    totals = variances.new_zeros(examples, pair_count(width), variances.shape[1])
    # Copied here, since each new thread that ran a kernel of torch's would start a team of its own.
    wholes = (gradient.upstream, gradient.positions, gradient.inputs, totals)
    threads = min(torch.get_num_threads(), examples)
    parts = [np.array_split(whole.contiguous().numpy(), threads) for whole in wholes]
    accumulate = partial(_accumulate, variances.numpy())
    if threads == 1:
        accumulate(*(part for [part] in parts))
    else:
        with ThreadPoolExecutor(threads, "coldpac") as pool:
            list(pool.map(accumulate, *parts))
    return totals
