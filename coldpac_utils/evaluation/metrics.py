"""Calibration of class probabilities."""

from typing import Any

import numpy as np

from coldpac_utils.checks import limited
from coldpac_utils.guest import import_quietly

__all__ = ["ece"]

BINS = 15


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)


def ece(probs: Any, labels: Any, bins: int = BINS) -> float:
    """Top-label expected calibration error over equal-width bins, computed by netcal.

    Args:
        probs: (n, classes) probabilities, not logits.
        labels: n class indices.
        bins: How many bins divide the confidences from 0 to 1.

    >>> import coldpac_utils as cp
    >>> round(cp.metrics.ece([[0.9, 0.1], [0.9, 0.1]], [0, 1]), 3)  # 90% sure, 50% right
    0.4
    """
    probs, labels = _array(probs).astype(np.float64), _array(labels)
    bins = limited("bins", bins)
    if probs.ndim != 2 or probs.size == 0:
        raise ValueError(f"probs must be a non-empty (n, classes) array, not {probs.shape}.")
    if not np.isfinite(probs).all():
        raise ValueError("probs holds NaN or infinite values. Drop or recompute those rows.")
    if probs.min() < 0 or not np.allclose(probs.sum(1), 1, atol=1e-2):
        raise ValueError(
            "probs must be non-negative and sum to 1 in each row. If they are logits, apply a "
            "softmax first."
        )
    if labels.size != len(probs):
        raise ValueError(f"probs has {len(probs)} rows but labels has {labels.size} values.")
    labels = labels.reshape(-1)
    if not np.isin(labels, np.arange(probs.shape[1])).all():
        raise ValueError(f"labels must be class indices from 0 to {probs.shape[1] - 1}.")
    return calibration_gap(probs.max(1), probs.argmax(1) == labels, bins)


def calibration_gap(confidence: np.ndarray, correct: np.ndarray, bins: int = BINS) -> float:
    """The ECE of confidences against correctness.

    Given whole probability vectors, netcal changes its definition when it sees two labels or fewer.
    """
    netcal = import_quietly("netcal.metrics")  # That takes seconds, so it is not at the top.
    if len(confidence) == 1:  # netcal would squeeze a single example into a scalar.
        confidence, correct = np.repeat(confidence, 2), np.repeat(correct, 2)
    return float(netcal.ECE(bins).measure(confidence.clip(0, 1).astype(float), correct.astype(int)))
