"""Standard normal noise that depends on a seed alone, so that every λ can share it."""

import hashlib
from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor

from coldpac_utils.checks import whole

_KEPT_BYTES = 2**23


def stream(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator of its own for each purpose, so a certificate never reuses a sweep's noise."""
    digest = hashlib.sha256(f"{whole('seed', seed, least=0)} {purpose}".encode()).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest[:8], "little") >> 1)


class SharedNoise:
    """Endless batches of one shape. The first few are kept, so that a second λ need not draw them.

    Each row of a batch is drawn by a call of its own, and so does not depend on the number of rows.
    """

    def __init__(self, purpose: str, shape: tuple[int, ...], like: Tensor) -> None:
        self._purpose, self._shape, self._like = purpose, shape, like
        self._kept: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def batches(self, seed: int) -> Iterator[Tensor]:
        """The caller must not change them."""
        generator = stream(seed, self._purpose, self._like.device)
        for index in count():
            if kept := self._kept.get((seed, index)):
                noise, state = kept
                generator.set_state(state)
            else:
                noise = self._like.new_empty(self._shape)
                for row in noise:
                    row.normal_(generator=generator)
                state = generator.get_state()
                if (index + 1) * (noise.nbytes + state.nbytes) <= _KEPT_BYTES:
                    self._kept[seed, index] = noise, state
            yield noise
