"""Runs draws of the weights over all the examples, without reading a stream again for each."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from torch import Tensor

from coldpac_utils.network.batches import Batches
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.kernels import collected, joined

_MOST_DRAWS, _MOST_FLOATS = 8, 2**24  # that one pass over a stream serves

# It prepares for one draw, and returns the function from a batch to its outputs at that draw.
Prepare = Callable[[Tensor], Callable[[Inputs], Tensor]]


def outputs_of(
    draws: Iterable[Tensor], prepare: Prepare, batches: Batches, rows: int
) -> Iterator[Tensor]:
    """The (examples, width) outputs of each draw."""
    draws, count = iter(draws), 1
    while group := list(islice(draws, count)):
        if batches.in_memory:
            forward = prepare(group[0])
            yield joined([forward(x) for x, _ in batches.split(rows)])
            continue
        each = ([prepare(draw)(x) for draw in group] for x, _ in batches.split(rows))
        yield from collected(each, len(batches))
        # The groups grow slowly, since the caller may want only a few draws.
        count = max(1, min(count + 1, _MOST_DRAWS, _MOST_FLOATS // len(group[0])))
