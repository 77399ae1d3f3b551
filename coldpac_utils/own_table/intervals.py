"""A regression's intervals, which are as wide as its errors were at similar predictions."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import t as student

COVERAGE = 0.95
_MOST_BINS, _FEWEST_IN_BIN = 20, 75


@dataclass(frozen=True)
class Intervals:
    """Corrects the posterior's standard deviation, which assumes one noise level for all rows.

    Attributes:
        predictions, factors: The deviation is multiplied by a factor that is interpolated here.
        reach: How many such deviations the interval extends on each side.
        floor: The least that a target can be: 0 if none was negative in training, or else None.
    """

    predictions: list[float]
    factors: list[float]
    reach: float
    floor: float | None

    @classmethod
    def fit(cls, mean: np.ndarray, deviation: np.ndarray, y: np.ndarray, signed: bool) -> Self:
        """Fit on rows that the network was not trained on."""
        misses = np.abs(y - mean) / deviation
        bins = np.array_split(mean.argsort(), np.clip(len(y) // _FEWEST_IN_BIN, 1, _MOST_BINS))
        predictions = [float(np.median(mean[rows])) for rows in bins]
        # The mean miss is steadier than its root mean square. A Gaussian has them in proportion.
        sizes = misses * math.sqrt(math.pi / 2) + 1e-6
        factors = [float(sizes[rows].mean()) for rows in bins]
        own = np.interp(mean, predictions, factors)
        for rows, factor in zip(bins, factors, strict=True):
            # A new row has no say in its factor, so these must be judged without theirs.
            own[rows] *= (sizes[rows].sum() - sizes[rows] + 1e-6) / max(1, len(rows) - 1) / factor
        scaled = np.sort(misses / own)
        # This is split conformal prediction. Too few rows for it must assume Gaussian misses.
        rank = math.ceil(COVERAGE * (len(y) + 1))
        gaussian = student.ppf((1 + COVERAGE) / 2, max(1, len(y) - 1))
        reach = scaled[rank - 1] if rank <= len(y) else gaussian
        return cls(predictions, factors, float(reach), None if signed else 0.0)

    def columns(self, mean: np.ndarray, deviation: np.ndarray) -> dict[str, np.ndarray]:
        deviation = deviation * np.interp(mean, self.predictions, self.factors)
        ends = mean + np.outer([-self.reach, self.reach], deviation)
        floor = -np.inf if self.floor is None else self.floor
        prediction, lower, upper = np.maximum([mean, *ends], floor)
        return {"prediction": prediction, "deviation": deviation, "lower": lower, "upper": upper}
