"""Running Gibbs and model-average metrics, with their Monte Carlo errors.

Draws are dealt into at most 16 groups, and only each group's sums are kept. The model average's
errors come from balanced half-samples (McCarthy, 1969): half of the groups differ from all of them
as all of them differ from infinitely many. Unlike the jackknife, that also holds for the 0-1 error.
"""

import math
from typing import NamedTuple

import torch
from scipy.linalg import hadamard
from torch import Tensor

from coldpac_utils.evaluation.metrics import BINS, calibration_gap
from coldpac_utils.likelihoods.interface import Likelihood
from coldpac_utils.network.network import widened

GROUPS = 16
_MOST_FLOATS = 2**26  # The groups' sums hold no more than this, unless there are only two.


class Estimate(NamedTuple):
    value: float
    se: float
    bias: float = 0.0  # More draws would remove this much, if the bias falls as 1/draws.


def _from_replicates(values: Tensor) -> Estimate:
    """The first value uses all draws; the others are the first halves, then their complements."""
    values = values.cpu().double()
    if len(values) == 1:
        return Estimate(float(values[0]), math.nan, math.nan)
    first, second = values[1:].chunk(2)
    se = ((first - second) / 2).square().mean().sqrt()
    return Estimate(float(values[0]), float(se), float(values[1:].mean() - values[0]))


def _from_draws(values: Tensor) -> Estimate:
    values = values.cpu().double()
    se = float(values.std()) / math.sqrt(len(values)) if len(values) > 1 else math.nan
    return Estimate(float(values.mean()), se)


def _gaps(confidence: Tensor, correct: Tensor) -> Tensor:
    """Each replicate's ECE. netcal gives the reported value, but is slow for dozens of them."""
    bins = (confidence * BINS).long().clamp(0, BINS - 1)
    totals = confidence.new_zeros(len(confidence), BINS).scatter_add(
        1, bins, correct.double() - confidence
    )
    return totals.abs().sum(1) / confidence.shape[1]


class Averages:
    """Takes outputs as (draws, networks, width, examples): the networks of one draw may share
    weights, and with the examples last, reductions over few classes vectorise.
    """

    def __init__(self, likelihood: Likelihood, y: Tensor, max_draws: int, floats: int = 1) -> None:
        self.likelihood, self.y = likelihood, y
        most = min(GROUPS, max_draws, max(2, _MOST_FLOATS // floats))
        self.groups = 2 ** int(math.log2(most))
        self.draws = 0
        self._gibbs: list[Tensor] = []

    def add(self, outputs: Tensor) -> None:
        """`outputs` must fit in the groups that are left in this round."""
        values = self.likelihood.averaged(outputs, self.y)
        log_likelihood = self.likelihood.log_likelihoods(outputs, self.y)
        loss, _ = self.likelihood.errors(values, self.y)
        self._gibbs.append(torch.stack([-log_likelihood.mean((1, 2)), loss.mean((1, 2))]))
        if (networks := outputs.shape[1]) > 1:
            values, log_likelihood = (
                values.mean(1),
                log_likelihood.logsumexp(1) - math.log(networks),
            )
        else:
            values, log_likelihood = values[:, 0], log_likelihood[:, 0]
        if self.draws == 0:
            self._sums = values.new_zeros(self.groups, *values.shape[1:])
            self._log_sums = log_likelihood.new_full((self.groups, values.shape[-1]), -math.inf)
        start = self.draws % self.groups
        groups = slice(start, start + len(outputs))
        self._sums[groups] += values
        # Sums of likelihoods stay in log space: a warm draw's would underflow.
        self._log_sums[groups] = torch.logaddexp(self._log_sums[groups], log_likelihood)
        self.draws += len(outputs)

    def probabilities(self) -> Tensor:
        """A classifier's model average, as (examples, classes)."""
        return self._sums.sum(0).T / self.draws

    def example_nlls(self) -> Tensor:
        """Each example's share of the model average's NLL, so that their mean is that NLL."""
        terms = math.log(self.draws) - widened(self._log_sums).logsumexp(0)
        return self.likelihood.by_example(terms, self.y) * (len(self.y) / len(terms))

    def by_draw(self) -> Tensor:
        """Two rows: each draw's own NLL, and its 0-1 or squared error."""
        return torch.cat(self._gibbs, dim=1)

    def _replicates(self) -> tuple[Tensor, Tensor]:
        """Which groups each replicate uses, and how many draws that is."""
        used = min(self.groups, self.draws)
        signs = torch.from_numpy(hadamard(used))
        members = torch.cat([signs > 0, signs[1:] < 0]).to(self._sums)
        counts = (self.draws - torch.arange(used) + self.groups - 1) // self.groups
        return members, members @ counts.to(members)

    def _nll(self, members: Tensor, counts: Tensor) -> Tensor:
        log_sums = widened(self._log_sums[: members.shape[1]])
        peak = log_sums.amax(0)
        totals = (members.to(log_sums) @ (log_sums - peak).exp()).log() + peak
        if not totals.isfinite().all():  # A half that lacks the peak has underflowed.
            totals = torch.stack([log_sums[row > 0].logsumexp(0) for row in members])
        return counts.to(totals).log() - totals.mean(1)

    def estimates(self, *, with_ece: bool = True) -> dict[str, Estimate]:
        members, counts = self._replicates()
        gibbs_nll, gibbs_loss = self.by_draw()
        found = {
            "nll": _from_replicates(self._nll(members, counts)),
            "gibbs_nll": _from_draws(gibbs_nll),
        }
        sums, shares = self._sums[: members.shape[1]], members / counts[:, None]
        averages = ((row @ sums.flatten(1)).view_as(sums[0]) for row in shares)
        each = [self.likelihood.errors(average, self.y) for average in averages]
        errors = torch.stack([error for error, _ in each]).cpu().double()
        name, power = self.likelihood.error_name, self.likelihood.error_power
        found[name] = _from_replicates(errors.mean(1) ** power)
        mean, se, _ = _from_draws(gibbs_loss)
        found[f"gibbs_{name}"] = Estimate(
            mean**power, power * se * mean ** (power - 1) if mean else se
        )
        confidences = [confidence for _, confidence in each if confidence is not None]
        if with_ece and confidences and math.isfinite(found["nll"].value):
            confidence, correct = torch.stack(confidences).cpu().double(), errors == 0
            value = calibration_gap(confidence[0].numpy(), correct[0].numpy())
            found["ece"] = _from_replicates(_gaps(confidence, correct))._replace(value=value)
        return found
