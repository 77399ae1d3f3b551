"""A posterior's metrics across temperatures."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from coldpac_utils.checks import one_of, positive, positive_grid, whole
from coldpac_utils.evaluation.averages import Averages, Estimate
from coldpac_utils.evaluation.progress import progress
from coldpac_utils.network.batches import InMemory
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.likelihoods import Gaussian
from coldpac_utils.posteriors.posterior import Posterior, require_posterior
from coldpac_utils.predictives.cpu.two_threads import interruptible, overlapped
from coldpac_utils.predictives.linearised import summarised_outputs
from coldpac_utils.predictives.precision import HalfPrecision
from coldpac_utils.predictives.predict import check_options, overflow_error, predictive_for

_FIRST_LOOK = 4  # the fewest draws that give the half-samples anything to compare


def sweep(
    posterior: Posterior,
    data: Any,
    lams: Iterable[float],
    draws: int | str = 100,
    predictive: str = "sampled",
    seed: int = 0,
    *,
    tolerance: float = 0.02,
    max_draws: int = 128,
    batch_size: int | None = None,
    precision: str = "exact",
) -> pd.DataFrame:
    """Evaluate the posterior on `data` at each λ. The same noise serves every λ.

    Args:
        data: An (x, y) pair of tensors or arrays, a Dataset or a DataLoader.
        lams: Positive values of λ; larger is colder.
        draws: Weight draws per λ, or ``"auto"``: draw until the model average's NLL and error
            (or RMSE) each have \\|bias\\| + 2 standard errors within `tolerance` of their value,
            or until `max_draws`. For a regression NLL, whose zero is arbitrary, `tolerance` is
            in nats; the error rate is always allowed one example. Where costly layers feed a head
            of two or more dense ones, each automatic draw averages eight draws of the head for
            every example, and is worth about six plain ones.
        predictive: ``"sampled"`` runs the network on each draw. ``"linearised"`` runs its
            first-order expansion; for regression that has a closed form, and ``draws`` is 0.
        batch_size: Rows per pass, by default chosen to fit the device. It changes only rounding.
        precision: ``"exact"`` is the model's own float32 or float64. ``"mixed"`` lets the sampled
            predictive use half precision on a CUDA device, at each λ where a probe shows that the
            scores stay the same. It adds the column ``precision``, which names the format used.

    Returns:
        A DataFrame with a row per λ. Its columns are ``lam``, ``draws``, ``kl``, ``nll``,
        ``gibbs_nll``, and ``error``, ``gibbs_error``, ``ece`` or ``rmse``, ``gibbs_rmse``. Plain
        names describe the model average; ``gibbs_`` names describe one draw, on average. Each
        metric has its Monte Carlo standard error in ``NAME_se``, and ``nll_bias`` estimates how far
        more draws would lower ``nll``. With ``"auto"``, ``converged`` says whether the tolerance
        was met.
    """
    require_posterior(posterior)
    lams = positive_grid("lams", lams)
    automatic = isinstance(draws, str) and draws == "auto"
    limit = (
        whole('draws, if not "auto",', draws) if not automatic else whole("max_draws", max_draws)
    )
    stop_at = positive("tolerance", tolerance) if automatic else None
    whole("seed", seed, least=0)
    one_of("precision", precision, ("exact", "mixed"))
    template, weights = posterior.network, posterior.weights
    likelihood = template.likelihood

    def measure(lam: float) -> dict[str, Any]:
        return as_row(scorer.score(posterior.at(lam), limit, seed, stop_at))

    def as_row(scores: Scores) -> dict[str, Any]:
        if not scores.finite:
            raise overflow_error(scores.lam)
        row = {"lam": scores.lam, "draws": scores.draws, "kl": posterior.at(scores.lam).kl()}
        row |= scores.metrics()
        if stop_at is not None:
            row["converged"] = _within(scores.estimates, stop_at, len(y))
        if precision != "exact":
            row["precision"] = scores.precision
        return row

    with isolated():
        x, y = checked_examples(template, data)
        batches, batch_size = InMemory(x, y), check_options(template, x, predictive, batch_size)
        if predictive == "linearised" and isinstance(likelihood, Gaussian):
            network, losses = template.holding(weights.mean), partial(_exact_losses, likelihood)
            _, each = summarised_outputs(network, batches, weights, lams, losses, batch_size)
            found = (_exact_metrics(table, likelihood, y.shape[1]) for table in each)
            return pd.DataFrame(
                as_row(Scores(lam, 0, one, _format_of(posterior)))
                for lam, one in zip(lams, found, strict=True)
            )
        scorer = Scorer(posterior, (x, y), precision, predictive, lams, batch_size, automatic)
        steps = iter(progress(lams, "sweep", "λ"))
        paired = len(lams) // 2 * 2  # An odd one out gets all the cores.
        shared = paired and scorer.suits_two_threads
        rows = overlapped(measure, islice(steps, paired)) if shared else []
        return pd.DataFrame([*rows, *map(measure, steps)])


class Scores(NamedTuple):
    """What one λ gives. A closed form has no `averages`."""

    lam: float
    draws: int
    estimates: dict[str, Estimate]
    precision: str
    averages: Averages | None = None

    @property
    def finite(self) -> bool:
        return all(math.isfinite(estimate.value) for estimate in self.estimates.values())

    def metrics(self) -> dict[str, float]:
        values = {name: estimate.value for name, estimate in self.estimates.items()}
        errors = {f"{name}_se": estimate.se for name, estimate in self.estimates.items()}
        return values | errors | {"nll_bias": self.estimates["nll"].bias}


class Scorer:
    """Scores posteriors of one network on checked examples. Use it inside `isolated`.

    The sampled predictive takes any λ and any prior. The linearised one takes `lams` alone.
    """

    def __init__(
        self,
        posterior: Posterior,
        examples: tuple[Tensor, Tensor],
        precision: str,
        predictive: str = "sampled",
        lams: Sequence[float] = (),
        batch_size: int | None = None,
        share_trunk: bool = False,
    ) -> None:
        template, batches, self._y = posterior.network, InMemory(*examples), examples[1]
        self._half = None
        if precision == "mixed" and predictive == "sampled":
            self._half = HalfPrecision.if_suited(template, posterior.mean, batches, batch_size)
        self._exact = predictive_for(
            template,
            batches,
            posterior.weights,
            lams,
            predictive,
            batch_size,
            share_trunk=share_trunk and self._half is None,  # All λ must share their draws.
        )

    @property
    def suits_two_threads(self) -> bool:
        return self._half is None and self._exact.suits_two_threads

    def score(
        self, posterior: Posterior, draws: int, seed: int, tolerance: float | None = None
    ) -> Scores:
        """Use the first format that passes its probe, and in which no later draw overflows."""
        weights = posterior.weights

        def from_outputs(precision: str, outputs: Iterator[Tensor]) -> Scores:
            averages = Averages(posterior.network.likelihood, self._y, draws)
            _accumulate(averages, interruptible(outputs), draws, tolerance)
            return Scores(posterior.lam, averages.draws, averages.estimates(), precision, averages)

        for candidate in self._half.candidates(weights, seed) if self._half else ():
            if (scores := from_outputs(*candidate)).finite:
                return scores
        return from_outputs(_format_of(posterior), self._exact.outputs(weights, seed))


def _format_of(posterior: Posterior) -> str:
    return str(posterior.mean.dtype).removeprefix("torch.")


def _accumulate(
    averages: Averages, outputs: Iterator[Tensor], limit: int, tolerance: float | None
) -> None:
    next_look = _FIRST_LOOK if tolerance else limit
    while averages.draws < limit:
        left_in_round = averages.groups - averages.draws % averages.groups
        count = min(left_in_round, min(next_look, limit) - averages.draws)
        batch = torch.stack([draw.mT for draw in islice(outputs, count)])
        averages.add(batch.reshape(count, -1, *batch.shape[-2:]))
        if tolerance and averages.draws == next_look:
            found = averages.estimates(with_ece=False)
            if _within(found, tolerance, len(averages.y)) or math.isnan(found["nll"].value):
                return
            # Double while the groups fill, then grow by about a quarter in whole rounds.
            rounds = max(1, next_look // (4 * averages.groups))
            next_look += min(next_look, rounds * averages.groups)


def _within(found: dict[str, Estimate], tolerance: float, examples: int) -> bool:
    if "error" in found:
        allowed = {
            "nll": tolerance * found["nll"].value,
            "error": max(tolerance * found["error"].value, 1 / examples),
        }
    else:
        allowed = {"nll": tolerance, "rmse": tolerance * found["rmse"].value}
    return all(abs(found[name].bias) + 2 * found[name].se <= allowed[name] for name in allowed)


def _exact_losses(likelihood: Gaussian, mean: Tensor, y: Tensor, covariance: Tensor) -> Tensor:
    """Each example's NLL, squared error and total variance, for Gaussian outputs and noise."""
    residuals = (mean - y).cpu().double()
    values, vectors = torch.linalg.eigh(covariance.cpu().double())
    values = values.clamp_min(0)
    spread, rotated = values + likelihood.noise_var, (residuals[:, None] @ vectors)[:, 0]
    nll = ((2 * math.pi * spread).log() + rotated.square() / spread).sum(1) / 2
    return torch.stack([nll, residuals.square().sum(1), values.sum(1)], 1)


def _exact_metrics(losses: Tensor, likelihood: Gaussian, width: int) -> dict[str, Estimate]:
    nll, squares, variance = losses.mean(0)
    found = {
        "nll": nll,
        "gibbs_nll": -likelihood.log_density(squares + variance, width),
        "rmse": (squares / width).sqrt(),
        "gibbs_rmse": ((squares + variance) / width).sqrt(),
    }
    return {name: Estimate(float(value), 0.0) for name, value in found.items()}
