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
from coldpac_utils.network.network import Network, first_rows

_WIDEST = 200  # wider layers fill the lanes either way
_PANEL = 64  # examples that one pass of the product's kernel takes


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


def _by_onednn(matrix: Tensor, units: Tensor, relu: bool) -> Tensor:
    return kernels.linear(matrix, units.T, relu=relu)


def _by_blas(matrix: Tensor, units: Tensor, relu: bool) -> Tensor:
    return torch.mm(matrix, units).relu_() if relu else torch.mm(matrix, units)


class DenseChain:
    """Holds no weights of its own, so two threads can use it at once."""

    def __init__(
        self, layers: list[_Layer], network: Network, x: Tensor, batch_size: int | None
    ) -> None:
        self._layers, self._network, self._examples = layers, network, len(x)
        # oneDNN's calls are dear. BLAS's are not, and it does best within a core's own cache.
        onednn = kernels.suits_onednn(x)
        self._product = _by_onednn if onednn else _by_blas
        if batch_size is None:
            widest = max(max(layer.weight.shape) for layer in layers)
            tiles = math.ceil((2 if onednn else 16) * len(x) * widest / kernels.CACHE_FLOATS)
            # Whole panels keep each row aligned, and an odd number spreads rows over the cache.
            batch_size = (math.ceil(len(x) / tiles / _PANEL) | 1) * _PANEL
        size = min(batch_size, len(x) + 2 * _PANEL)
        self._tiles = [_with_ones(rows, size) for rows in x.split(size)]

    @classmethod
    def if_suited(
        cls, quick: Network, network: Network, x: Tensor, batch_size: int | None
    ) -> Self | None:
        """`quick` is the checked rewrite of `network`."""
        layers = _layers(quick.model) if x.is_cpu and x.ndim == 2 else []
        if not layers or any(max(layer.weight.shape) > _WIDEST for layer in layers):
            return None
        if quick(first_rows(x, 2)).shape[1] != len(layers[-1].weight):  # a lone logit is padded
            return None
        return cls(layers, network, x, batch_size)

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
                    units = self._product(matrix, units, layer.relu)
                parts.append(units)
            yield torch.cat(parts, 1)[:, : self._examples].T


def _with_ones(rows: Tensor, size: int) -> Tensor:
    """(columns + 1, size), padded with examples that are dropped in the end."""
    tile = rows.new_ones(rows.shape[1] + 1, size)
    tile[:-1, : len(rows)] = rows.T
    return tile
