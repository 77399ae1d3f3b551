"""The log-likelihood and its gradient, for many sets of weights at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from coldpac_utils.likelihoods.interface import HandDifferentiated
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.network import Network, widened, working_floats
from coldpac_utils.posteriors.chains.hamiltonian import LogLikelihood
from coldpac_utils.predictives.vectorised import at_each, vmap_agrees

_MOST_ACTIVATIONS = 2**26  # that the hand-written pass may hold at once
_ACTIVATIONS = (nn.Tanh, nn.ReLU)


class ByAutograd:
    """The log-likelihood of any model."""

    def __init__(self, network: Network, batches: Batches, weights: Tensor) -> None:
        self._network, self._batches = network, batches
        floats = 16 * working_floats(weights.device) // len(weights)
        self._rows = max(32, floats // max(network.activations(batches.probe)))
        self._vectorised = vmap_agrees(network, batches.probe)

    def __call__(self, weights: Tensor, _needs_value: bool = True) -> tuple[Tensor, Tensor]:
        leaf, total = weights.detach().requires_grad_(), widened(weights.new_zeros(len(weights)))
        with torch.enable_grad():
            for x, y in self._batches.split(self._rows):
                outputs = at_each(self._network, leaf, x, vectorised=self._vectorised)
                each = self._network.likelihood.log_likelihood(outputs, y)
                each.sum().backward(inputs=[leaf])
                total += widened(each.detach()).sum(1)
        return total, torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


@dataclass(frozen=True)
class Dense:
    """A stack of dense layers, differentiated by hand. Small ones spend most time in autograd.

    Attributes:
        shapes: Each layer's (outputs, inputs). Its weights come before its biases.
        activations: The module that follows each layer but the last.
        x, y: The data of one or more tasks, as (tasks, width, examples), with labels one-hot.
            The chains are divided equally among the tasks, in order.
    """

    shapes: Sequence[tuple[int, int]]
    activations: Sequence[nn.Module]
    likelihood: HandDifferentiated
    x: Tensor
    y: Tensor

    @classmethod
    def of(cls, model: nn.Sequential, likelihood: HandDifferentiated, x: Tensor, y: Tensor) -> Self:
        """Take the tasks' inputs and targets with the examples second, as a model would."""
        layers = [layer for layer in model if isinstance(layer, nn.Linear)]
        y = likelihood.encoded(y, layers[-1].out_features)
        shapes = [(layer.out_features, layer.in_features) for layer in layers]
        return cls(
            shapes, list(model)[1::2], likelihood, x.mT.contiguous(), y.to(x).mT.contiguous()
        )

    def __call__(self, weights: Tensor, needs_value: bool = True) -> tuple[Tensor, Tensor]:
        chains, (tasks, _, examples) = len(weights), self.x.shape
        parts = weights.split([size for out, of in self.shapes for size in (out * of, out)], 1)
        matrices = [
            m.view(chains, *shape) for m, shape in zip(parts[::2], self.shapes, strict=True)
        ]
        # A task's chains share their inputs, so the first layer is one product for them all.
        first = matrices[0].reshape(tasks, -1, self.x.shape[1])
        value = torch.bmm(first, self.x).view(chains, -1, examples).add_(parts[1][:, :, None])
        hidden = []
        for kind, matrix, bias in zip(self.activations, matrices[1:], parts[3::2], strict=True):
            hidden.append(value.tanh_() if isinstance(kind, nn.Tanh) else value.relu_())
            value = torch.bmm(matrix, hidden[-1]).add_(bias[:, :, None])
        outputs = value.view(tasks, -1, *value.shape[1:])
        total, upstream = self.likelihood.total_and_slope(outputs, self.y[:, None], needs_value)
        total = widened(total).sum(2).flatten() if needs_value else total
        upstream, slopes = upstream.flatten(0, 1), []
        for kind, matrix in zip(self.activations[::-1], matrices[:0:-1], strict=True):
            below = hidden.pop()
            slopes += [upstream.sum(2), torch.bmm(upstream, below.mT).flatten(1)]
            upstream = torch.bmm(matrix.mT, upstream)
            if isinstance(kind, nn.Tanh):
                upstream = torch.ops.aten.tanh_backward(upstream, below)
            else:
                upstream = torch.ops.aten.threshold_backward(upstream, below, 0)
        lowest = torch.bmm(upstream.view(tasks, -1, examples), self.x.mT).view(chains, -1)
        return total, torch.cat([lowest, upstream.sum(2), *slopes[::-1]], 1)


def _as_dense(network: Network, batches: Batches, chains: int) -> Dense | None:
    model, x = network.model, batches.probe
    model = nn.Sequential(model) if type(model) is nn.Linear else model
    if (
        type(model) is not nn.Sequential
        or not isinstance(x, Tensor)
        or x.shape[:-1] != (len(batches),)
    ):
        return None
    layers, between = list(model)[::2], list(model)[1::2]
    suits = (
        len(model) % 2
        and all(type(layer) is nn.Linear for layer in layers)
        and all(type(kind) in _ACTIVATIONS for kind in between)
        and len(network.names) == 2 * len(layers)
        and layers[-1].out_features == network.width(x)
        and chains * len(x) * sum(network.activations(x)) <= _MOST_ACTIVATIONS
    )
    by_hand = network.likelihood.by_hand()
    return Dense.of(model, by_hand, x[None], batches.y[None]) if suits and by_hand else None


def target_for(network: Network, batches: Batches, weights: Tensor) -> LogLikelihood:
    """The hand-written pass where it gives autograd's values at these weights, or else autograd."""
    general = ByAutograd(network, batches, weights)
    if dense := _as_dense(network, batches, len(weights)):
        pairs = zip(dense(weights[:2]), general(weights[:2]), strict=True)
        if all((ours - theirs).norm() <= 1e-4 * theirs.norm() for ours, theirs in pairs):
            return dense
    return general
