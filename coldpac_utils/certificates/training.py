"""Trains a posterior's mean, and picks its λ and prior variances, to make its certificate tight."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils import bounds
from coldpac_utils.bounds.codes import choices_for_variance, coded_variance
from coldpac_utils.certificates.descent import Descent
from coldpac_utils.certificates.gibbs_risk import gibbs_risk
from coldpac_utils.certificates.iid_sample import read_sample
from coldpac_utils.certificates.losses import BoundedLoss
from coldpac_utils.checks import limited, one_of, positive
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.layers import along_sequences, with_exact_layers
from coldpac_utils.network.likelihoods import Categorical
from coldpac_utils.posteriors.curvature import STRUCTURES
from coldpac_utils.posteriors.fit import fitted, rescaled
from coldpac_utils.posteriors.posterior import Posterior, variances_by_name
from coldpac_utils.posteriors.problem import Problem, network_of
from coldpac_utils.progress import progress
from coldpac_utils.weights.gaussian import TEMPERINGS
from coldpac_utils.weights.noise import stream

_ROUNDS = 10
_ROWS = 5_000  # This many rows estimate the curvature and the risk in each round.
_SEQUENCES = 512  # Each position of a sequence counts toward the curvature, so fewer will do.
_FEWEST_STEPS = 100  # A round takes at least this many steps, however small the sample.
_FIRST_VARIANCE = 0.03
_MOST_CHANGE = 3.0  # A round changes a prior variance by at most this factor.
_MOST_DOUBLINGS = 3  # A round doubles or halves λ at most this often.
# An untrained network seldom gets below this share of the error or the NLL of guessing.
_TRAINED = 0.7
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
    subset: str | Iterable[str] | None = None,
    output: Callable[[Any], Tensor] | None = None,
    tempering: str = "likelihood",
) -> Posterior:
    """Train a classifier's posterior so that :func:`certify` on the same `data` is tight.

    The model's present weights become the prior's mean, so give it **untrained**, or trained only
    on what you will name as ``prior_data`` or ``pretrained_on``. It is copied and never changed,
    and runs in eval mode.

    Ten times over, this fits the curvature, moves λ toward the least estimated bound, and trains
    the mean under the posterior's noise. The loss is a smooth stand-in for the error, plus the KL
    at the price that Maurer's bound puts on it.

    Args:
        model: A classifier, as in :func:`fit`.
        data: The bound's sample, in any form that :func:`fit` takes.
        structure: As in :func:`fit`.
        prior_var: A number, or one per parameter name, chosen without `data`. By default each
            parameter's is learned, and the posterior remembers the cost for `certify` to pay:
            about 8 nats each. For a trained start, give a small one instead. Give small ones
            for adapters too: trained on small batches, theirs can grow without limit.
        epochs: Passes over `data`. A small sample gets more, to make at least 1,000 steps.
        batch_size: Rows in each step of training.
        step: Adam's first step size, in posterior standard deviations.
        untrained: Declares that no data shaped `model`. Without it, ``certify(prior_data=None)``
            refuses a start that predicts `data` well. That check misses a barely trained one.
        seed: Fixes the batches and the noise.
        subset: As in :func:`fit`.
        output: As in :func:`fit`.
        tempering: As in :meth:`Posterior.at`.

    Returns:
        The posterior, at the λ that it was trained for.
    """
    epochs, batch_size = limited("epochs", epochs), limited("batch_size", batch_size)
    step = positive("step", step)
    one_of("structure", structure, STRUCTURES)
    one_of("tempering", tempering, TEMPERINGS)
    generator = stream(seed, "training")
    first_var = _FIRST_VARIANCE if prior_var is None else prior_var

    @cache
    def examples() -> Batches:
        given = read_sample(data)[1]  # Refuse now what `certify` would refuse afterwards.
        if given.y.is_floating_point() and (given.y != given.y.round()).any():
            raise ValueError("fit_for_bound is for classification: data needs whole-number labels.")
        return given

    with isolated():
        network = network_of(model, Categorical(), subset, output, examples)
        variances_by_name(first_var, network.names)
        problem = Problem.of(model, network, examples, "map")
        few, n = replace(problem, batches=_some_rows(problem, generator)), len(problem.batches)
        start = fitted(few, structure).at(1.0, prior_var=first_var, tempering=tempering)
        posterior = rescaled(start, n / len(few.batches))
        steps = max(_FEWEST_STEPS, math.ceil(epochs * n / (batch_size * _ROUNDS)))
        # Variances that an earlier call learned must be paid for, even when given as numbers.
        stated: Any = prior_var.values() if isinstance(prior_var, Mapping) else [first_var]
        choices = math.prod([choices_for_variance(variance) or 1 for variance in stated])
        suspect = not untrained and _predicts_well(start, few.batches)
        for number in progress(range(_ROUNDS), "training", "round"):
            posterior, error = _best_nearby_lam(posterior, few.batches, n, seed)
            descent = Descent(posterior, error, n, done=number / (_ROUNDS - 1))
            rates = [step * (1 - (number + done / steps) / _ROUNDS) for done in range(steps)]
            mean = descent.run(problem.batches, rates, batch_size, generator)
            posterior = _refitted(posterior, mean, few, n)
            # The last two rounds keep the variances, so that the mean can settle.
            if prior_var is None and number < _ROUNDS - 2:
                posterior, choices = _with_learned_variances(posterior)
        posterior, _ = _best_nearby_lam(posterior, few.batches, n, seed)
        network.hold(posterior.mean)
    history = replace(
        start.history,
        prior_gap=math.inf,  # The prior is where training began, however little the mean moved.
        priors_searched=choices,
        # Count every λ that the search could have reached.
        lams_searched=2 * _MOST_DOUBLINGS * (_ROUNDS + 1) + 1,
        started_trained=suspect,
    )
    return replace(posterior, network=network, history=history)


def _some_rows(problem: Problem, generator: torch.Generator) -> Batches:
    network, batches = problem.short.holding(), problem.batches
    x = batches.probe
    sequential = with_exact_layers(network, x, lambda layers: along_sequences(network, layers, x))
    rows = torch.randperm(len(batches), generator=generator)[: _SEQUENCES if sequential else _ROWS]
    # In their own order, rows of one length or in one file stay together.
    is_table = batches.in_memory and isinstance(x, Tensor) and x.is_floating_point()
    return batches.subset(rows if is_table and len(batches.layouts) == 1 else rows.sort().values)


def _predicts_well(start: Posterior, few: Batches) -> bool:
    """Whether the starting weights beat guessing by so much that they were probably trained."""
    y, outputs = few.y, start.network.holding(start.mean).on_all(few)
    shares = y.cpu().bincount() / len(y)
    error, nll = float((outputs.argmax(1) != y).float().mean()), start.summed_nll / len(y)
    entropy = float(torch.special.entr(shares).sum())
    return error < _TRAINED * (1 - float(shares.max())) or nll < _TRAINED * entropy


def _refitted(posterior: Posterior, mean: Tensor, few: Problem, n: int) -> Posterior:
    fresh = fitted(replace(few, short=few.short.holding(mean)), posterior.structure)
    fresh = fresh.at(posterior.lam, prior_var=posterior.prior_var, tempering=posterior.tempering)
    return rescaled(fresh, n / len(few.batches))


def _best_nearby_lam(
    posterior: Posterior, few: Batches, n: int, seed: int
) -> tuple[Posterior, float]:
    """Double or halve λ while the estimated bound falls. Also return the error there."""
    draws = _SEQUENCES if len(few) == _SEQUENCES < n else _ROWS

    def score(candidate: Posterior) -> tuple[float, float]:
        error, _ = gibbs_risk(
            candidate, few, _SOFT_ERROR, least_draws=draws, seed=seed, purpose="training"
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
