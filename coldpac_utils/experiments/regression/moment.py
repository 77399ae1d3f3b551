"""Monte Carlo estimates of the moment term of Alquier's bound, and when to distrust them.

The term is Ψ/(λn), with Ψ = ln E_f E_S exp(λnV) and V = L(f) − L̂_S(f). The outer expectation is
over networks f from the prior and the inner one over samples S of n examples. A large pool of
examples stands in for the data distribution, so both estimators take one array of `losses`, with
a row per prior draw and a column per example of the pool.

Both are biased low, and neither can exceed the largest gap V that it has seen: its `ceiling`.
Each reports effective sample sizes, (Σw)²/Σw² over the terms w of an average. A size near 1 shows
that a single term is the whole estimate. A large one proves nothing, because the draws that make Ψ
large, or infinite, may never have come up.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class SampledMoment:
    """The moment term with both expectations sampled. Arrays hold a value per λ."""

    term: Floats
    ceiling: float  # the largest V among the (network, sample) pairs
    ess: Floats  # effective number of pairs


@dataclass(frozen=True)
class ExactInnerMoment:
    """The moment term with only the prior sampled. Arrays hold a value per λ."""

    term: Floats
    ceiling: float  # the largest V that any sample from the pool could give
    outer_ess: Floats  # effective number of prior draws
    inner_ess: Floats  # effective number of the pool's examples, for the draw that weighs most


def sampled_moment(
    losses: ArrayLike, lams: ArrayLike, *, n: int, samples: int = 10, seed: int = 0
) -> SampledMoment:
    """Estimate Ψ/(λn) as Pitas and Arbel (2022) do, from `samples` samples per prior draw.

    Each sample is n examples drawn from the pool with replacement. With m pairs in all, the
    estimate lies between ceiling − ln(m)/(λn) and the ceiling, whatever the true value is.
    """
    gaps, lams = _gaps(losses), _checked_lams(lams, n)
    if samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}.")
    chosen = np.random.default_rng(seed).integers(gaps.shape[1], size=(len(gaps), samples * n))
    sample_gaps = np.take_along_axis(gaps, chosen, axis=1).reshape(-1, n).mean(axis=1)
    log_mean, ess = _log_mean_exp(n * np.outer(lams, sample_gaps))
    return SampledMoment(log_mean / (lams * n), float(sample_gaps.max()), ess)


def exact_inner_moment(losses: ArrayLike, lams: ArrayLike, *, n: int) -> ExactInnerMoment:
    """Estimate Ψ/(λn), taking the expectation over samples from the pool exactly.

    The examples of a sample are independent, so for one network f the inner expectation is
    (mean over the pool of exp[λ(L − ℓ)])ⁿ. No sample is drawn.

    >>> exact_inner_moment([[0.0, 2.0]], [1.0], n=5).term.round(4)  # ln cosh 1
    array([0.4338])
    """
    gaps, lams = _gaps(losses), _checked_lams(lams, n)
    # One draw at a time keeps the (λ, example) array small enough for the cache.
    per_draw = np.array([_log_mean_exp(np.outer(lams, draw)) for draw in gaps])
    log_inner, inner_ess = per_draw.transpose(1, 2, 0)  # each (λ, draw)
    log_mean, outer_ess = _log_mean_exp(n * log_inner)
    heaviest = inner_ess[np.arange(len(lams)), log_inner.argmax(axis=1)]
    return ExactInnerMoment(log_mean / (lams * n), float(gaps.max()), outer_ess, heaviest)


def gaussian_nll(outputs: ArrayLike, targets: ArrayLike, noise_var: float) -> Floats:
    """Return the loss −ln N(target; output, noise_var), element by element, in float64."""
    residuals = np.asarray(outputs, dtype=np.float64) - np.asarray(targets, dtype=np.float64)
    return residuals**2 / (2 * noise_var) + math.log(2 * math.pi * noise_var) / 2


def _log_mean_exp(exponents: Floats) -> tuple[Floats, Floats]:
    """Return ln mean exp along the last axis, and the effective sample size of that mean."""
    largest = exponents.max(axis=-1, keepdims=True)
    # expm1 and log1p keep the result accurate at tiny λ, where it is of order λ².
    excess = np.expm1(exponents - largest)
    weights = excess + 1
    ess = weights.sum(axis=-1) ** 2 / np.square(weights).sum(axis=-1)
    return largest[..., 0] + np.log1p(excess.mean(axis=-1)), ess


def _gaps(losses: ArrayLike) -> Floats:
    """Return L(f) − ℓ(f, z) for every draw f and example z."""
    losses = np.asarray(losses, dtype=np.float64)
    if losses.ndim != 2 or losses.size == 0:
        raise ValueError(f"losses must be shaped (prior draws, examples), not {losses.shape}.")
    if not np.isfinite(losses).all():
        raise ValueError("Some losses are not finite. Check the data, or narrow the prior.")
    return losses.mean(axis=1, keepdims=True) - losses


def _checked_lams(lams: ArrayLike, n: int) -> Floats:
    lams = np.atleast_1d(np.asarray(lams, dtype=np.float64))
    if lams.ndim != 1 or not (np.isfinite(lams) & (lams > 0)).all():
        raise ValueError(f"lams must be a list of positive, finite numbers, not {lams}.")
    if n < 1:
        raise ValueError(f"n is the size of the bound's sample and must be at least 1, not {n}.")
    return lams
