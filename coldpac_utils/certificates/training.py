"""Trains a posterior's mean, and picks its λ and prior variances, to make its certificate tight."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils import bounds
from coldpac_utils.certificates.descent import Descent
from coldpac_utils.certificates.gibbs_risk import gibbs_risk
from coldpac_utils.certificates.iid_sample import read_sample
from coldpac_utils.checks import limited, one_of, positive
from coldpac_utils.likelihoods.categorical import ERROR, Categorical
from coldpac_utils.likelihoods.interface import BoundedLoss
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.layers import along_sequences, with_exact_layers
from coldpac_utils.posteriors.curvature import STRUCTURES
from coldpac_utils.posteriors.fit import fitted, rescaled
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.posteriors.problem import Problem, network_of
from coldpac_utils.posteriors.variances import Variances, best_round
from coldpac_utils.progress import progress
from coldpac_utils.weights.gaussian import TEMPERINGS
from coldpac_utils.weights.noise import stream

_ROUNDS = 10
_ROWS = 5_000  # This many rows estimate the curvature and the risk in each round.
_SEQUENCES = 512  # Each position of a sequence counts toward the curvature, so fewer will do.
_FEWEST_STEPS = 100  # A round takes at least this many steps, however small the sample.
_MOST_DOUBLINGS = 3  # A round doubles or halves λ at most this often.
# The 0-1 loss, smoothed so that nearby λ can be told apart on few rows.
_SOFT_ERROR = BoundedLoss(lambda f, y: 1 - (3 * f).softmax(1).gather(1, y[:, None])[:, 0], "", 1.0)


def fit_for_bound(
    model: nn.Module,
    data: Any,
    structure: str = "kfac",
    *,
    prior_var: float | Mapping[str, float] | None = None,
    first_var: float | None = None,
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
    at the price that Maurer's bound puts on it. By default it tries wide variances, and ones scaled
    to the network. It returns the round with the least estimated bound, or else the start.

    Args:
        model: A classifier, as in :func:`fit`.
        data: The bound's sample, in any form that :func:`fit` takes.
        structure: As in :func:`fit`.
        prior_var: A number, or one per parameter name, chosen without `data`. By default the
            variances are learned, and the posterior remembers the cost for `certify` to pay.
        first_var: Learn each parameter's variance from this value, and try nothing else.
        epochs: Passes over `data`. A small sample gets more, to make at least 1,000 steps.
        batch_size: Rows in each step of training.
        step: Adam's first step size, in posterior standard deviations.
        untrained: Declares that no data shaped `model`. Without it, ``certify(prior_data=None)``
            refuses a start that predicts `data` clearly better than chance.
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

    sample = cache(lambda: read_sample(data))  # Refuse now what `certify` would refuse afterwards.

    def examples() -> Batches:
        y = sample()[1].y
        if y.numel() > len(y) or (y.is_floating_point() and (y != y.round()).any()):
            raise ValueError(
                "fit_for_bound is for classification, with one class for each example."
            )
        return sample()[1]

    with isolated():
        network = network_of(model, Categorical(), subset, output, examples)
        variances = Variances.asked_for(prior_var, first_var, network.names)
        problem = Problem.of(model, network, examples, "map")
        few, n = replace(problem, batches=_some_rows(problem, generator)), len(problem.batches)
        start = fitted(few, structure).at(1.0, tempering=tempering)
        posterior = rescaled(start, n / len(few.batches))
        steps = max(_FEWEST_STEPS, math.ceil(epochs * n / (batch_size * _ROUNDS)))

        def rounds(prior: Variances, now: Posterior = posterior) -> Iterator[tuple[Posterior, int]]:
            noise = generator.clone_state()
            now, error = _best_nearby_lam(now.at(1.0, prior_var=prior.values), few.batches, n, seed)
            for number in progress(range(_ROUNDS), "training", "round"):
                descent = Descent(now, error, n, done=number / (_ROUNDS - 1), calm=prior.is_scaled)
                rates = [step * (1 - (number + done / steps) / _ROUNDS) for done in range(steps)]
                now = _refitted(now, descent.run(problem.batches, rates, batch_size, noise), few, n)
                if number < _ROUNDS - 2:  # The last two rounds let the mean settle.
                    now, prior = prior.learned_from(now)
                now, error = _best_nearby_lam(now, few.batches, n, seed)
                yield now, prior.choices

        error_of = partial(_error, few=few.batches, n=n, seed=seed, loss=ERROR)
        posterior, choices = best_round(posterior, variances, rounds, error_of, n)
        network.set_weights(posterior.mean)
    # Count every λ that the search could have reached. The prior is where training began.
    searched = start.provenance.searched(
        priors=choices, lams=2 * _MOST_DOUBLINGS * (_ROUNDS + 1) + 1
    )
    provenance = replace(
        searched.shaped(sample()[0].hashes), prior_is_map=False, untrained=untrained
    )
    return replace(posterior, network=network, provenance=provenance)


def _some_rows(problem: Problem, generator: torch.Generator) -> Batches:
    network, batches = problem.short.copy_with_weights(), problem.batches
    x = batches.probe
    sequential = with_exact_layers(network, x, lambda layers: along_sequences(network, layers, x))
    rows = torch.randperm(len(batches), generator=generator)[: _SEQUENCES if sequential else _ROWS]
    # In their own order, rows of one length or in one file stay together.
    is_table = batches.in_memory and isinstance(x, Tensor) and x.is_floating_point()
    return batches.subset(rows if is_table and len(batches.layouts) == 1 else rows.sort().values)


def _refitted(posterior: Posterior, mean: Tensor, few: Problem, n: int) -> Posterior:
    fresh = fitted(replace(few, short=few.short.copy_with_weights(mean)), posterior.structure)
    fresh = fresh.at(posterior.lam, prior_var=posterior.prior_var, tempering=posterior.tempering)
    return rescaled(fresh, n / len(few.batches))


def _error(posterior: Posterior, few: Batches, n: int, seed: int, loss: BoundedLoss) -> float:
    draws = _SEQUENCES if len(few) == _SEQUENCES < n else _ROWS
    draws = min(draws, max(2 * 10**9 // posterior.size, 100))  # A large network gets fewer.
    return gibbs_risk(posterior, few, loss, least_draws=draws, seed=seed, purpose="training")[0]


def _best_nearby_lam(
    posterior: Posterior, few: Batches, n: int, seed: int
) -> tuple[Posterior, float]:
    """Double or halve λ while the estimated bound falls. Also return the error there."""

    def score(candidate: Posterior) -> tuple[float, float]:
        error = _error(candidate, few, n, seed, _SOFT_ERROR)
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
