"""Reads arrays, tuples, mappings, Datasets and DataLoaders into checked batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
)

from coldpac_utils.models.seeding import PrivateGenerator
from coldpac_utils.network.batches import Batches, InMemory
from coldpac_utils.network.batches.inputs import Arguments, Bundle, Inputs, bytes_of
from coldpac_utils.network.batches.pieces import gathered
from coldpac_utils.progress import bar

LABELS = "labels"
_FORMS = f'an (x, y) pair, a mapping with "{LABELS}", a Dataset or a DataLoader'
_BATCH_BYTES, _MOST_ROWS, _STREAMED_ROWS = 2**24, 1024, 64  # for a Dataset that has no loader
_WORTH_WORKERS = 2048  # Starting a loader's workers takes longer than reading fewer rows.

Example = tuple[Inputs, Tensor]


def as_tensor(values: Any, name: str, first_row: int = 0) -> Tensor:
    """Convert without a copy where possible, and refuse what is empty or not finite."""
    if not isinstance(values, Tensor):
        if isinstance(values, Dataset | DataLoader):
            raise TypeError(f"{name} must be a tensor or an array, not a {type(values).__name__}.")
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            try:
                array = array.astype(np.float64)
            except (TypeError, ValueError):
                raise TypeError(f"{name} must be numbers; encode text as numbers first.") from None
        values = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    values = values.detach()
    if values.ndim == 0 or values.numel() == 0:
        raise ValueError(f"{name} are empty: give at least one example, a row each.")
    # The extremes show NaN and infinity without a mask as large as the data.
    if values.is_floating_point() and not all(map(torch.isfinite, torch.aminmax(values))):
        row = int(values.isfinite().reshape(len(values), -1).all(1).logical_not().nonzero()[0])
        raise ValueError(
            f"{name} hold NaN or infinite values, first in row {first_row + row}. Fill or drop "
            "such rows."
        )
    return values


def are_arrays(values: Any) -> bool:
    """Whether this is a tuple or list of arrays, which may be several inputs or else rows."""
    listed = isinstance(values, tuple | list) and len(values) > 0
    return listed and all(getattr(value, "ndim", 0) for value in values)


def as_inputs(values: Any, name: str, several: bool, first_row: int = 0) -> Inputs:
    """With `several`, a tuple or list of arrays is the model's positional arguments."""
    names: tuple[str, ...] = ()
    if isinstance(values, Mapping):
        names = tuple(sorted(key for key in values if key != LABELS and values[key] is not None))
        given = {repr(key): values[key] for key in names}
    elif several and are_arrays(values):
        given = {f"number {at}": value for at, value in enumerate(values, 1)}
    else:
        return as_tensor(values, f"The inputs in {name}", first_row)
    parts = {
        key: as_tensor(v, f"The inputs {key} in {name}", first_row) for key, v in given.items()
    }
    if len(set(map(len, parts.values()))) != 1:
        lengths = (
            ", ".join(f"{key} has {len(part)}" for key, part in parts.items()) or "it has none"
        )
        raise ValueError(f"Every input in {name} needs a row for each example, but {lengths}.")
    return Bundle(tuple(parts.values()), Arguments(names))


def _example(given: Any, name: str, labelled: bool, first_row: int | None = None) -> Example:
    """A loader's batch, which has a `first_row`, or else all the data."""
    y: Any
    from_loader, start = first_row is not None, first_row or 0
    if isinstance(given, Mapping) and (LABELS in given or not labelled):
        x, y = given, given.get(LABELS)
    elif isinstance(given, tuple | list) and len(given) == 2:
        x, y = given
    elif not labelled and hasattr(given, "shape"):
        x, y = given, None
    elif not labelled and isinstance(given, tuple | list) and len(given) == 1:
        x, y = given[0], None
    elif from_loader:
        raise TypeError(
            f'{name} must yield (x, y) pairs, or mappings with "{LABELS}"; wrap it so that it '
            "does. Several inputs go in one tuple or mapping, as in ((ids, mask), y)."
        )
    else:
        raise TypeError(f"{name} must be {_FORMS}, not {type(given).__name__}.")
    if y is None and not labelled:
        inputs = as_inputs(x, name, True, start)
        return inputs, torch.empty(len(inputs), 0)
    # Outside a loader, as many arrays as targets are the rows of one input.
    several = from_loader or not (are_arrays(x) and np.ndim(y) and len(x) == len(y))
    inputs = as_inputs(x, name, several, start)
    targets = as_tensor(y, f"The targets in {name}", start)
    if len(inputs) != len(targets):
        raise ValueError(
            f"{name} has {len(inputs)} inputs but {len(targets)} targets: their lengths must match."
        )
    return inputs, targets


