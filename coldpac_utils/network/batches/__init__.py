"""Examples that can be visited again and again, whether or not they fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from coldpac_utils.network.batches.inputs import Inputs, Layout, layout_of, parts_of
from coldpac_utils.progress import bar


class Batches(Protocol):
    """Inputs and their targets."""

    def __len__(self) -> int:
        """The number of examples."""

    @property
    def y(self) -> Tensor:
        """All the targets. They have no columns if none were given."""

    @property
    def probe(self) -> Inputs:
        """Some of the inputs, of one layout, to try a model on."""

    @property
    def layouts(self) -> frozenset[Layout]:
        """There are several if lengths differ between batches."""

    @property
    def in_memory(self) -> bool:
        """Whether a pass over them costs nothing."""

    @property
    def reading(self) -> Any:
        """The `Reading` of the loader that collated them, or else None."""

    def split(self, rows: int) -> Iterator[tuple[Inputs, Tensor]]:
        """Batches in the same order every time. One is short only where the layout changes."""

    def subset(self, rows: Tensor) -> "Batches":
        """These rows, in this order."""

    def converted(self, convert: Callable[[Inputs], Inputs], y: Tensor) -> "Batches":
        """The same examples in the form that a model takes."""


@dataclass(frozen=True)
class InMemory:
    """Batches that are slices of tensors."""

    x: Inputs
    targets: Tensor | None = None
    reading: Any = None
    in_memory = True

    def __len__(self) -> int:
        return len(self.x)

    @property
    def y(self) -> Tensor:
        return parts_of(self.x)[0].new_empty(len(self), 0) if self.targets is None else self.targets

    @property
    def probe(self) -> Inputs:
        return self.x

    @property
    def layouts(self) -> frozenset[Layout]:
        return frozenset([layout_of(self.x)])

    def split(self, rows: int) -> Iterator[tuple[Inputs, Tensor]]:
        return zip(self.x.split(rows), self.y.split(rows), strict=True)

    def subset(self, rows: Tensor) -> "InMemory":
        rows = rows.to(self.x.device)
        return InMemory(self.x[rows], self.y[rows.to(self.y.device)])

    def converted(self, convert: Callable[[Inputs], Inputs], y: Tensor) -> "InMemory":
        return InMemory(convert(self.x), y)


def first_rows(x: Inputs, count: int) -> Inputs:
    """Exactly `count` inputs to probe a model with, repeating some if the data are fewer."""
    return x[torch.arange(count, device=x.device) % len(x)]


def spread_rows(x: Inputs, count: int) -> Inputs:
    """Like `first_rows`, but from all over the data, which may be sorted."""
    return x[torch.arange(count, device=x.device) * len(x) // count]


def with_progress(batches: Batches, rows: int, label: str) -> Iterator[tuple[Inputs, Tensor]]:
    """One pass over the batches, counted in a bar."""
    with bar(label, "row", len(batches)) as shown:
        for x, y in batches.split(rows):
            yield x, y
            shown.update(len(x))
