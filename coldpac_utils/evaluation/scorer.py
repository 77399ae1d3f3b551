"""Scores one posterior after another on the same examples, sharing what work it can."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from tqdm import tqdm

from coldpac_utils.evaluation.averages import Averages, Estimate
from coldpac_utils.likelihoods.interface import Likelihood
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.frozen import cut_frozen_layers
from coldpac_utils.posteriors.chains.samples import Samples
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.predictives.cpu.two_threads import interruptible
from coldpac_utils.predictives.linearised import GaussianPredictive, summarised_outputs
from coldpac_utils.predictives.moments import Moments
from coldpac_utils.predictives.precision import HalfPrecision
from coldpac_utils.predictives.predict import closed_form, predictive_for
from coldpac_utils.progress import bar
from coldpac_utils.weights import Weights

_FIRST_LOOK = 4  # the fewest draws that give the half-samples anything to compare
_MOST_OUTPUTS = 2**28  # Scoring holds about ten times this many numbers.

Drawn = TypeVar("Drawn", Posterior, Samples)
Observer = Callable[[Tensor], None]  # It sees the (draws, networks, width, examples) outputs.


def on_features(
    posterior: Drawn, batches: Batches, batch_size: int | None = None
) -> tuple[Drawn, Batches]:
    """The same distribution over what is left of the network once the frozen part has run."""
    network, features = cut_frozen_layers(posterior.network, batches, batch_size)
    return replace(posterior, network=network), features


class Scores(NamedTuple):
    """What one λ gives. A closed form has no `averages`, and `moments` are kept only if asked."""

    lam: float
    draws: int
    estimates: dict[str, Estimate]
    precision: str
    example_nlls: Tensor
    averages: Averages | None = None
    moments: Moments | None = None

    @property
    def finite(self) -> bool:
        return all(math.isfinite(estimate.value) for estimate in self.estimates.values())

    def metrics(self) -> dict[str, float]:
        values = {name: estimate.value for name, estimate in self.estimates.items()}
        errors = {f"{name}_se": estimate.se for name, estimate in self.estimates.items()}
        return values | errors | {"nll_bias": self.estimates["nll"].bias}


def scores_of_outputs(likelihood: Likelihood, outputs: Tensor, y: Tensor) -> Scores:
    """The scores of one network, which has no λ and no Monte Carlo error."""
    averages, moments = Averages(likelihood, y, 1), Moments(likelihood)
    averages.add(outputs.T[None, None])
    moments.add(outputs[None])
    found = averages.estimates().items()
    exact = {name: Estimate(e.value, 0.0) for name, e in found if not name.startswith("gibbs_")}
    return Scores(
        math.nan, 0, exact, _format_of(outputs), averages.example_nlls(), averages, moments
    )


class Scorer:
    """Scores posteriors or samples of one network on checked examples, inside `isolated`.

    The sampled predictive takes any λ, prior and tempering. The linearised one takes only `lams`.
    """

    def __init__(
        self,
        posterior: Any,
        batches: Batches,
        precision: str = "exact",
        predictive: str = "sampled",
        lams: Sequence[float] = (),
        batch_size: int | None = None,
        *,
        share_trunk: bool = False,
        keep_moments: bool = False,
    ) -> None:
        template, weights = posterior.network, posterior.weights
        self._posterior, self._batches, self._batch_size = posterior, batches, batch_size
        self._keep_moments, self._half, self._exact = keep_moments, None, None
        self._mean: Tensor | None = None
        self._format = _format_of(template.flat_weights())
        with template.borrowed() as network:
            self._floats = len(batches) * network.width(batches.probe)
        if self._floats > _MOST_OUTPUTS:
            raise ValueError(
                f"The model has {self._floats:,} outputs on these rows, and at most "
                f"{_MOST_OUTPUTS:,} can be averaged over draws. Score fewer or shorter rows."
            )
        self._closed_form = closed_form(template, batches, predictive)
        if self._closed_form:
            network, losses = (
                template.copy_with_weights(weights.mean),
                self._closed_form.exact_losses,
            )
            self._mean, each = summarised_outputs(
                network, batches, weights, lams, losses, batch_size
            )
            self._exact_losses = dict(zip(lams, each, strict=True))
            return
        if precision == "mixed" and predictive == "sampled":
            self._half = HalfPrecision.if_suited(template, posterior.mean, batches, batch_size)
        share_trunk &= self._half is None  # All λ must share their draws.
        self._exact = predictive_for(
            template, batches, weights, lams, predictive, batch_size, share_trunk=share_trunk
        )
        if isinstance(self._exact, GaussianPredictive):
            self._mean = self._exact.mean

    @property
    def suits_two_threads(self) -> bool:
        return self._half is None and self._exact is not None and self._exact.suits_two_threads

    def mean_outputs(self) -> Tensor:
        """The outputs of the network that the posterior is centred on."""
        if self._mean is None:
            with self._posterior.network.borrowed(self._posterior.mean) as network:
                self._mean = network.on_all(self._batches, self._batch_size)
        return self._mean

    def groups(self, draws: int) -> int:
        """Among how many groups `score` deals so many draws, in turn."""
        return Averages(
            self._posterior.network.likelihood, self._batches.y, draws, self._floats
        ).groups

    def score(
        self,
        posterior: Any,
        draws: int,
        seed: int,
        tolerance: float | None = None,
        *,
        weights: Weights | None = None,
        observers: Sequence[Observer] = (),
    ) -> Scores:
        """Use the first format that passes its probe, and in which no later draw overflows."""
        weights, likelihood = weights or posterior.weights, posterior.network.likelihood
        if self._closed_form:
            losses, mean = self._exact_losses[posterior.lam], self.mean_outputs()
            exact = Moments.exact(likelihood, mean, losses[:, 2:].to(mean.device))
            found = {
                n: Estimate(float(v), 0.0)
                for n, v in self._closed_form.exact_scores(losses).items()
            }
            return Scores(posterior.lam, 0, found, _format_of(mean), losses[:, 0], None, exact)

        def from_outputs(precision: str, outputs: Iterator[Tensor]) -> Scores:
            averages = Averages(likelihood, self._batches.y, draws, self._floats)
            moments = Moments(likelihood) if self._keep_moments else None
            noting = [] if moments is None else [lambda each: moments.add(each.flatten(0, 1).mT)]
            with bar(f"λ = {posterior.lam:.3g}", "draw", draws) as shown:
                counted = map(partial(_counted, shown), interruptible(outputs))
                _accumulate(averages, [*noting, *observers], counted, draws, tolerance)
            found, nlls = averages.estimates(), averages.example_nlls()
            return Scores(posterior.lam, averages.draws, found, precision, nlls, averages, moments)

        for candidate in self._half.candidates(weights, seed) if self._half else ():
            if (scores := from_outputs(*candidate)).finite:
                return scores
        assert self._exact is not None
        return from_outputs(self._format, self._exact.outputs(weights, seed))


def _counted(shown: tqdm, draw: Tensor) -> Tensor:
    shown.update()
    return draw


def _format_of(values: Tensor) -> str:
    return str(values.dtype).removeprefix("torch.")


def _accumulate(
    averages: Averages,
    observers: list[Observer],
    outputs: Iterator[Tensor],
    limit: int,
    tolerance: float | None,
) -> None:
    next_look = _FIRST_LOOK if tolerance else limit
    while averages.draws < limit:
        left_in_round = averages.groups - averages.draws % averages.groups
        count = min(left_in_round, min(next_look, limit) - averages.draws)
        batch = torch.stack([draw.mT for draw in islice(outputs, count)])
        for take in (averages.add, *observers):
            take(batch.reshape(count, -1, *batch.shape[-2:]))
        if tolerance and averages.draws == next_look:
            found = averages.estimates(with_ece=False)
            if is_within(found, tolerance, len(averages.y)) or math.isnan(found["nll"].value):
                return
            # Double while the groups fill, then grow by about a quarter in whole rounds.
            rounds = max(1, next_look // (4 * averages.groups))
            next_look += min(next_look, rounds * averages.groups)


def is_within(found: dict[str, Estimate], tolerance: float, examples: int) -> bool:
    if "error" in found:
        allowed = {
            "nll": tolerance * found["nll"].value,
            "error": max(tolerance * found["error"].value, 1 / examples),
        }
    else:
        allowed = {"nll": tolerance, "rmse": tolerance * found["rmse"].value}
    return all(abs(found[name].bias) + 2 * found[name].se <= allowed[name] for name in allowed)
