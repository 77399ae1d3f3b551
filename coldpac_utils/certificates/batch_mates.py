"""Refuses a prediction that depends on which examples a loader has put into the same batch.

Batches are often sorted or grouped. A length after padding can then tell the model a label, which
it would not on a new example.
"""

import copy
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DataLoader, default_collate

from coldpac_utils.models.seeding import PrivateGenerator
from coldpac_utils.network.batches.inputs import Inputs, parts_of, with_parts
from coldpac_utils.network.batches.reading import Reading
from coldpac_utils.network.behaviour import agree
from coldpac_utils.network.network import Network

_BATCHES, _ROWS = 4, 4  # We try this many batches, and this many rows of each.


def _some_batches(reading: Reading) -> Iterator[list[Any]]:
    """The items of a few batches, before they are collated. A stream gives only its first."""
    dataset, size = reading.data.dataset, reading.data.batch_size or 256
    if reading.order is None:
        yield list(islice(dataset, size))
        return
    batches = reading.order.split(size)
    for at in sorted({count * len(batches) // _BATCHES for count in range(_BATCHES)}):
        yield [dataset[row] for row in batches[at].tolist()]


def _collated(items: list[Any], reading: Reading, like: Inputs) -> Inputs:
    """One batch, in the form that the model takes."""
    items = list(map(copy.copy, items))  # A collate function may take the labels out of its items.
    loader = DataLoader(items, len(items), collate_fn=reading.data.collate_fn)  # type: ignore[arg-type,var-annotated]
    [x] = Reading(loader, reading.name, reading.labelled)
    pairs = zip(parts_of(x), parts_of(like), strict=True)
    return with_parts(like, ((p if p.ndim == q.ndim else p[:, None]).to(q) for p, q in pairs))


def check_batch_mates_do_not_matter(network: Network, reading: Reading, probe: Inputs) -> None:
    """Compare some outputs with those of the same examples, collated on their own."""
    if not reading.is_loader or reading.data.collate_fn is default_collate:
        return
    if reading.order is None and reading.data.batch_size is None:
        return  # The stream makes its own batches, which we cannot take apart.
    with PrivateGenerator(0):
        chosen = list(_some_batches(reading))
    for items in chosen:
        together, tried = _collated(items, reading, probe), 0
        for row, item in enumerate(items):
            if tried < _ROWS:
                tried += _compare(network, together[torch.tensor([row, row])], item, reading)


def _compare(network: Network, batched: Inputs, item: Any, reading: Reading) -> bool:
    """Raise if the batch has changed this example's output. Return whether we ran the model."""
    try:
        alone = _collated([item, item], reading, batched)
        if all(map(torch.equal, parts_of(alone), parts_of(batched))):
            return False
        expected = network(alone)
    except Exception:  # The user's code may need a whole batch or a longer row, and fail anyhow.
        return False
    if not agree(network(batched), expected):
        raise ValueError(
            "The model's output for an example changes with the others in its batch, because the "
            "loader in data pads or transforms them together. Let the model ignore padding, or "
            "pad every row to one fixed length, and let collate_fn treat each row on its own."
        )
    return True
