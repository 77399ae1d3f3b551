"""Distributions over a network's random weights, and the noise that draws from them."""

from collections.abc import Iterator
from typing import Protocol

from torch import Tensor


class Weights(Protocol):
    """A distribution over the d random weights, flattened in the order of their names."""

    def draws(self, seed: int) -> Iterator[Tensor]:
        """Endless (k, d) draws, which the caller may change. The same seed gives the same ones."""

    def kl(self) -> float | None:
        """The KL to the prior in nats, or None where it is unknown and nothing can be certified."""
