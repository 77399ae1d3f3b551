"""Trains a posterior's mean, and picks its λ and prior variances, to make its certificate tight."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils import bounds
from coldpac_utils.bounds.codes import choices_for_variance, coded_variance
from coldpac_utils.certificates.gibbs_risk import gibbs_risk
from coldpac_utils.certificates.iid_sample import read_sample
from coldpac_utils.certificates.losses import BoundedLoss
from coldpac_utils.checks import positive, whole
from coldpac_utils.evaluation.progress import progress
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import flatten
from coldpac_utils.network.unfused import Unfused
from coldpac_utils.posteriors.fit import fit, rescaled
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.weights.noise import stream

_ROUNDS = 10
_ROWS = 5_000  # that estimate the curvature and the risk in each round
_FEWEST_STEPS = 100  # in a round, however small the sample
_FIRST_VARIANCE = 0.03
_MOST_CHANGE = 3.0  # of a prior variance in one round
_MOST_DOUBLINGS = 3  # of λ in one round
_TRAINED = 0.7  # of guessing's error or NLL: untrained networks seldom do better
# The 0-1 loss, smoothed so that nearby λ can be told apart on few rows.
_SOFT_ERROR = BoundedLoss(lambda f, y: 1 - (3 * f).softmax(1).gather(1, y[:, None])[:, 0], "", 1.0)


def fit_for_bound(
    model: nn.Module,
    data: Any,
    structure: str = "kfac",
    *,
    prior_var: float | Mapping[str, float] | None = None,
    epochs: int = 20,
    batch_size: int = 250,
    step: float = 0.2,
    untrained: bool = False,
    seed: int = 0,
) -> Posterior:
    """Train a classifier's posterior so that :func:`certify` on the same `data` is tight.

    The model's present weights become the prior's mean, so give it **untrained**, or trained only
    on what you will name as ``prior_data``. It is copied and never changed, and runs in eval mode.

    Ten times over, this fits the curvature, moves λ toward the least estimated bound, and trains
    the mean under the posterior's noise. The loss is a smooth stand-in for the error, plus the KL
    at the price that Maurer's bound puts on it.

    Args:
        data: The bound's sample: an (x, y) pair, a Dataset or a DataLoader.
        structure: As in :func:`fit`.
        prior_var: A number, or one per parameter name, chosen without `data`. By default each
            parameter's is learned, and the posterior remembers the cost for `certify` to pay:
            about 8 nats each. For a trained start, give a small one instead.
        epochs: Passes over `data`. A small sample gets more, to make at least 1,000 steps.
        step: Adam's first step size, in posterior standard deviations.
        untrained: Declares that no data shaped `model`. Without it, ``certify(prior_data=None)``
            refuses a start that predicts `data` well. That check misses a barely trained one.

    Returns:
        The posterior, at the λ that it was trained for.
    """
    epochs, batch_size = whole("epochs", epochs), whole("batch_size", batch_size)
    step = positive("step", step)
    with isolated():
        given = read_sample(data)  # refuse now what certify would refuse afterwards
        generator = stream(seed, "training")
        part = torch.randperm(len(given.x), generator=generator)[:_ROWS]
        first_var = _FIRST_VARIANCE if prior_var is None else prior_var
        few = given.x[part], given.y[part]
        if given.y.is_floating_point() and (given.y != given.y.round()).any():
            raise ValueError("fit_for_bound is for classification: data needs whole-number labels.")
        start = fit(model, few, structure=structure, prior_var=first_var, prior_mean="map")
        x, y = checked_examples(start.network, (given.x, given.y))
        few, n = (x[part], y[part]), len(x)
        posterior = rescaled(start, n / len(part))
        steps = max(_FEWEST_STEPS, math.ceil(epochs * n / (batch_size * _ROUNDS)))
        # Variances that an earlier call learned are not free because they come back as numbers.
        stated: Any = prior_var.values() if isinstance(prior_var, Mapping) else [first_var]
        choices = math.prod([choices_for_variance(variance) or 1 for variance in stated])
        suspect = not untrained and _predicts_well(start, few)
        for number in progress(range(_ROUNDS), "training", "round"):
            posterior, error = _best_nearby_lam(posterior, few, n, seed)
            descent = _Descent(posterior, error, n, done=number / (_ROUNDS - 1))
            rates = [step * (1 - (number + done / steps) / _ROUNDS) for done in range(steps)]
            mean = descent.run(x, y, rates, batch_size, generator)
            posterior = _refitted(posterior, mean, few, n)
            if prior_var is None and number < _ROUNDS - 2:  # the mean needs time to settle
                posterior, choices = _with_learned_variances(posterior)
        posterior, _ = _best_nearby_lam(posterior, few, n, seed)
    history = replace(
        start.history,
        prior_gap=math.inf,  # however little the mean has moved, the prior is not its end point
        priors_searched=choices,
        lams_searched=2 * _MOST_DOUBLINGS * (_ROUNDS + 1) + 1,  # all that it could have reached
        started_trained=suspect,
    )
    return replace(posterior, history=history)


def _predicts_well(start: Posterior, few: tuple[Tensor, Tensor]) -> bool:
    x, y = few
    shares = y.cpu().bincount() / len(y)
    outputs = torch.cat([start.network(batch) for batch in x.split(start.network.batch_size(x))])
    error, nll = float((outputs.argmax(1) != y).float().mean()), start.summed_nll / len(y)
    entropy = float(torch.special.entr(shares).sum())
    return error < _TRAINED * (1 - float(shares.max())) or nll < _TRAINED * entropy


def _refitted(posterior: Posterior, mean: Tensor, few: tuple[Tensor, Tensor], n: int) -> Posterior:
    model = posterior.network.holding(mean).model
    fresh = fit(model, few, structure=posterior.structure, prior_var=posterior.prior_var)
    fresh = replace(fresh, prior_mean=posterior.prior_mean, lam=posterior.lam)
    return rescaled(fresh, n / len(few[0]))


def _best_nearby_lam(
    posterior: Posterior, few: tuple[Tensor, Tensor], n: int, seed: int
) -> tuple[Posterior, float]:
    """Double or halve λ while the estimated bound falls. Also return the error there."""

    def score(candidate: Posterior) -> tuple[float, float]:
        error, _ = gibbs_risk(
            candidate, *few, _SOFT_ERROR, least_draws=_ROWS, seed=seed, purpose="training"
        )
        return bounds.maurer(error, candidate.kl(), n=n), error

    best, (least, error) = posterior, score(posterior)
    for factor in (0.5, 2.0):
        for _ in range(_MOST_DOUBLINGS):
            candidate = best.at(best.lam * factor)
            if (found := score(candidate))[0] >= least:
                break
            best, (least, error) = candidate, found
        if best is not posterior:
            break
    return best, error


def _with_learned_variances(posterior: Posterior) -> tuple[Posterior, int]:
    """Move each prior variance toward the one with the least KL, by MacKay's (1992) update."""
    shifts = (posterior.mean - posterior.prior_mean).split([b.size for b in posterior.blocks])
    variances, choices = {}, 1
    for block, shift in zip(posterior.blocks, shifts, strict=True):
        x, present = block.sharpening(posterior.lam), float(block.prior_var)
        determined = max(block.total(x / (1 + x)), 1e-12)
        change = math.sqrt(float(shift.square().sum()) / determined / present)
        variance, cost = coded_variance(present * min(max(change, 1 / _MOST_CHANGE), _MOST_CHANGE))
        variances[block.names[0]], choices = variance, choices * cost
    return posterior.at(posterior.lam, prior_var=variances), choices


