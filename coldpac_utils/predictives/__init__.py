"""A network's outputs on fixed inputs, under random weights."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

from torch import Tensor

from coldpac_utils.weights import Weights

Accepted = TypeVar("Accepted", bound=Weights, contravariant=True)


class Predictive(Protocol[Accepted]):
    """Built from a `Network`, which it may change, and `Batches`. It never sees a `Posterior`.

    Building it does the work that all λ share. Some kinds accept only Gaussian weights.
    """

    @property
    def suits_two_threads(self) -> bool:
        """Whether two threads may, and should, each take a λ at once."""

    def outputs(self, weights: Accepted, seed: int) -> Iterator[Tensor]:
        """Endless (examples, width) outputs, one for each draw."""
