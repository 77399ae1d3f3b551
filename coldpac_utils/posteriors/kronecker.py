"""Kronecker factors, computed by laplace-torch for the layers where they are defined."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from coldpac_utils.network.gradients import Directions
from coldpac_utils.network.isolation import unfused
from coldpac_utils.network.layers import Layers, covered_names, run_watching
from coldpac_utils.network.network import Network, widened

_MOST_ROWS = 2048  # beyond this a batch saves no time, and a narrow network would take all the data


class _Whitened(nn.Module):
    """The outputs times a fixed root of the loss's Hessian.

    Unit-noise regression on these has the network's Gauss–Newton matrix, so one call serves both
    likelihoods, exact or sampled, with randomness that we control.
    """

    def __init__(self, network: Network, root: Tensor) -> None:
        super().__init__()
        self.network = network
        self.root = root

    def forward(self, x: Tensor) -> Tensor:
        return (self.root @ self.network(x)[:, :, None])[:, :, 0]


def kronecker_factors(
    network: Network, layers: Layers, x: Tensor, directions: Directions, batch_size: int | None
) -> dict[str, list[Tensor]]:
    """[output factor, input factor] for each weight, and [output factor] for each bias."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        from laplace.curvature import CurvlinopsGGN  # takes seconds, so not at the top

    # A single weight is its own diagonal block, and laplace-torch gives it another layout.
    layers = {prefix: layer for prefix, layer in layers.items() if layer.weight.numel() > 1}
    if not layers:
        return {}
    # laplace-torch covers the parameters that require gradients, in the order of the modules.
    chosen = {
        prefix + kind: parameter
        for prefix, layer in layers.items()
        for kind, parameter in layer.named_parameters()
    }
    network.requires_grad_(False)
    for parameter in chosen.values():
        parameter.requires_grad_(True)
    batch_size = batch_size or min(4 * network.batch_size(x), _MOST_ROWS)
    totals: dict[str, list[Tensor]] = {}
    try:
        for start in range(0, len(x), batch_size):
            rows = slice(start, start + batch_size)
            root = directions(run_watching(network, layers, x[rows]), rows)
            backend = CurvlinopsGGN(_Whitened(network, root), "regression")
            with torch.enable_grad(), unfused(network):
                _, kron = backend.kron(x[rows], torch.zeros_like(root[:, :, 0]), N=len(x))
            for name, factors in zip(chosen, kron.kfacs, strict=True):
                before: Sequence[Tensor | float] = totals.get(name) or (0.0, 0.0)
                totals[name] = [
                    widened(f.detach()) + b for f, b in zip(factors, before, strict=False)
                ]
    finally:
        network.requires_grad_(False)
        for weight in network.weights().values():
            weight.requires_grad_(True)
    return {name: totals[name] for name in covered_names(network, layers)}
