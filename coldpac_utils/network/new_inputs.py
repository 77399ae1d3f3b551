"""Reads the inputs that a prediction is asked for, which come without targets."""

from contextlib import suppress
from typing import Any

from torch.utils.data import DataLoader, Dataset

from coldpac_utils.network.batches import Batches, InMemory
from coldpac_utils.network.batches.reading import Reading, are_arrays, as_inputs
from coldpac_utils.network.behaviour import checked_inputs
from coldpac_utils.network.network import Network

_MOST_ARGUMENTS = 8


def new_inputs(network: Network, x: Any) -> Batches:
    """A few arrays in a tuple or list are the model's arguments if it takes them, and else rows."""
    if isinstance(x, Dataset | DataLoader):
        return checked_inputs(network, Reading.of(x, "x", labelled=False).kept(), "x")

    def checked(several: bool) -> Batches:
        return checked_inputs(network, InMemory(as_inputs(x, "x", several)), "x")

    if not (are_arrays(x) and len(x) <= _MOST_ARGUMENTS):
        return checked(several=False)
    try:
        return checked(several=len(x) > 1)
    except ValueError:
        with suppress(ValueError):
            return checked(several=len(x) == 1)
        raise
