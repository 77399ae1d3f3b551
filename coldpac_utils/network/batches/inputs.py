"""A batch of inputs: one tensor, or several that are sliced and joined as one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, nn

MASK = "attention_mask"  # It is zero at the positions of a sequence that are only padding.
Layout = tuple[tuple[torch.Size, torch.dtype], ...]  # each tensor's shape for one row, and its type


class Call(Protocol):
    """How a model is given several tensors."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the first tensors, if they have any."""

    def __call__(self, model: nn.Module, parts: tuple[Tensor, ...]) -> Any:
        """What the model returns."""


@dataclass(frozen=True)
class Arguments:
    """By keyword if there are `names`, and else by position. With `together`, as one argument."""

    names: tuple[str, ...] = ()
    together: bool = False

    def __call__(self, model: nn.Module, parts: tuple[Tensor, ...]) -> Any:
        if not self.names:
            return model(parts) if self.together else model(*parts)
        mapping = dict(zip(self.names, parts, strict=True))
        return model(mapping) if self.together else model(**mapping)


@dataclass(frozen=True, eq=False)
class Bundle:
    """Tensors with a row for each example. It has the few methods of a tensor that we need."""

    parts: tuple[Tensor, ...]
    call: Call

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, rows: Any) -> "Bundle":
        return mapped(self, lambda part: part[rows])

    def split(self, rows: int) -> tuple["Bundle", ...]:
        return tuple(self[at : at + rows] for at in range(0, len(self), rows))

    def clone(self) -> "Bundle":
        return mapped(self, Tensor.clone)

    @property
    def device(self) -> torch.device:
        return self.parts[0].device

    @property
    def is_cpu(self) -> bool:
        return self.parts[0].is_cpu


Inputs = Tensor | Bundle
Same = TypeVar("Same", bound=Inputs)


def parts_of(x: Inputs) -> tuple[Tensor, ...]:
    return x.parts if isinstance(x, Bundle) else (x,)


def with_parts(x: Same, parts: Iterable[Tensor]) -> Same:
    """Other tensors in the form of `x`."""
    found: Any = tuple(parts)
    return Bundle(found, x.call) if isinstance(x, Bundle) else found[0]  # type: ignore[return-value]


def mapped(x: Same, change: Callable[[Tensor], Tensor]) -> Same:
    return with_parts(x, map(change, parts_of(x)))


def joined_rows(batches: Sequence[Inputs]) -> Inputs:
    """The rows of batches that have one layout. A single batch is not copied."""
    if len(batches) == 1:
        return batches[0]
    return with_parts(batches[0], map(torch.cat, zip(*map(parts_of, batches), strict=True)))


def layout_of(x: Inputs) -> Layout:
    return tuple((part.shape[1:], part.dtype) for part in parts_of(x))


def row_size(x: Inputs) -> int:
    """How many numbers an example has."""
    return sum(shape.numel() for shape, _ in layout_of(x))


def bytes_of(x: Inputs) -> int:
    return sum(part.nbytes for part in parts_of(x))


def mask_of(x: Inputs) -> Tensor | None:
    """Which positions are not padding, as (examples, positions), if the inputs say so."""
    if not isinstance(x, Bundle) or MASK not in x.call.names:
        return None
    mask = x.parts[x.call.names.index(MASK)]
    return mask != 0 if mask.ndim == 2 else None


def call_model(model: nn.Module, x: Inputs) -> Any:
    return x.call(model, x.parts) if isinstance(x, Bundle) else model(x)
