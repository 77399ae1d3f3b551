"""Warns before a fit that will take long, from a count of its multiplications."""

from coldpac_utils.guest import warn
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.network import Network

_PRODUCTS_A_SECOND = {"cpu": 2e10, "other": 2e12}  # roughly, for a laptop and for one GPU
_PATIENCE = 120  # seconds


def _products(network: Network, x: Inputs, structure: str) -> int:
    """Multiplications in one example's backward pass, and in the sums of squares that follow."""
    total = 0
    for module, outputs in network.output_sizes(x):
        for weight in module.parameters(recurse=False):
            if weight.ndim > 1 and weight.numel():
                # Each output meets a row of the weight, and a row of the output factor.
                in_factor = structure in ("kfac", "block") and weight.requires_grad
                total += outputs * (weight[0].numel() + in_factor * min(len(weight), outputs))
    return max(total, sum(weight.numel() for weight in network.weights().values()))


def warn_if_slow(
    network: Network, batches: Batches, structure: str, mc_samples: int | None
) -> None:
    x = batches.probe
    passes = mc_samples or network.likelihood.rank(network.width(x))
    rate = _PRODUCTS_A_SECOND["cpu" if x.is_cpu else "other"]
    seconds = len(batches) * passes * _products(network, x, structure) / rate
    if seconds < _PATIENCE:
        return
    cure = "Fewer rows, or a smaller subset of the weights, would shorten it."
    if passes > 1:
        cure = f"With mc_samples=1 it would estimate the curvature about {passes:,} times sooner."
    warn(
        f"This fit will be slow, very roughly {seconds / 60:,.0f} minutes: it takes {passes:,} "
        f"backward pass{'es' * (passes > 1)} for each of {len(batches):,} rows. {cure}"
    )
