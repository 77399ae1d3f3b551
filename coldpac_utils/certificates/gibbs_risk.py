"""An unbiased estimate of the empirical Gibbs risk, counted in independent weight draws."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from coldpac_utils.certificates.losses import ERROR, BoundedLoss
from coldpac_utils.evaluation.progress import progress
from coldpac_utils.network.layers import Layers, with_exact_layers
from coldpac_utils.network.network import widened
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.predictives.cpu.layout import arrange_for_cpu
from coldpac_utils.predictives.per_example import PerExampleNoise, WholeDraws, weights_drawn
from coldpac_utils.weights.noise import stream


def affordable_draws(posterior: Posterior, x: Tensor) -> int:
    """A default that takes seconds on a laptop. It depends on sizes only, never on a loss."""
    network, weights = posterior.network.holding(posterior.mean), posterior.weights
    cost = with_exact_layers(network, x, lambda layers: weights_drawn(weights, network, layers))
    return min(max(2 * 10**9 // cost, 1_000), 100_000)


def cover(n: int, least_draws: int) -> tuple[int, int]:
    """The (draws, examples per draw) that cover n examples equally."""
    if least_draws >= n:
        return n * math.ceil(least_draws / n), 1
    per_draw = n // least_draws
    return math.ceil(n / per_draw), per_draw


def _groups(n: int, draws: int, per_draw: int, step: int, filler: Tensor) -> Iterator[Tensor]:
    """The rows of `step` groups at a time: the sample in order, again and again, then `filler`."""
    regular = draws * per_draw - len(filler)
    for start in range(0, draws, step):
        slots = torch.arange(
            start * per_draw, min(start + step, draws) * per_draw, device=filler.device
        )
        rows = slots % n
        if start + step >= draws and len(filler):
            rows[regular - start * per_draw :] = filler
        yield rows.reshape(-1, per_draw)


def gibbs_risk(
    posterior: Posterior,
    x: Tensor,
    y: Tensor,
    loss: BoundedLoss,
    *,
    least_draws: int,
    seed: int,
    purpose: str,
) -> tuple[float, int]:
    """Return the mean loss and the number of draws.

    Each draw scores one group of examples, so the groups' mean losses are independent, lie in
    [0, 1], and average to the Gibbs risk in expectation. That is all that the kl form of
    Hoeffding's inequality asks. A short last group is filled with examples picked uniformly at
    random, which keeps the expectation exact.
    """
    draws, per_draw = cover(len(x), least_draws)
    network, weights = posterior.network.holding(posterior.mean), posterior.weights
    arrange_for_cpu(network, x)
    step = network.without_lone_row(max(1, 2 * network.batch_size(x) // per_draw), draws)

    def measure(layers: Layers) -> float:
        generator = stream(seed, purpose, x.device)
        spare = draws * per_draw % len(x)
        filler = torch.randint(len(x), (spare,), generator=generator, device=x.device)
        forward: PerExampleNoise | WholeDraws
        if per_draw == 1 and PerExampleNoise.applies(weights, network, layers):
            forward = PerExampleNoise(weights, network, layers)
        else:
            forward = WholeDraws(weights, network)
        total = widened(posterior.mean.new_zeros(()))
        groups = _groups(len(x), draws, per_draw, step, filler)
        for rows in progress(groups, purpose, "batch", total=math.ceil(draws / step)):
            outputs = forward(x[rows], generator).flatten(0, 1)
            total += widened(loss(outputs, y[rows.flatten()])).sum()
        return float(total) / (draws * per_draw)

    return min(with_exact_layers(network, x, measure), 1.0), draws


def gibbs_error(posterior: Posterior, x: Tensor, y: Tensor, *, seed: int, passes: int = 1) -> float:
    """An estimate of the Gibbs 0-1 risk, with a draw per example, from no certificate's stream."""
    draws = passes * len(x)
    return gibbs_risk(posterior, x, y, ERROR, least_draws=draws, seed=seed, purpose="estimate")[0]
