"""Weights that are known only as a list of draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

import torch
from torch import Tensor

_MOST_FLOATS, _MOST_DRAWS = 2**22, 128  # These limit the draws that are read at once.


@dataclass(frozen=True, eq=False)
class ListedWeights:
    """The rows may lie in a file that is mapped into memory, so they are read a few at a time.

    Attributes:
        order: The rows to draw, in turn.
        also: The buffers and frozen weights whose values follow the random weights in each row.
    """

    rows: Tensor
    order: Tensor
    device: torch.device
    also: tuple[str, ...] = ()

    def draws(self, seed: int) -> Iterator[Tensor]:
        together = min(max(_MOST_FLOATS // self.rows.shape[1], 1), _MOST_DRAWS)
        return (self.rows[part].to(self.device) for part in cycle(self.order.split(together)))