def visiting_order(loader: DataLoader) -> list[int] | None:
    """The rows that a loader only shuffles, sorted; None if its sampler does anything else."""
    sampler = getattr(loader.batch_sampler, "sampler", None)
    if isinstance(loader.dataset, IterableDataset):
        return None
    size = len(loader.dataset)  # type: ignore[arg-type]
    if type(sampler) is SubsetRandomSampler:
        return sorted(int(index) for index in sampler.indices)
    shuffles = type(sampler) is RandomSampler and not sampler.replacement
    if (shuffles or type(sampler) is SequentialSampler) and len(sampler) == size:  # type: ignore[arg-type]
        return list(range(size))
    return None


def _seeded(loader: Iterable[Any], seed: int) -> Iterator[Any]:
    """Whatever the loader draws from torch comes from `seed`, and nothing else does."""
    generator, end = PrivateGenerator(seed), object()
    with generator:
        batches = iter(loader)
    while True:
        with generator:
            batch = next(batches, end)
        if batch is end:
            return
        yield batch


@dataclass(frozen=True)
class Reading:
    """A way to pass over the user's data. `name` is the argument that errors will blame.

    With an `order`, a loader gives those rows, unshuffled and with its last short batch. Every
    pass is then the same, so the inputs need not be kept.
    """

    data: Any
    name: str
    labelled: bool
    seed: int = 0
    order: Tensor | None = None

    @classmethod
    def of(cls, data: Any, name: str, *, labelled: bool = True, seed: int = 0) -> "Reading":
        if isinstance(data, IterableDataset):
            data = DataLoader(data, batch_size=_STREAMED_ROWS)
        elif isinstance(data, Dataset):
            first = next(cls(DataLoader(data), name, labelled).examples())[0]
            data = DataLoader(data, min(max(_BATCH_BYTES // bytes_of(first), 1), _MOST_ROWS))
        elif isinstance(data, DataLoader) and isinstance(data.dataset, IterableDataset):
            # Without workers, since each would repeat a stream that does not share itself out.
            data = DataLoader(data.dataset, batch_size=data.batch_size, collate_fn=data.collate_fn)
        order = visiting_order(data) if isinstance(data, DataLoader) else None
        return cls(data, name, labelled, seed, None if order is None else torch.tensor(order))

    @property
    def is_loader(self) -> bool:
        return isinstance(self.data, DataLoader)

    def _loader(self) -> DataLoader:
        if self.order is None:
            return self.data
        most = len(self.order) >= min(_WORTH_WORKERS, len(self.data.sampler))
        return DataLoader(
            self.data.dataset,
            batch_size=self.data.batch_size or 256,
            sampler=self.order.tolist(),
            collate_fn=self.data.collate_fn,
            num_workers=self.data.num_workers if most else 0,
            worker_init_fn=self.data.worker_init_fn,
        )

    def examples(self) -> Iterator[Example]:
        if not self.is_loader:
            yield _example(self.data, self.name, self.labelled)
            return
        rows, forms = 0, set()
        for batch in _seeded(self._loader(), self.seed):
            x, y = _example(batch, self.name, self.labelled, rows)
            shape = y.shape[1:] if y.is_floating_point() else (y.ndim, y.shape[2:])
            forms.add((isinstance(x, Bundle) and (x.call, len(x.parts)), shape))
            if len(forms) > 1:
                raise ValueError(
                    f"The batches of {self.name} differ in which inputs they hold, or in the "
                    "shape of their targets. Only the lengths of sequences may differ."
                )
            rows += len(x)
            yield x, y
        if not rows:
            raise ValueError(f"{self.name} is empty: give at least one example.")

    def shown(self) -> Iterator[Example]:
        """The examples, counted in a bar."""
        with bar(
            f"reading {self.name}", "row", None if self.order is None else len(self.order)
        ) as b:
            for x, y in self.examples():
                yield x, y
                b.update(len(x))

    def __iter__(self) -> Iterator[Inputs]:
        return (x for x, _ in self.examples())

    def subset(self, rows: Tensor) -> "Reading":
        assert self.order is not None
        return replace(self, order=self.order[rows])

    def kept(self, visit: Callable[[Inputs, Tensor], None] = lambda x, y: None) -> Batches:
        """The examples, ready for many passes. `visit` sees each batch of this first one."""

        def visited() -> Iterator[Example]:
            for example in self.shown():
                visit(*example)
                yield example

        if not self.is_loader:
            [example] = visited()
            return InMemory(*example)
        return replace(gathered(visited(), None if self.order is None else self), reading=self)
