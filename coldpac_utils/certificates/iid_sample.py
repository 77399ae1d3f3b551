"""Reads the bound's sample, and refuses one that is augmented or counts a row twice."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset

from coldpac_utils.network.batches import Batches
from coldpac_utils.network.batches.hashes import row_hashes
from coldpac_utils.network.batches.inputs import Inputs, Layout, layout_of, parts_of, row_size
from coldpac_utils.network.batches.reading import Reading, visiting_order

RowId = tuple[int, int]  # a Dataset's identity, and a row in it
MOST_SHARED = 0.02  # Repeats in more than this share of the sample could hide a real leak.
_FEWEST = 10  # Fewer distinct inputs than this show nothing of how they vary.
_SPLITS = 12  # We halve the columns in many ways, since one-hot columns give each other away.
_RARE, _UNLIKELY = 0.1, 1e-9


@dataclass
class Rows:
    """What we know of a set of examples after reading it, which is a few numbers for each.

    Attributes:
        origins: Where Datasets say which rows these are.
        first: One input and its target, to show their form.
    """

    reading: Reading
    origins: list[RowId] | None
    layouts: set[Layout] = field(default_factory=set)
    first: tuple[Inputs, Tensor] = field(init=False)
    _inputs: list[np.ndarray] = field(default_factory=list)
    _targets: list[np.ndarray] = field(default_factory=list)

    def note(self, x: Inputs, y: Tensor) -> None:
        if not self.layouts:
            self.first = x[:1].clone(), y[:1].clone()
        self.layouts.add(layout_of(x))
        self._inputs.append(row_hashes(x))
        self._targets.append(row_hashes(y))

    @classmethod
    def read(cls, reading: Reading, origins: list[RowId] | None = None) -> "Rows":
        rows = cls(reading, origins)
        for example in reading.shown():
            rows.note(*example)
        return rows

    def __len__(self) -> int:
        return sum(map(len, self._inputs))

    @property
    def hashes(self) -> np.ndarray:
        return np.concatenate(self._inputs)

    def rehashed(self, hashed: Callable[[Inputs, Tensor], np.ndarray]) -> np.ndarray:
        """Other hashes of the examples, which takes another pass."""
        return np.concatenate([hashed(x, y) for x, y in self.reading.shown()])

    def is_steady(self) -> bool:
        """Whether a pass with another seed gives the same examples, in any order."""
        if not self.reading.is_loader:
            return True
        again = Rows.read(replace(self.reading, seed=self.reading.seed + 1))
        if np.array_equal(self._examples(), again._examples()):
            return True
        loader = self.reading.data
        is_stream = isinstance(loader.dataset, IterableDataset)
        if not (is_stream and loader.batch_size and len(self.layouts) > 1):
            return False
        # A stream that shuffles pads its rows otherwise in each pass, unless they come singly.
        singly = DataLoader(loader.dataset, collate_fn=loader.collate_fn)
        first, second = (
            Rows.read(replace(rows.reading, data=singly))._examples() for rows in (self, again)
        )
        return np.array_equal(first, second)

    def copies(self) -> int:
        """How many examples repeat an earlier one, where that cannot be chance.

        In a coarse table, such as one of a few categories, different records are often equal. But
        then near misses are common too: rows that agree in half of their columns, or in all but
        the target. Nor does chance make every count a multiple of one number.
        """
        counts = np.unique(self._examples(), return_counts=True)[1]
        firsts = np.unique(self.hashes, return_index=True)[1]
        copies, times = len(self) - len(counts), int(np.gcd.reduce(counts))
        if float(times) ** (1 - len(counts)) < _UNLIKELY:
            return copies
        if (
            copies <= MOST_SHARED / 4 * len(self)
            or len(firsts) < _FEWEST
            or row_size(self.first[0]) == 1
        ):
            return 0
        halves = self.rehashed(lambda x, _: _hashes_of_halves(x))[firsts]
        told_apart = np.array([len(set(half)) for half in halves.T]).reshape(_SPLITS, 2)
        agree_in_half = len(firsts) - told_apart.max(1).min()
        near_misses = max(agree_in_half, len(counts) - len(firsts))
        return copies if near_misses < _RARE * min(copies, len(firsts)) else 0

    def assumptions(self) -> list[str]:
        text = "the sample and all future examples are independent draws from one distribution"
        if (distinct := len(np.unique(self.hashes))) < (1 - MOST_SHARED) * len(self):
            text += f" (only {distinct:,} of {len(self):,} inputs are distinct, taken as chance)"
        padded = "the model ignores padding, so that no example's output depends on its batch"
        return [text, padded] if len(self.layouts) > 1 else [text]

    def _examples(self) -> np.ndarray:
        """The sorted hashes of the inputs and targets together."""
        return np.sort(self.hashes + 3 * np.concatenate(self._targets))


def _hashes_of_halves(x: Inputs) -> np.ndarray:
    columns = torch.cat([part.reshape(len(x), -1).float() for part in parts_of(x)], 1)
    generator = torch.Generator().manual_seed(0)
    orders = (torch.randperm(columns.shape[1], generator=generator) for _ in range(_SPLITS))
    halves = (half for order in orders for half in order.tensor_split(2))
    return np.stack([row_hashes(columns[:, half]) for half in halves], 1)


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


def read_sample(data: Any) -> tuple[Rows, Batches]:
    cure = "Give each example once, unaugmented: a plain Dataset, or the tensors themselves."
    streamed = isinstance(getattr(data, "dataset", data), IterableDataset)
    if isinstance(data, DataLoader) and not streamed and visiting_order(data) is None:
        raise ValueError(f"The loader in data resamples, or has a sampler that might. {cure}")
    rows = origins(data)
    if rows is not None and len(set(rows)) < len(rows):
        raise ValueError(f"data resamples: it visits some rows of its Dataset twice. {cure}")
    sample = Rows(Reading.of(data, "data"), rows)
    batches = sample.reading.kept(sample.note)
    if not sample.is_steady():
        raise ValueError(f"data augments or resamples: two passes over it differ. {cure}")
    if (copies := sample.copies()) > MOST_SHARED * len(sample):
        raise ValueError(
            f"data resamples: {copies:,} of its {len(sample):,} examples are copies of others. "
            f"{cure} Remove copies before you split your data, and oversample only for training."
        )
    return sample, batches
