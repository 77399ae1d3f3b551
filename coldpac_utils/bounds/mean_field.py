"""Lemma 4.2 of Pitas (2020): the best diagonal prior and posterior for a quadratic loss."""

import numpy as np
from numpy.typing import ArrayLike

from coldpac_utils import checks


def optimal_variances(
    h: ArrayLike, gap: ArrayLike, beta: float, *, least: float = 1e-12, most: float = 0.1
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise h s/2 + β KL over each weight's posterior variance s and prior variance.

    That prior depends on the sample, so no bound holds for it.

    Where only `h` is zero the infimum needs s → ∞, and where only `gap` is, s → 0. So s is kept
    between `least` and `most`; the objective is convex in s, which makes clipping exact. Where both
    are zero any s will do, and `least` is taken.

    Args:
        h: The curvature of the mean loss.
        gap: The distance between the two means.

    >>> [round(float(v), 6) for v in optimal_variances(2, 1, 0.5, most=1)]
    [0.207107, 1.207107]
    """
    beta = checks.positive("beta", beta)
    h, squared = np.asarray(h, float), np.asarray(gap, float) ** 2
    if not ((h >= 0).all() and np.isfinite(h + squared).all()):
        raise ValueError("h must be finite and at least 0, and gap finite.")
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        s = 2 * beta / (h + np.sqrt(h**2 + 4 * beta * h / squared))
    s = np.where(squared > 0, s, 0.0).clip(least, most)
    return s, s + squared