class _Descent:
    """Adam on the mean, in coordinates where the posterior is a standard normal.

    There one step size suits every model, however its inputs and layers are scaled.
    """

    def __init__(self, posterior: Posterior, error: float, n: int, *, done: float) -> None:
        self._posterior, self._error = posterior, min(max(error, 1 / n), 0.9)
        bound = min(bounds.maurer(self._error, posterior.kl(), n=n), 0.99)
        # A nat of KL raises the bound as much as this much error does.
        self._price = 1 / (n * math.log(bound * (1 - self._error) / (self._error * (1 - bound))))
        # From nearly the cross-entropy, which learns quickly, to nearly the error.
        self._power = 0.05 + 0.65 * min(1.0, 2 * done)

    def _loss(self, logits: Tensor, y: Tensor) -> Tensor:
        nll = nn.functional.cross_entropy(logits, y, reduction="none")
        return -(-self._power * nll).expm1().mean() / self._power

    def run(
        self, x: Tensor, y: Tensor, rates: list[float], batch_size: int, generator: torch.Generator
    ) -> Tensor:
        posterior, blocks = self._posterior, self._posterior.blocks
        network = posterior.network.holding(posterior.mean).requires_grad_(False)
        means, priors = network.unflatten(posterior.mean), network.unflatten(posterior.prior_mean)
        names = [block.names[0] for block in blocks]
        deviations = [block.deviation(posterior.lam, posterior.mean) for block in blocks]
        shifts = [
            block.to_basis((means[name] - priors[name]).reshape(block.shape))
            for name, block in zip(names, blocks, strict=True)
        ]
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
                drawn = place + noise * torch.randn(block.shape, generator=generator).to(place)
                shift = block.from_basis((drawn * deviation)[None])
                found[name] = priors[name] + shift.reshape(priors[name].shape)
            return found

        optimiser = torch.optim.Adam(places, betas=(0.9, 0.99), eps=1e-15)
        typical = None
        with torch.enable_grad(), Unfused():
            for rate in rates:
                rows = torch.randint(len(x), (batch_size,), generator=generator).to(x.device)
                loss = self._loss(network.called_with(weights(1.0), x[rows]), y[rows])
                # Rescaled so that its level is the error's, whose price is known.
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
