"""An unbiased estimate of the empirical Gibbs risk, counted in independent weight draws."""

import math
from collections.abc import Container, Iterator
from itertools import chain

import torch
from torch import Tensor

from coldpac_utils.likelihoods.categorical import ERROR
from coldpac_utils.likelihoods.interface import BoundedLoss
from coldpac_utils.network.batches import Batches, InMemory
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.layers import IrregularLayer, Layers, with_exact_layers
from coldpac_utils.network.network import widened
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.predictives.cpu.layout import arrange_for_cpu
from coldpac_utils.predictives.per_example import WholeDraws, group_draws, weights_drawn
from coldpac_utils.progress import bar
from coldpac_utils.weights.noise import stream


def affordable_draws(posterior: Posterior, x: Inputs) -> int:
    """A default that takes seconds on a laptop. It depends on sizes only, never on a loss."""
    network, weights = posterior.network.copy_with_weights(posterior.mean), posterior.weights
    cost = with_exact_layers(network, x, lambda layers: weights_drawn(weights, network, layers, x))
    return min(max(2 * 10**9 // cost, 1_000), 100_000)


def cover(n: int, least_draws: int) -> tuple[int, int]:
    """The (draws, examples per draw) that cover n examples equally."""
    if least_draws >= n:
        return n * math.ceil(least_draws / n), 1
    per_draw = n // least_draws
    return math.ceil(n / per_draw), per_draw


def _slots(
    batches: Batches, draws: int, size: int, step: int, filler: Tensor
) -> Iterator[tuple[Inputs, Tensor]]:
    """About `step` groups at a time: the sample in order, again and again, and then `filler`."""
    n, regular = len(batches), draws * size - len(filler)
    if not isinstance(batches, InMemory):
        passes = [batches] * (regular // n) + ([batches.subset(filler)] if len(filler) else [])
        yield from chain.from_iterable(each.split(step * size) for each in passes)
        return
    for start in range(0, draws, step):
        rows = torch.arange(start * size, min(start + step, draws) * size, device=filler.device) % n
        if start + step >= draws and len(filler):
            rows[regular - start * size :] = filler
        yield batches.x[rows], batches.y[rows]


def _in_groups(
    slots: Iterator[tuple[Inputs, Tensor]], size: int
) -> Iterator[tuple[list[Inputs], Tensor]]:
    """A batch of whole groups, or else the parts of one group that spans several batches."""
    parts: list[Inputs] = []
    targets: list[Tensor] = []
    for x, y in slots:
        while len(y):
            missing = size - sum(map(len, targets))
            taken = min(missing, len(y)) if parts or len(y) < size else len(y) // size * size
            parts.append(x[:taken])
            targets.append(y[:taken])
            x, y = x[taken:], y[taken:]
            if taken >= missing:
                yield parts, torch.cat(targets)
                parts, targets = [], []


def gibbs_risk(
    posterior: Posterior,
    batches: Batches,
    loss: BoundedLoss,
    *,
    least_draws: int,
    seed: int,
    purpose: str,
    shared: Container[str] = (),
) -> tuple[float, int]:
    """Return the mean loss and the number of draws.

    Each draw scores one group of examples, so the groups' mean losses are independent, lie in
    [0, 1], and average to the Gibbs risk in expectation. That is all that the kl form of
    Hoeffding's inequality asks. A short last group is filled with examples picked uniformly at
    random, which keeps the expectation exact.

    A layer whose weights are `shared` with other code cannot have its noise added to its output.
    """
    (draws, per_draw), x = cover(len(batches), least_draws), batches.probe
    network, weights = posterior.network.copy_with_weights(posterior.mean), posterior.weights
    arrange_for_cpu(network, x)
    step = network.without_lone_row(max(1, 2 * network.batch_size(x) // per_draw), draws)

    def measure(layers: Layers) -> float:
        for prefix in layers:
            if prefix + "weight" in shared or prefix + "bias" in shared:
                raise IrregularLayer(prefix)
        generator = stream(seed, purpose, x.device)
        spare = draws * per_draw % len(batches)
        filler = torch.randint(len(batches), (spare,), generator=generator, device=x.device)
        forward = group_draws(weights, network, layers, x, per_draw)
        if isinstance(forward, WholeDraws):
            # If some rows reach a weight around its draw, they lose, and do not get the mean free.
            network.set_weights(torch.full_like(posterior.mean, math.nan))
        total = widened(posterior.mean.new_zeros(()))
        with bar(purpose, "draw", draws) as shown:
            for parts, y in _in_groups(_slots(batches, draws, per_draw, step, filler), per_draw):
                if len(parts) == 1:
                    outputs = forward(parts[0], generator)
                else:
                    assert isinstance(forward, WholeDraws)
                    outputs = forward.one_group(parts, generator)
                total += widened(loss(outputs, y)).sum()
                shown.update(len(y) // per_draw)
        return float(total) / (draws * per_draw)

    return min(with_exact_layers(network, x, measure), 1.0), draws


def gibbs_error(posterior: Posterior, x: Tensor, y: Tensor, *, seed: int, passes: int = 1) -> float:
    """An estimate of the Gibbs 0-1 risk, with a draw per example, from no certificate's stream."""
    batches, draws = InMemory(x, y), passes * len(x)
    risk, _ = gibbs_risk(
        posterior, batches, ERROR, least_draws=draws, seed=seed, purpose="estimate"
    )
    return risk
