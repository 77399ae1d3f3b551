"""What the study of a user's table found, and the bounds among it. No torch."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from coldpac_utils.bounds import holdout, kl_inverse

DELTA = 0.05
CAP = 2.0  # A regression error is capped at this many standard deviations of the training targets.


class Bound(NamedTuple):
    """A hold-out bound on a loss in [0, 1], with the numbers that it follows from."""

    bound: float
    empirical: float
    n: int
    delta: float
    method: str


def hold_out_bound(losses: pd.Series, subjects: np.ndarray, delta: float) -> Bound:
    """Bound a new subject's mean loss. Give truth values only if no subject has two rows."""
    if not (n := len(means := losses.groupby(subjects).mean())):
        return Bound(1.0, 1.0, 0, delta, "none")
    if losses.dtype == bool:
        return Bound(holdout(int(means.sum()), n, delta=delta), means.mean(), n, delta, "binomial")
    return Bound(kl_inverse(means.mean(), -math.log(delta) / n), means.mean(), n, delta, "kl")


@dataclass(frozen=True)
class Findings:
    """Errors are in the target's own units. A regression's error is the absolute one.

    Attributes:
        sweeps: `sweep`'s table for the validation and the held-out rows, with `headline_error`.
        losses: For "error" and "nll", each held-out subject's mean loss under the "posterior" at
            `lam`, the "map" and, for the error, the "trivial" predictor and gradient "boosting".
        coverage: For regression, how the intervals did, from the lowest predictions to the highest.
        overall, by_class: Bounds on the saved predictor's error, as a share of `cap`. There are
            none if the rows may not be independent.
    """

    lam: float
    sweeps: pd.DataFrame
    losses: dict[str, pd.DataFrame]
    coverage: pd.DataFrame | None
    cap: float
    overall: Bound | None
    by_class: dict[str, Bound]

    @property
    def guarantee(self) -> float | None:
        return self.cap * self.overall.bound if self.overall else None

    def gain(self, metric: str, over: str) -> tuple[float, float]:
        """Return by how much the posterior lowers a loss, and two standard errors of that."""
        gaps = self.losses[metric][over] - self.losses[metric]["posterior"]
        return float(gaps.mean()), 2 * float(gaps.std()) / len(gaps) ** 0.5
