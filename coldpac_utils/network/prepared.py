"""What a network finds out once, and keeps for every later call."""

from dataclasses import dataclass, field
from typing import Any

from coldpac_utils.network.batches.inputs import Bundle, Inputs, parts_of


@dataclass
class Prepared:
    """Threads share it without a lock. At worst two of them find out the same thing.

    Attributes:
        idle: Working copies that no call is using.
        by_form: What is known for one form of input, under a name and the `form_of` those inputs.
        kept: One value under each name, such as the latest draws.
    """

    idle: list[Any] = field(default_factory=list)
    by_form: dict[tuple[str, Any], Any] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Prepared, ()  # A copy or a pickle of the network starts afresh.


def form_of(x: Inputs) -> Any:
    """Whole numbers are taken for tokens, whose length is no part of the form."""
    parts = parts_of(x)
    shapes = (part.shape[1:] if part.is_floating_point() else part.ndim for part in parts)
    return isinstance(x, Bundle) and x.call.names, *shapes, *(part.dtype for part in parts)
