"""Scores both temperings and both predictives, over a range of λ that the scores decide."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import compress, groupby
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from coldpac_utils.evaluation.own_metrics import Metrics, own_scores
from coldpac_utils.evaluation.ranking import next_draws, resolved, ties
from coldpac_utils.evaluation.scorer import Scorer, Scores, scores_of_outputs
from coldpac_utils.likelihoods.interface import Likelihood
from coldpac_utils.network.batches import Batches
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.progress import progress

PREDICTIVES = ("sampled", "linearised")
_WARMEST, _COLDEST = -7, 12  # decades
_ROUGH_DRAWS, _FIRST_DRAWS = 4, 64
_TOLERANCE = 0.01  # The first draws at one λ stop once the scores are this precise.
_WIDEST_TIE = 0.05  # nats: a larger gap is no tie, however noisy a few wild rows make it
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

    def rows_se(self, other: "Score") -> float:
        """The standard error that having few rows gives to the gap between the two NLLs."""
        gaps = self.example_nlls - other.example_nlls
        return float(gaps.std()) / math.sqrt(len(gaps))

    def se(self, other: "Score") -> float:
        """The standard error of that gap, from the rows and from the draws."""
        return math.hypot(self.rows_se(other), self.row["nll_se"], other.row["nll_se"])

    def ties_with(self, least: "Score") -> bool:
        [slight] = ties(pd.DataFrame([least.row]), _TOLERANCE)
        return bool(self.nll - least.nll <= max(slight, min(_WIDEST_TIE, 2 * self.se(least))))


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
        self.extra_draws: dict[Setting, int] = {}
        self.unresolved: set[Setting] = set()

    def _kept(self, scores: Scores) -> Score:
        own = own_scores(self._own, scores, self.y) if scores.finite else {}
        return Score({"draws": scores.draws} | scores.metrics() | own, scores.example_nlls.cpu())

    def of_one_network(self, likelihood: Likelihood, outputs: Tensor) -> Score:
        return self._kept(scores_of_outputs(likelihood, outputs, self.y))

    def measure(self, wanted: Mapping[Setting, int | None]) -> None:
        """Take so many draws at each setting, or for None, the first few that are needed."""
        for (predictive, tempering), group in groupby(sorted(wanted), lambda setting: setting[:2]):
            tempered, settings = self.posterior.at(1.0, tempering=tempering), list(group)
            scorer = self._sampled
            if predictive == "linearised":
                scorer = self._scorer(
                    tempered, predictive=predictive, lams=[s.lam for s in settings]
                )
            for setting in progress(settings, f"{predictive}, tempering the {tempering}", "λ"):
                draws = wanted[setting] or min(self._draws, _FIRST_DRAWS)
                stop_at = None if wanted[setting] else _TOLERANCE
                scores = scorer.score(tempered.at(setting.lam), draws, self._seed, stop_at)
                self.scores[setting] = self._kept(scores)

    def _among(self, **fixed: str) -> list[Setting]:
        return [s for s in self.scores if all(getattr(s, k) == v for k, v in fixed.items())]

    def _least(self, settings: Iterable[Setting]) -> Setting:
        return min(settings, key=lambda setting: self.scores[setting].nll)

    def chosen(self, predictive: str | None = None) -> Setting:
        """Of the settings that tie for the least NLL, the one nearest to λ = 1.

        An unresolved one is passed over, but λ = 1 needs no ranking to be kept. Without a
        `predictive`, this decides between the two predictives' own choices.
        """
        among = self._among(predictive=predictive) if predictive else map(self.chosen, PREDICTIVES)
        among = [setting for setting in among if setting not in self.unresolved or setting.lam == 1]
        among = [s for s in among if s[1:] != ("posterior", 1)]  # Both temperings agree at 1.
        least = self.scores[self._least(among)]
        tied = (s for s in among if self.scores[s] is least or self.scores[s].ties_with(least))
        return min(tied, key=lambda s: (round(abs(math.log10(s.lam)), 6), self.scores[s].nll))

    def explore(self, tempering: str) -> None:
        """Measure from the cold end, warmer and warmer until that stops helping."""
        warmest, lams = -1, grid(-1, self._cold_end(tempering))
        while True:
            self.measure({Setting(p, tempering, lam): None for p in PREDICTIVES for lam in lams})
            for predictive in PREDICTIVES:
                self._resolve(predictive)
            least = [
                self._least(self._among(predictive=p, tempering=tempering)) for p in PREDICTIVES
            ]
            if warmest <= _WARMEST or all(setting.lam != lams[0] for setting in least):
                return
            warmest, lams = warmest - 2, grid(warmest - 2, warmest)[:-1]

    def _resolve(self, predictive: str) -> None:
        """Take more draws wherever their bias could hide this predictive's least NLL."""
        self.unresolved -= set(among := self._among(predictive=predictive))
        while finite := [s for s in among if self.scores[s].nll < math.inf]:
            rows = pd.DataFrame(self.scores[setting].row for setting in finite)
            settled = resolved(rows, self.y, _TOLERANCE, only_best=True)
            wanted = next_draws(rows, ~settled, self._draws)
            if not wanted:
                self.unresolved |= set(compress(finite, ~settled))
                return
            self.extra_draws |= (more := {finite[at]: draws for at, draws in wanted.items()})
            self.measure(more)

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


# The scores decide which of these are tried, so a certificate must pay for them all.
REACHABLE_LAMS = len(grid(_WARMEST, _COLDEST))
