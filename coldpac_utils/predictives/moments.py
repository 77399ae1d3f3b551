"""The running mean and spread of each example's prediction over the draws."""

from typing import Any, Self

import torch
from torch import Tensor

from coldpac_utils.network.likelihoods import Gaussian, Likelihood
from coldpac_utils.network.network import widened

Prediction = Tensor | tuple[Tensor, Tensor]


class Moments:
    """Of the probabilities for classification, and of the outputs for regression.

    A classifier's `uncertainty` needs the draws' `entropies`, which take time to keep.
    """

    def __init__(self, likelihood: Likelihood, *, entropies: bool = False) -> None:
        self._likelihood, self._keeps_entropies, self._count = likelihood, entropies, 0
        self.mean: Any = 0.0
        self._squares: Any = 0.0
        self._entropies: Any = 0.0

    @classmethod
    def exact(cls, likelihood: Gaussian, mean: Tensor, variance: Tensor) -> Self:
        found = cls(likelihood)
        found._count, found._dtype, found.mean, found._squares = 1, mean.dtype, mean, variance
        return found

    def add(self, outputs: Tensor) -> None:
        """Take the (examples, width) outputs of one more network."""
        self._count, self._dtype = self._count + 1, outputs.dtype
        regresses = isinstance(self._likelihood, Gaussian)
        # Some predictives store the examples last.
        value = widened(outputs if regresses else outputs.softmax(1)).contiguous()
        step = value - self.mean  # Welford's update keeps a cold posterior's spread above rounding.
        self.mean = self.mean + step / self._count
        if regresses:
            self._squares = self._squares + step * (value - self.mean)
        elif self._keeps_entropies:
            self._entropies = self._entropies + torch.special.entr(value).sum(1)

    def prediction(self) -> Prediction:
        """The probabilities, or the mean and the variance of a new target."""
        if not isinstance(self._likelihood, Gaussian):
            return self.mean.to(self._dtype)
        variance = self._squares / self._count + self._likelihood.noise_var
        return self.mean.to(self._dtype), variance.to(self._dtype)

    def uncertainty(self) -> Tensor:
        """Each example's total, aleatoric and epistemic uncertainty."""
        if isinstance(self._likelihood, Gaussian):
            epistemic = widened(self._squares).sum(1) / self._count
            aleatoric = torch.full_like(epistemic, self._likelihood.noise_var * self.mean.shape[1])
        else:
            aleatoric = self._entropies / self._count
            # Jensen's inequality keeps it from being negative, but rounding does not.
            epistemic = (torch.special.entr(self.mean).sum(1) - aleatoric).clamp_min(0)
        return torch.stack([aleatoric + epistemic, aleatoric, epistemic], 1)
