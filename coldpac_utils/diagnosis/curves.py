"""Scores both temperings and both predictives, over a range of λ that the scores decide."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from coldpac_utils.evaluation.own_metrics import Metrics, own_scores
from coldpac_utils.evaluation.scorer import Scorer, Scores, scores_of_outputs
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.likelihoods import Likelihood
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.progress import progress

PREDICTIVES = ("sampled", "linearised")
_WARMEST, _COLDEST = -7, 12  # decades
_ROUGH_DRAWS = 4
_TOLERANCE = 0.01  # The draws at one λ stop once the scores are this precise.
_SETTLED = 0.002  # A draw whose NLL is within so many nats of the MAP's is as good as the MAP.
_FINE_UNTIL = 4  # the last decade that has half steps below it


class Setting(NamedTuple):
    predictive: str
    tempering: str
    lam: float


def _last_change(posterior: Posterior) -> int:
    """The decade beyond which tempering the likelihood moves nothing but rounding errors."""
    sharpenings = torch.cat([block.sharpening(1.0).flatten() for block in posterior.blocks])
    real = sharpenings[sharpenings > torch.finfo(posterior.mean.dtype).eps * sharpenings.max()]
    return math.ceil(2 - math.log10(real.min())) if len(real) else 1


class Score(NamedTuple):
    """A row of the table, and each example's NLL, which lets two settings be compared in pairs."""

    row: dict[str, float]
    example_nlls: Tensor

    @property
    def nll(self) -> float:
        return self.row["nll"] if math.isfinite(self.row["nll"]) else math.inf


class Curves:
    """The scores on one set of rows, at every setting that has been `measure`d."""

    def __init__(
        self,
        posterior: Posterior,
        batches: Batches,
        draws: int,
        seed: int,
        batch_size: int | None,
        own: Metrics,
    ) -> None:
        self.posterior, self.y, self._draws, self._seed, self._own = (
            posterior,
            batches.y,
            draws,
            seed,
            own,
        )
        self._scorer = partial(
            Scorer, batches=batches, batch_size=batch_size, keep_moments=bool(own)
        )
        self._sampled = self._scorer(posterior)
        self.outputs = self._sampled.mean_outputs()
        self.map = self.of_one_network(posterior.network.likelihood, self.outputs)
        self.scores: dict[Setting, Score] = {}

    def _kept(self, scores: Scores) -> Score:
        own = own_scores(self._own, scores, self.y) if scores.finite else {}
        return Score({"draws": scores.draws} | scores.metrics() | own, scores.example_nlls.cpu())

    def of_one_network(self, likelihood: Likelihood, outputs: Tensor) -> Score:
        return self._kept(scores_of_outputs(likelihood, outputs, self.y))

    def measure(self, tempering: str, lams: Sequence[float]) -> None:
        tempered = self.posterior.at(1.0, tempering=tempering)
        linearised = self._scorer(tempered, predictive="linearised", lams=lams)
        for lam in progress(lams, f"tempering the {tempering}", "λ"):
            for predictive, scorer in zip(PREDICTIVES, (self._sampled, linearised), strict=True):
                scores = scorer.score(tempered.at(lam), self._draws, self._seed, _TOLERANCE)
                self.scores[Setting(predictive, tempering, lam)] = self._kept(scores)

    def best(self, **fixed: str | float) -> Setting:
        """The setting with the least NLL, among those that have the `fixed` fields."""
        among = (s for s in self.scores if all(getattr(s, k) == v for k, v in fixed.items()))
        return min(among, key=lambda setting: self.scores[setting].nll)

    def explore(self, tempering: str) -> list[float]:
        """Measure from the cold end, warmer and warmer until that stops helping. Return the λ."""
        warmest, lams = -1, grid(-1, self._cold_end(tempering))
        self.measure(tempering, lams)
        while warmest > _WARMEST and any(
            self.best(predictive=predictive, tempering=tempering).lam == lams[0]
            for predictive in PREDICTIVES
        ):
            warmer = grid(warmest - 2, warmest)[:-1]
            self.measure(tempering, warmer)
            warmest, lams = warmest - 2, warmer + lams
        return lams

    def _cold_end(self, tempering: str) -> int:
        """The first decade at which a draw is as good as the MAP, or else the last that differs."""
        last = _last_change(self.posterior) if tempering == "likelihood" else _COLDEST
        decades = range(2, min(max(last, 2), _COLDEST) + 1)
        for decade in decades:
            cold = self.posterior.at(10.0**decade, tempering=tempering)
            gibbs = self._sampled.score(cold, _ROUGH_DRAWS, self._seed).estimates["gibbs_nll"]
            if abs(gibbs.value - self.map.nll) + gibbs.se < _SETTLED:
                return decade
        return decades[-1]


def grid(warmest: int, coldest: int) -> list[float]:
    """Half decades of λ, and whole ones far on the cold side, where the curves are flat.

    >>> [round(lam) for lam in grid(3, 6)]
    [1000, 3162, 10000, 100000, 1000000]
    """
    halves = range(2 * warmest, 2 * coldest + 1)
    return [10.0 ** (half / 2) for half in halves if half % 2 == 0 or half < 2 * _FINE_UNTIL]
