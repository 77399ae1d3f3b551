"""Reliability tables, and temperature scaling as the baseline for calibration."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from coldpac_utils.evaluation.metrics import BINS
from coldpac_utils.guest import import_quietly, silenced
from coldpac_utils.network.isolation import isolated


def reliability(probs: np.ndarray, labels: np.ndarray, bins: int = BINS) -> pd.DataFrame:
    """The count, mean confidence and accuracy of each occupied bin of top-label confidence."""
    confidence = probs.max(1).astype(float)
    examples = pd.DataFrame({"confidence": confidence, "accuracy": probs.argmax(1) == labels})
    groups = examples.groupby(np.minimum((confidence * bins).astype(int), bins - 1))
    return groups.mean().assign(count=groups.size()).reset_index(names="bin")


def temperature_scaler(
    probs: np.ndarray, labels: np.ndarray
) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """Fit netcal's temperature scaling (Guo et al., 2017): the map, and what it divides logits by.

    This temperature acts on the logits of one network. It has nothing to do with 1/λ. netcal
    clips probabilities near 1e-16, so it is a little low if true labels get less than that.
    """
    netcal = import_quietly("netcal.scaling")  # That takes seconds, so it is not at the top.
    # netcal prints a warning unless every class occurs. No temperature changes a uniform
    # prediction, so one for each absent class leaves the best temperature where it is.
    classes = probs.shape[1]
    absent = np.setdiff1d(np.arange(classes), labels)
    probs = np.vstack([probs, np.full((len(absent), classes), 1 / classes)])
    labels = np.concatenate([labels, absent])
    with silenced(), isolated(), torch.enable_grad():
        scaling = netcal.TemperatureScaling().fit(probs.astype(float), labels, tensorboard=False)
    factor = float(np.ravel(scaling.weights)[0])
    smallest = np.finfo(float).tiny
    return lambda p: softmax(factor * np.log(np.maximum(p, smallest)), axis=1), 1 / factor
