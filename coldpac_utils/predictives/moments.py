"""The running mean and spread of each example's prediction over the draws."""

from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from coldpac_utils.likelihoods.interface import Likelihood, Prediction
from coldpac_utils.network.network import widened


class Moments:
    """The doubt takes time to keep. So it is kept only if asked for, or if predictions need it."""

    def __init__(self, likelihood: Likelihood, *, doubt: bool = False) -> None:
        self._likelihood, self._count = likelihood, 0
        self._keeps_doubt = doubt or likelihood.predicts_variance
        self.mean: Any = 0.0
        self._squares: Any = 0.0
        self._aleatoric: Any = 0.0

    @classmethod
    def exact(cls, likelihood: Likelihood, mean: Tensor, variance: Tensor) -> Self:
        found = cls(likelihood)
        found.add(mean[None])
        found._squares = widened(variance)
        return found

    def add(self, outputs: Tensor) -> None:
        """Take the (networks, examples, width) outputs of some more networks."""
        before, self._count, self._dtype = self._count, self._count + len(outputs), outputs.dtype
        values = widened(self._likelihood.expected(outputs))
        mean = values.mean(0).contiguous()  # Some predictives store the examples last.
        # Chan's update keeps a cold posterior's spread above rounding.
        step, share = mean - self.mean, len(outputs) / self._count
        self.mean = self.mean + share * step
        if self._keeps_doubt:
            self._squares += (values - mean).square().sum(0) + before * share * step.square()
            self._aleatoric += self._likelihood.aleatoric(values, widened(outputs)).sum(0)

    def _moments(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.mean, self._squares / self._count, self._aleatoric / self._count

    def prediction(self) -> Prediction:
        found = self._likelihood.prediction(*self._moments())
        if isinstance(found, Tensor):
            return found.to(self._dtype)
        return found[0].to(self._dtype), found[1].to(self._dtype)

    def uncertainty(self) -> pd.DataFrame:
        """A row for each example, or for each of its positions."""
        moments, index = self._moments(), None
        parts = torch.stack([moments[2], self._likelihood.epistemic(*moments)], -1)
        if self._likelihood.by_position:
            sizes = [range(size) for size in parts.shape[:2]]
            index = pd.MultiIndex.from_product(sizes, names=["row", "position"])
        rows = len(parts) if index is None else len(index)
        aleatoric, epistemic = parts.reshape(rows, -1, 2).sum(1).cpu().numpy().T
        columns = {"total": aleatoric + epistemic, "aleatoric": aleatoric, "epistemic": epistemic}
        return pd.DataFrame(columns, index)
