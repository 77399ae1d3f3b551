"""The sampled predictive of a narrow multilayer perceptron, with the examples last.

Vector lanes then run along the examples, which fill them, and not along a layer's few units. Each
bias is a last column of its matrix, and meets a row of ones that every layer passes on.
"""

import math
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple, Self

import torch
from torch import Tensor, fx, nn

from coldpac_utils.network import kernels
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.network import Network

_WIDEST = 200  # Wider layers fill the lanes either way.
_PANEL = 64  # The matrix product's kernel takes this many examples in one pass.


class _Layer(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    relu: bool


def _layers(model: nn.Module) -> list[_Layer]:
    """The steps of a rewritten model that is dense layers and ReLUs alone, or else none."""
    if not isinstance(model, fx.GraphModule):
        return []
    source, *steps, output = (node for node in model.graph.nodes if node.op != "get_attr")
    found = []
    for node in steps:
        if node.target is not kernels.linear or node.args[0] is not source:
            return []
        _, weight, bias, relu = node.args
        bias = bias and attrgetter(bias.target)(model)
        found.append(_Layer(attrgetter(weight.target)(model), bias, relu))
        source = node
    return found if output.args == (source,) else []


class DenseChain:
    """Holds no weights of its own, so two threads can use it at once."""

    def __init__(
        self, layers: list[_Layer], network: Network, batches: Batches, batch_size: int | None
    ) -> None:
        self._layers, self._network, self._examples = layers, network, len(batches)
        if batch_size is None:
            # BLAS does best on tiles that fit in one core's own cache.
            widest = max(max(layer.weight.shape) for layer in layers)
            tiles = math.ceil(16 * len(batches) * widest / kernels.CACHE_FLOATS)
            # Whole panels keep each row aligned, and an odd number spreads rows over the cache.
            batch_size = (math.ceil(len(batches) / tiles / _PANEL) | 1) * _PANEL
        size = min(batch_size, len(batches) + 2 * _PANEL)
        self._tiles = [_with_ones(rows, size) for rows, _ in batches.split(size)]

    @classmethod
    def if_suited(
        cls, quick: Network, network: Network, batches: Batches, batch_size: int | None
    ) -> Self | None:
        """`quick` is the checked rewrite of `network`."""
        x = batches.probe
        is_table = batches.in_memory and isinstance(x, Tensor) and x.ndim == 2
        layers = _layers(quick.model) if is_table and x.is_cpu else []
        if not layers or any(max(layer.weight.shape) > _WIDEST for layer in layers):
            return None
        if quick.width(x) != len(layers[-1].weight):  # A lone logit has been padded to two.
            return None
        return cls(layers, network, batches, batch_size)

    def _matrices(self, draws: Tensor) -> Iterator[Tensor]:
        """Each layer's (draws, rows, columns + 1), with a further row in all but the last."""
        parts = self._network.unflatten(draws)
        drawn = {weight: parts[name] for name, weight in self._network.weights().items()}
        for number, (weight, bias, _) in enumerate(self._layers, 1):
            rows, columns = weight.shape
            matrices = draws.new_zeros(len(draws), rows + (number < len(self._layers)), columns + 1)
            matrices[:, :rows, :columns] = drawn.get(weight, weight)
            if bias is not None:
                matrices[:, :rows, columns] = drawn.get(bias, bias)
            matrices[:, rows:, columns] = 1
            yield matrices

    def outputs(self, draws: Tensor) -> Iterator[Tensor]:
        """The (examples, width) outputs for each of the (draws, d) weights."""
        for matrices in zip(*self._matrices(draws), strict=True):
            parts = []
            for units in self._tiles:
                for matrix, layer in zip(matrices, self._layers, strict=True):
                    units = (
                        torch.mm(matrix, units).relu_() if layer.relu else torch.mm(matrix, units)
                    )
                parts.append(units)
            yield torch.cat(parts, 1)[:, : self._examples].T


def _with_ones(rows: Inputs, size: int) -> Tensor:
    """(columns + 1, size), padded with examples that are dropped in the end."""
    assert isinstance(rows, Tensor)
    tile = rows.new_ones(rows.shape[1] + 1, size)
    tile[:-1, : len(rows)] = rows.T
    return tile
