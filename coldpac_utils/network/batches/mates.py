"""Examples as they come in their batches, beside the same examples on their own.

Batches are often sorted or grouped. A length after padding can then tell the model a label, which
it would not on a new example.
"""

import copy
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from coldpac_utils.models.seeding import PrivateGenerator
from coldpac_utils.network.batches import Batches, first_rows
from coldpac_utils.network.batches.inputs import Inputs, mask_of, parts_of, with_parts
from coldpac_utils.network.batches.reading import Reading

_BATCHES, _ROWS = 4, 4  # We try this many batches, and this many rows of each.
Pairs = Iterator[tuple[Inputs, Inputs]]


def batched_and_alone(batches: Batches) -> Pairs:
    """A few examples that their batches have changed. Each comes twice over, as no lone row."""
    yield from islice(_without_masked_ends(batches.probe), _ROWS)
    reading = batches.reading
    # Without a batch sampler the data make their own batches, which we cannot take apart.
    if not reading or reading.data.batch_sampler is None:
        return
    if reading.data.collate_fn is not default_collate:
        with PrivateGenerator(0):
            chosen = _some_batches(reading)
        for items in chosen:
            yield from islice(_collated_alone(items, reading), _ROWS)


def _without_masked_ends(x: Inputs) -> Pairs:
    """Rows that came already padded, the shortest first."""
    if (mask := mask_of(x)) is None:
        return
    inside = (mask.cumsum(1) > 0) & (mask.flip(1).cumsum(1) > 0).flip(1)
    lengths = inside.sum(1)
    rows = lengths.argsort(stable=True)
    rows = rows[(lengths[rows] > 0) & (lengths[rows] < mask.shape[1])][: _BATCHES * _ROWS]
    if not len(rows):
        return
    x, inside = x[rows], inside[rows]
    # Another input may be as long by chance, but only a padded one has one value in the padding.
    padded = [
        p.shape[:2] == inside.shape and (p[~inside] == p[~inside][0]).all() for p in parts_of(x)
    ]
    for row, kept in zip(x.split(1), inside, strict=True):
        twice = first_rows(row, 2)
        parts = zip(parts_of(twice), padded, strict=True)
        yield twice, with_parts(twice, (part[:, kept] if cut else part for part, cut in parts))


def _some_batches(reading: Reading) -> list[list[Any]]:
    """The items of a few batches, before they are collated. A stream gives only its first."""
    loader = reading.data
    if isinstance(loader.dataset, IterableDataset):
        return [list(islice(loader.dataset, loader.batch_size))]
    if reading.order is None:
        chosen = list(islice(loader.batch_sampler, _BATCHES))
    else:
        batches = reading.order.split(loader.batch_size or 256)
        places = sorted({count * len(batches) // _BATCHES for count in range(_BATCHES)})
        chosen = [batches[at].tolist() for at in places]
    return [[loader.dataset[row] for row in rows] for rows in chosen]


def _collated_alone(items: list[Any], reading: Reading) -> Pairs:
    def collated(items: list[Any], seed: int = 0) -> Inputs:
        items = list(map(copy.copy, items))  # A collate function may take the labels out of them.
        loader = DataLoader(items, len(items), collate_fn=reading.data.collate_fn)  # type: ignore[arg-type,var-annotated]
        [x] = Reading(loader, reading.name, reading.labelled, seed)
        return x

    with suppress(Exception):  # The user's function may need a whole batch, and fail anyhow.
        together = collated(items)
        if not _same(together, collated(items, seed=1)):
            return  # It augments at random, which would pass for the effect of the batch.
        for row, item in enumerate(items):
            batched, alone = together[torch.tensor([row, row])], collated([item, item])
            if not _same(batched, alone):
                yield batched, alone


def _same(x: Inputs, other: Inputs) -> bool:
    return all(map(torch.equal, parts_of(x), parts_of(other)))
