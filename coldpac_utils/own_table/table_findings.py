"""What the study of a user's table found. No torch."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

DELTA = 0.05
CAP = 2.0  # A regression error is capped at this many standard deviations of the training targets.


@dataclass(frozen=True)
class Findings:
    """Errors are in the target's own units. A regression's error is the absolute one.

    Attributes:
        sweeps: `sweep`'s table for the validation and the held-out rows, with `headline_error`.
        losses: For "error" and "nll", each held-out subject's mean loss under the "posterior" at
            `lam`, the "map" and, for the error, the "trivial" predictor and gradient "boosting".
        coverage: For regression, how the intervals did, from the lowest predictions to the highest.
        certificates: For the saved predictor's error, as a share of `cap`: overall, and by class.
        doubt: Why there are none, if the rows may not be independent.
    """

    lam: float
    sweeps: pd.DataFrame
    losses: dict[str, pd.DataFrame]
    coverage: pd.DataFrame | None
    cap: float
    certificates: list[Any]
    doubt: str

    @property
    def guarantee(self) -> float | None:
        return self.cap * self.certificates[0].bound if self.certificates else None

    def gain(self, metric: str, over: str) -> tuple[float, float]:
        """Return by how much the posterior lowers a loss, and two standard errors of that."""
        gaps = self.losses[metric][over] - self.losses[metric]["posterior"]
        return float(gaps.mean()), 2 * float(gaps.std()) / len(gaps) ** 0.5
