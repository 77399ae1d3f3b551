"""Reads the bound's sample, and refuses one that is augmented or counts a row twice."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset

from coldpac_utils.network.batches import read_examples, row_hashes, visiting_order

RowId = tuple[int, int]  # a Dataset's identity, and a row in it


@dataclass(frozen=True)
class Sample:
    x: Tensor
    y: Tensor
    hashes: np.ndarray
    origins: list[RowId] | None  # where Datasets say which rows these are


def origins(data: Any) -> list[RowId] | None:
    """Each row's place in the underlying Dataset, through loaders, Subsets and concatenation."""
    rows: Any = None
    if isinstance(data, DataLoader):
        rows = visiting_order(data)
    elif isinstance(data, Subset):
        rows = data.indices
    elif isinstance(data, ConcatDataset):
        parts = [origins(part) for part in data.datasets]
        return None if None in parts else [row for part in parts for row in part or ()]
    elif isinstance(data, Dataset) and not isinstance(data, IterableDataset):
        return [(id(data), row) for row in range(len(data))]  # type: ignore[arg-type]
    inner = None if rows is None else origins(data.dataset)
    return None if inner is None else [inner[int(row)] for row in rows]


def read_twice(data: Any, name: str) -> tuple[Tensor, Tensor, bool]:
    """The inputs, the targets, and whether a second pass gave the same ones, in any order."""
    x, y = read_examples(data, name, seed=0)
    if not isinstance(data, Dataset | DataLoader):
        return x, y, True
    passes = (x, y), read_examples(data, name, seed=1)
    first, second = (np.sort(row_hashes(a) + 3 * row_hashes(b)) for a, b in passes)
    return x, y, np.array_equal(first, second)


def read_sample(data: Any) -> Sample:
    cure = "Give each example once, unaugmented: a plain Dataset, or the tensors themselves."
    streamed = isinstance(getattr(data, "dataset", data), IterableDataset)
    if isinstance(data, DataLoader) and not streamed and visiting_order(data) is None:
        raise ValueError(f"The loader in data resamples, or has a sampler that might. {cure}")
    rows = origins(data)
    if rows is not None and len(set(rows)) < len(rows):
        raise ValueError(f"data resamples: it visits some rows of its Dataset twice. {cure}")
    x, y, steady = read_twice(data, "data")
    if not steady:
        raise ValueError(f"data augments or resamples: two passes over it differ. {cure}")
    return Sample(x, y, row_hashes(x), rows)
