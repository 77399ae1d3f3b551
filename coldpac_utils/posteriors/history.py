"""What a posterior remembers of how it was chosen, so that a certificate can account for it."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True, eq=False)
class History:
    prior_gap: float  # the prior mean's distance from the trained weights, over their norm
    tuned_on: np.ndarray | None = None  # hashes of the rows whose evidence set the prior variance
    priors_searched: int = 1
    lams_searched: int = 1
    started_trained: bool = False  # the prior mean already predicted the data well
    invalid_prior: bool = False  # its variances were optimised on the sample, at no cost


def history_of(mean: Tensor, prior_mean: Tensor) -> History:
    norm = float(mean.norm())
    return History(float((mean - prior_mean).norm()) / norm if norm else math.inf)
