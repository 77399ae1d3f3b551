"""Examples that make no single tensor, because their lengths differ or they are too many."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from coldpac_utils.likelihoods.tagging import IGNORED
from coldpac_utils.network.batches import InMemory
from coldpac_utils.network.batches.inputs import (
    Inputs,
    Layout,
    bytes_of,
    joined_rows,
    layout_of,
    parts_of,
    row_size,
    with_parts,
)
from coldpac_utils.network.kernels import joined

MOST_BYTES = 200 * 10**6  # Inputs up to this size are kept in memory.
_PROBED_ROWS = 16
_SMALL_BYTES = 2**20


class Source(Protocol):
    """Inputs in batches of its own choosing, the same on every pass."""

    def __iter__(self) -> Iterator[Inputs]: ...

    def subset(self, rows: Tensor) -> "Source": ...


@dataclass(frozen=True)
class Pieces:
    """A source of batches that are each fetched, from memory or a file, when they are needed."""

    fetchers: list[Callable[[], Inputs]]
    sizes: Tensor

    @classmethod
    def of(cls, batches: list[Inputs]) -> "Pieces":
        return cls([partial(_itself, x) for x in batches], torch.tensor(list(map(len, batches))))

    def __iter__(self) -> Iterator[Inputs]:
        return (fetch() for fetch in self.fetchers)

    def subset(self, rows: Tensor) -> "Pieces":
        ends = self.sizes.cumsum(0)
        owners = torch.searchsorted(ends, rows, right=True)
        places = rows - (ends - self.sizes)[owners]
        owners, sizes = owners.unique_consecutive(return_counts=True)
        runs = zip(owners.tolist(), places.split(sizes.tolist()), strict=True)
        return Pieces([partial(_rows_of, self.fetchers[at], run) for at, run in runs], sizes)


def _itself(x: Inputs) -> Inputs:
    return x


def _rows_of(fetch: Callable[[], Inputs], rows: Tensor) -> Inputs:
    return fetch()[rows]


class _Spill:
    """A temporary folder, which lasts as long as any batch that it holds."""

    def __init__(self) -> None:
        self._folder, self._count = Path(tempfile.mkdtemp(prefix="coldpac-")), 0
        self._form: Inputs | None = None  # All batches hold the same inputs.
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def put(self, x: Inputs) -> Callable[[], Inputs]:
        self._count += 1
        torch.save(parts_of(x.clone()), self._folder / str(self._count))
        if self._form is None:
            self._form = x[:0].clone()
        return partial(self._get, self._count, self._form)

    def _get(self, number: int, form: Inputs) -> Inputs:
        return with_parts(
            form, torch.load(self._folder / str(number), mmap=True, weights_only=True)
        )


def regrouped(batches: Iterable[Inputs], rows: int) -> Iterator[Inputs]:
    """Batches of `rows`, whatever sizes they came in. Rows of two layouts are never joined."""
    for _, alike in groupby(batches, layout_of):
        waiting: list[Inputs] = []
        room = rows
        for x in alike:
            while len(x):
                waiting.append(x[:room])
                x, room = x[room:], room - len(waiting[-1])
                if not room:
                    yield joined_rows(waiting)
                    waiting, room = [], rows
        if waiting:
            yield joined_rows(waiting)


@dataclass(frozen=True)
class InPieces:
    """Batches from a source. Only the targets are held whole."""

    source: Source
    y: Tensor
    probe: Inputs
    layouts: frozenset[Layout]
    in_memory: bool
    convert: Callable[[Inputs], Inputs] = _itself
    reading: Any = None

    def __len__(self) -> int:
        return len(self.y)

    def split(self, rows: int) -> Iterator[tuple[Inputs, Tensor]]:
        start = 0
        for x in regrouped(self.source, rows):
            yield self.convert(x), self.y[start : start + len(x)]
            start += len(x)

    def subset(self, rows: Tensor) -> "InPieces":
        return replace(
            self, source=self.source.subset(rows.cpu()), y=self.y[rows.to(self.y.device)]
        )

    def converted(self, convert: Callable[[Inputs], Inputs], y: Tensor) -> "InPieces":
        before = self.convert
        return replace(self, y=y, probe=convert(self.probe), convert=lambda x: convert(before(x)))


class _Probe:
    """Picks rows of one layout: several, for the checks, and long ones, for a safe batch size."""

    def __init__(self) -> None:
        self._candidates: list[Inputs] = []

    def offer(self, x: Inputs) -> None:
        alike = [rows for rows in self._candidates[-1:] if layout_of(rows) == layout_of(x)]
        if alike and len(alike[0]) >= _PROBED_ROWS:
            return
        latest = joined_rows([*alike, x[:_PROBED_ROWS]])[:_PROBED_ROWS].clone()
        self._candidates = [self.best(), latest] if self._candidates else [latest]

    def best(self) -> Inputs:
        return max(self._candidates, key=lambda x: (len(x), row_size(x)))


def _keep(kept: list[Any], x: Inputs) -> None:
    """Append a batch, and join small ones. Many of those would fragment the heap."""
    while kept and bytes_of(kept[-1]) <= min(bytes_of(x), _SMALL_BYTES):
        if layout_of(kept[-1]) != layout_of(x):
            break
        x = joined_rows([kept.pop(), x])
    kept.append(x)


def gathered(
    batches: Iterable[tuple[Inputs, Tensor]], again: Source | None = None
) -> InMemory | InPieces:
    """Keep what one pass gives. There must be at least one batch.

    Inputs too large for memory will be read from `again`, or without it from a temporary folder.
    """
    held: list[Inputs] = []
    spilled: list[Callable[[], Inputs]] = []
    targets: list[Tensor] = []
    layouts, probe, size, spill, spilled_rows = set(), _Probe(), 0, None, []
    for x, y in batches:
        _keep(targets, y.clone())
        layouts.add(layout_of(x))
        probe.offer(x)
        if (size := size + bytes_of(x)) <= MOST_BYTES:
            _keep(held, x)
        elif again is None:
            spill = spill or _Spill()
            spilled.append(spill.put(x))
            spilled_rows.append(len(x))
        else:
            held.clear()
    y, fits = joined(targets, IGNORED), size <= MOST_BYTES
    if fits and len(layouts) == 1:
        return InMemory(joined_rows(held), y)
    if fits or again is None:
        fetchers = [*Pieces.of(held).fetchers, *spilled]
        again = Pieces(fetchers, torch.tensor([*map(len, held), *spilled_rows]))
    return InPieces(again, y, probe.best(), frozenset(layouts), fits)
