"""Scores draws that follow one another in chains, and so are not independent."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from coldpac_utils.evaluation.averages import Averages, Estimate
from coldpac_utils.evaluation.own_metrics import Metrics, own_scores
from coldpac_utils.evaluation.ranking import resolved
from coldpac_utils.evaluation.scorer import Scores
from coldpac_utils.network.batches.reading import Reading
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.likelihoods import Likelihood
from coldpac_utils.posteriors.chains.mixing import (
    effective_size,
    log_likelihoods,
    mixing,
    warn_unless_mixed,
    watched,
)
from coldpac_utils.posteriors.chains.samples import Draws, Runner, Samples, not_finite
from coldpac_utils.predictives.moments import Moments
from coldpac_utils.progress import progress


def sweep_samples(
    samples: Samples,
    data: Any,
    lams: Sequence[float],
    tolerance: float,
    batch_size: int | None,
    metrics: Metrics,
) -> pd.DataFrame:
    """The table of `sweep`, from all the draws at each λ."""
    lams, likelihood = [samples.at(lam).lam for lam in lams], samples.network.likelihood
    with isolated():
        batches = checked_examples(samples.network, Reading.of(data, "data").kept())
        runner = Runner(samples.network, batches, list(samples.by_lam.values()), batch_size)
        table = pd.DataFrame(
            _row(lam, samples.by_lam[lam], runner, likelihood, batches.y, metrics)
            for lam in progress(lams, "sweep", "λ")
        )
    warn_unless_mixed(table)
    return table.assign(resolved=resolved(table, batches.y, tolerance))


def _row(
    lam: float, draws: Draws, runner: Runner, likelihood: Likelihood, y: Tensor, metrics: Metrics
) -> dict[str, Any]:
    averages, moments = Averages(likelihood, y, len(draws)), Moments(likelihood)
    # `Averages` deals its draws out in turn. In this order each of its groups is one stretch of a
    # chain, so the spread between the groups takes in the autocorrelation.
    stretches = np.array_split(np.arange(len(draws)), averages.groups)
    turns = np.concatenate([np.arange(len(stretch)) for stretch in stretches])
    order = torch.from_numpy(np.argsort(turns, kind="stable"))
    slope = None if draws.tempered is None else _Slope(draws.tempered.flatten()[order])
    series = []
    for outputs in runner.outputs(draws, order):
        series.append(watched(likelihood, outputs, y))
        for one_of_each in outputs.split(averages.groups):
            averages.add(one_of_each.mT.contiguous()[:, None])
            if slope:
                slope.add(log_likelihoods(likelihood, one_of_each, y))
        for each in outputs if metrics else ():
            moments.add(each)

    def by_chain(values: Tensor) -> np.ndarray:
        return values.cpu()[order.argsort()].unflatten(0, draws.weights.shape[:2]).numpy()

    found = averages.estimates()
    gibbs = [name for name in found if name.startswith("gibbs_")]
    for name, values in zip(gibbs, averages.by_draw(), strict=True):
        widening = math.sqrt(len(draws) / effective_size(by_chain(values.cpu().double())))
        found[name] = Estimate(found[name].value, widening * found[name].se)
    scores = Scores(lam, len(draws), found, "", averages.example_nlls(), averages, moments)
    if not scores.finite:
        raise not_finite(lam)
    row = {"lam": lam, "draws": len(draws), "kl": math.nan} | scores.metrics()
    row |= own_scores(metrics, scores, y) | (slope.columns(lam) if slope else {})
    judged = mixing(by_chain(torch.cat(series)))
    return row | judged | {"mixed": bool(judged["mixed"] and draws.report.get("mixed", True))}


class _Slope:
    """The derivative of the model average's NLL in λ, from the draws at one λ.

    For an example with likelihood p it is −Cov(ℓ, p)/E p, where λ multiplies ℓ (Zhang et al.,
    2024). That is the mean of ℓ, less its mean when each draw is weighted by p.
    """

    def __init__(self, tempered: Tensor) -> None:
        # A shift changes no covariance, and positive values let the sums stay in log space.
        self._values, self._seen = tempered - tempered.min() + 1, 0
        self._log_sums = torch.empty(0)

    def add(self, log_likelihoods: Tensor) -> None:
        """Take one more draw of each group, or of the first few."""
        count = len(log_likelihoods)
        values = self._values[self._seen : self._seen + count, None]
        each = torch.cat([log_likelihoods.cpu().double(), torch.zeros_like(values)], 1)
        both = torch.stack([each, each + values.log()], 1)
        if self._seen:
            self._log_sums[:count] = torch.logaddexp(self._log_sums[:count], both)
        else:
            self._log_sums = both
        self._seen += count

    def columns(self, lam: float) -> dict[str, float]:
        """The slope in ln λ, with the jackknife's standard error over the groups."""

        def slope(log_sums: Tensor) -> float:
            totals = log_sums.logsumexp(0)
            means = (totals[1] - totals[0]).exp()  # The last column weights all draws alike.
            return lam * float(means[-1] - means[:-1].mean())

        groups = torch.arange(len(self._log_sums))
        left_out = [slope(self._log_sums[groups != group]) for group in groups]
        se = math.sqrt((len(groups) - 1) * np.var(left_out))
        return {"nll_slope": slope(self._log_sums), "nll_slope_se": se}
