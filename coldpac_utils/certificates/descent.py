"""Trains a posterior's mean under its own noise, toward a lower PAC-Bayes bound."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from coldpac_utils import bounds
from coldpac_utils.network.batches import Batches, InMemory
from coldpac_utils.network.batches.inputs import Inputs, joined_rows, layout_of
from coldpac_utils.network.network import flatten
from coldpac_utils.network.unfused import Unfused
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.progress import progress


def _minibatch(batches: Batches, rows: Tensor) -> tuple[list[Inputs], Tensor]:
    """These rows, in as few pieces as their layouts allow, and their targets."""
    chosen = batches.subset(rows if isinstance(batches, InMemory) else rows.sort().values)
    by_layout = defaultdict(list)
    for x, y in chosen.split(len(rows)):
        by_layout[layout_of(x)].append((x, y))
    pieces = [joined_rows([x for x, _ in alike]) for alike in by_layout.values()]
    return pieces, torch.cat([y for alike in by_layout.values() for _, y in alike])


class Descent:
    """Adam on the mean, in coordinates where the posterior is a standard normal.

    There one step size suits every model, however its inputs and layers are scaled.
    """

    def __init__(self, posterior: Posterior, error: float, n: int, done: float, calm: bool) -> None:
        self._posterior, self._error = posterior, min(max(error, 1 / n), 0.9)
        bound = min(bounds.maurer(self._error, posterior.kl(), n=n), 0.99)
        # A nat of KL raises the bound as much as this much error does.
        self._price = 1 / (n * math.log(bound * (1 - self._error) / (self._error * (1 - bound))))
        # The loss starts near the cross-entropy, which learns quickly, and ends near the error.
        self._power = 0.05 + 0.65 * min(1.0, 2 * done)
        # Adam magnifies faint gradients. A calm descent does not, or idle weights would wander.
        self._eps = self._price if calm else 1e-15

    def _loss(self, logits: Tensor, y: Tensor) -> Tensor:
        nll = nn.functional.cross_entropy(logits, y, reduction="none")
        return -(-self._power * nll).expm1().mean() / self._power

    def run(
        self, batches: Batches, rates: list[float], batch_size: int, generator: torch.Generator
    ) -> Tensor:
        posterior, blocks = self._posterior, self._posterior.blocks
        network = posterior.network.copy_with_weights(posterior.mean).requires_grad_(False)
        priors = network.unflatten(posterior.prior_mean)
        names = [block.names[0] for block in blocks]
        deviations = [block.deviation(posterior.lam, posterior.mean) for block in blocks]
        moved = network.unflatten(posterior.mean - posterior.prior_mean)
        shifts = [block.to_basis(moved[block.names[0]].reshape(block.shape)) for block in blocks]
        places = [(s / d).requires_grad_() for s, d in zip(shifts, deviations, strict=True)]
        pulls = [
            self._price * d.square() / float(block.prior_var)
            for d, block in zip(deviations, blocks, strict=True)
        ]

        def weights(noise: float) -> dict[str, Tensor]:
            found = {}
            for name, block, place, deviation in zip(
                names, blocks, places, deviations, strict=True
            ):
                # The signs and order of eigenvectors change with rounding. Drawing the noise for
                # the weights, and then rotating it, gives the same draw in any eigenbasis.
                normal = torch.randn(block.shape, generator=generator).to(place)
                drawn = place + noise * block.to_basis(normal)
                shift = block.from_basis((drawn * deviation)[None])
                found[name] = priors[name] + shift.reshape(priors[name].shape)
            return found

        optimiser = torch.optim.Adam(places, betas=(0.9, 0.99), eps=self._eps)
        typical = None
        with torch.enable_grad(), Unfused():
            for rate in progress(rates, "descending", "step"):
                rows = torch.randint(len(batches), (batch_size,), generator=generator)
                (pieces, y), drawn = _minibatch(batches, rows), weights(1.0)
                loss = self._loss(torch.cat([network.output_at(drawn, x) for x in pieces]), y)
                # Scale the loss to the size of the error, since the KL is priced in error.
                typical = loss.detach() if typical is None else typical.lerp(loss.detach(), 0.05)
                slope = self._error / typical.clamp_min(self._error)
                gradients = torch.autograd.grad(slope * loss, places, materialize_grads=True)
                for place, gradient, pull in zip(places, gradients, pulls, strict=True):
                    place.grad = gradient.addcmul(pull, place.detach())
                optimiser.param_groups[0]["lr"] = rate
                optimiser.step()
        mean = flatten(weights(0.0).values())
        if not mean.isfinite().all():
            raise FloatingPointError("Training diverged. Scale the inputs, or lower step.")
        return mean
