"""Reads arrays, tensors, Datasets and DataLoaders into checked tensors, and serves batches."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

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

_FORMS = "an (x, y) pair of tensors or arrays, a Dataset or a DataLoader"


class Batches(Protocol):
    """Examples that can be visited again and again, in batches of any size."""

    def __len__(self) -> int:
        """The number of examples."""

    def split(self, rows: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs and targets, `rows` at a time, in the same order every time."""


@dataclass(frozen=True)
class InMemory:
    """Batches that are slices of two tensors. Without `y`, the targets have no columns."""

    x: Tensor
    y: Tensor | None = None

    def __len__(self) -> int:
        return len(self.x)

    def split(self, rows: int) -> Iterator[tuple[Tensor, Tensor]]:
        y = self.x.new_empty(len(self.x), 0) if self.y is None else self.y
        return zip(self.x.split(rows), y.split(rows), strict=True)


def first_rows(x: Tensor | Batches, count: int) -> Tensor:
    """Exactly `count` inputs to probe a model with, repeating some if the data are fewer."""
    if not isinstance(x, Tensor):
        x = next(x.split(count))[0]
    return x[torch.arange(count, device=x.device) % len(x)]


def spread_rows(x: Tensor, count: int) -> Tensor:
    """Like `first_rows`, but from all over the data, which may be sorted."""
    return x[torch.arange(count, device=x.device) * len(x) // count]


def as_tensor(values: Any, name: str) -> Tensor:
    """Convert without a copy where possible, and refuse what is empty or not finite."""
    if isinstance(values, Dataset | DataLoader):
        raise TypeError(f"{name} must be a tensor or an array, not a {type(values).__name__}.")
    if not isinstance(values, Tensor):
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
            f"{name} hold NaN or infinite values, first in row {row}. Fill or drop such rows."
        )
    return values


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


def _batches(data: Dataset | DataLoader) -> Iterable[Any]:
    if isinstance(data, Dataset):
        return DataLoader(data, batch_size=1024)
    if isinstance(data.dataset, IterableDataset):
        # Without workers, since each would repeat a stream that does not share itself out.
        return DataLoader(data.dataset, batch_size=data.batch_size, collate_fn=data.collate_fn)
    order = visiting_order(data)
    if order is None:
        return data
    # Unshuffled and with its last short batch, a loader gives the same rows every time.
    return DataLoader(
        data.dataset,
        batch_size=data.batch_size or 256,
        sampler=order,
        collate_fn=data.collate_fn,
        num_workers=data.num_workers,
        worker_init_fn=data.worker_init_fn,
    )


def read_examples(data: Any, name: str = "data", *, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Return the inputs and targets. `name` is the argument that errors will blame.

    Whatever a loader or an augmentation draws from torch comes from `seed`.
    """
    if isinstance(data, Dataset | DataLoader):
        with PrivateGenerator(seed):
            batches = list(_batches(data))
        if not batches:
            raise ValueError(f"{name} is empty: give at least one example.")
        if not all(isinstance(batch, tuple | list) and len(batch) == 2 for batch in batches):
            raise TypeError(f"{name} must yield (x, y) pairs; wrap it so that it does.")
        if len({np.shape(batch[0])[1:] for batch in batches}) > 1:
            raise ValueError(f"The batches of {name} differ in shape. Pad all inputs to one size.")
        data = [torch.cat([torch.as_tensor(batch[part]) for batch in batches]) for part in (0, 1)]
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise TypeError(f"{name} must be {_FORMS}, not {type(data).__name__}.")
    x, y = as_tensor(data[0], f"The inputs in {name}"), as_tensor(data[1], f"The targets in {name}")
    if len(x) != len(y):
        raise ValueError(
            f"{name} has {len(x)} inputs but {len(y)} targets: their lengths must match."
        )
    return x, y


def row_hashes(x: Tensor) -> np.ndarray:
    """A 64-bit hash of each row's float32 values, whatever its type and shape."""
    rows = (
        (x.reshape(len(x), -1).float() + 0.0).cpu().contiguous().numpy()
    )  # Adding 0 turns −0 to 0.
    digests = b"".join(hashlib.sha256(row).digest()[:8] for row in rows)
    return np.frombuffer(digests, dtype="<i8").copy()
