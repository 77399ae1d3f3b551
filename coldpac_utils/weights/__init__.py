"""Distributions over a network's random weights, and the noise that draws from them."""

from collections.abc import Iterator
from typing import Protocol

from torch import Tensor


class Weights(Protocol):
    """A distribution over the d random weights, flattened in the order of their names."""

    @property
    def also(self) -> tuple[str, ...]:
        """The buffers and frozen weights whose values follow those d in each draw."""

    def draws(self, seed: int) -> Iterator[Tensor]:
        """Endless (k, d) draws, which the caller may change. The same seed gives the same ones."""
