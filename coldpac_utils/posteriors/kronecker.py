"""Kronecker factors, computed by laplace-torch for the layers where they are defined."""

import torch
from torch import Tensor, nn

from coldpac_utils.guest import import_quietly
from coldpac_utils.network.batches import Batches, first_rows
from coldpac_utils.network.gradients import Directions
from coldpac_utils.network.layers import Layer, Layers, covered_names, run_watching
from coldpac_utils.network.network import Network, widened
from coldpac_utils.network.unfused import Unfused

_MOST_ROWS = 2048  # A larger batch saves no time, and a narrow network would take all the data.
_MOST_ROOT_FLOATS = 2**26
# laplace-torch's work for each direction grows with their number, so it gets a few at a time.
_DIRECTIONS_AT_ONCE = 32


def widest_factor(device: torch.device) -> int:
    """The side of the largest factor. Its eigenvectors need about 8 GB on a CPU, 32 on a GPU."""
    return 2**15 if device.type == "cuda" else 2**14


def factor_width(layer: Layer) -> int:
    """The side of the larger of a layer's two factors."""
    return max(len(layer.weight), layer.weight.numel() // len(layer.weight))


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


def _of_batch(network: Network, x: Tensor, root: Tensor, n: int) -> list[list[Tensor]]:
    """One batch's share of each parameter's factors."""
    curvature = import_quietly("laplace.curvature")  # That takes seconds, so it is not at the top.
    found: list[list[Tensor]] = []
    for part in root.split(_DIRECTIONS_AT_ONCE, 1):
        backend = curvature.CurvlinopsGGN(_Whitened(network, part), "regression")
        with torch.enable_grad(), Unfused():
            factors = backend.kron(x, torch.zeros_like(part[:, :, 0]), N=n)[1].kfacs
        if not found:
            found = [[widened(factor.detach()).clone() for factor in pair] for pair in factors]
            continue
        for total, pair in zip(found, factors, strict=True):
            total[0] += pair[0].detach()  # The input factor does not depend on the directions.
    return found


def kronecker_factors(
    network: Network,
    layers: Layers,
    batches: Batches,
    directions: Directions,
    batch_size: int | None,
) -> dict[str, list[Tensor]]:
    """[output factor, input factor] for each weight, and [output factor] for each bias."""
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
    if batch_size is None:
        x = first_rows(batches, 2)
        by_root = _MOST_ROOT_FLOATS // directions(network(x)[:1], slice(0, 1)).numel()
        batch_size = max(1, min(4 * network.batch_size(x), _MOST_ROWS, by_root))
    network.requires_grad_(False)
    for parameter in chosen.values():
        parameter.requires_grad_(True)
    totals: dict[str, list[Tensor]] = {}
    rows = slice(0, 0)
    try:
        for x, _ in batches.split(network.without_lone_row(batch_size, len(batches))):
            rows = slice(rows.stop, rows.stop + len(x))
            root = directions(run_watching(network, layers, x), rows)
            for name, factors in zip(
                chosen, _of_batch(network, x, root, len(batches)), strict=True
            ):
                for factor, before in zip(factors, totals.get(name, ()), strict=False):
                    factor.add_(before)
                totals[name] = factors
    finally:
        network.requires_grad_(False)
        for weight in network.weights().values():
            weight.requires_grad_(True)
    return {name: totals[name] for name in covered_names(network, layers)}
