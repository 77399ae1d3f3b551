"""Measures whether tensors that no data should have shaped help to predict the sample."""

from collections.abc import Collection
from statistics import mean, stdev
from typing import Any

import torch
from torch import Tensor

from coldpac_utils.certificates.unpaid_state import Observed
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.network import Network, widened
from coldpac_utils.network.state import held_tensors

_CHANCE = 3.0  # Unrelated labels score more than this once in 700 samples.
_CLEAR = 8.0  # So many standard deviations leave no doubt.
_ROUNDING = 1e-12  # Constant predictions leave nothing but this.
_RIVALS, _FEWEST_RIVALS, _FEWEST_ROWS = 300, 15, 1_000


def _score(network: Network, batches: Batches) -> float:
    """The covariance of predictions and targets, in its own standard errors."""
    likelihood, products = network.likelihood, []
    centres: Any = None
    for x, y in batches.split(network.batch_size(batches.probe)):
        f = widened(likelihood.averaged(network(x).mT, y))
        if centres is None:  # Any centre for the predictions gives the same covariance.
            truths = (likelihood.truth(part, f.dtype, len(f)) for part in batches.y.split(len(y)))
            totals, counts = zip(
                *((t.sum(1, keepdim=True), t.shape[1]) for t in truths), strict=True
            )
            centres = f.mean(1, keepdim=True).nan_to_num(), sum(totals) / sum(counts)
        terms = ((f - centres[0]) * (likelihood.truth(y, f.dtype, len(f)) - centres[1])).sum(0)
        products.append(likelihood.by_example(terms, y))
    return float(torch.cat(products).sum() / (torch.cat(products).norm() + _ROUNDING))


def beats_chance(observed: Observed, prior_mean: Tensor, suspects: Collection[str]) -> bool:
    """Whether the prior predicts the sample, and better than with noise in the suspects' place.

    An untrained network often predicts a little, and a checkpoint's part of it may predict well.
    Both hold for its rivals too, so an untrained one beats them all only once in `_RIVALS`.
    """
    network, batches = observed.short
    if (
        not suspects
        or not (score := _score(network.copy_with_weights(prior_mean), batches)) > _CHANCE
    ):
        return False
    if not set(suspects) <= set(network.names):  # The short network skips the frozen layers.
        network, batches = observed.whole
    prior = network.copy_with_weights(prior_mean)
    held = [tensor for path, tensor in held_tensors(prior.model).items() if path in suspects]
    tensors = [t for t in held if t.is_floating_point() and t.layout == torch.strided]
    generator = torch.Generator().manual_seed(0)
    # The score grows with the root of the rows, so a clear one needs only some of them.
    if (rows := max(_FEWEST_ROWS, int(len(batches) * (_CLEAR / score) ** 2))) < len(batches):
        chosen = torch.randperm(len(batches), generator=generator)[:rows]
        batches = batches.subset(chosen.sort().values)
        score = _score(prior, batches)
    sizes: list[Tensor] = [tensor.square().mean().sqrt() for tensor in tensors]
    rivals: list[float] = []
    for _ in range(_RIVALS):
        for tensor, size in zip(tensors, sizes, strict=True):
            tensor.data = size * torch.randn(tensor.shape, generator=generator).to(tensor)
        rivals.append(float(torch.tensor(_score(prior, batches)).nan_to_num()))
        if rivals[-1] >= score * (1 - 1e-5):
            return False
        if len(rivals) >= _FEWEST_RIVALS and score > mean(rivals) + _CLEAR * stdev(rivals):
            break
    return True
