"""Random streams that depend on a seed alone, so that every λ can share its noise."""

import hashlib
from collections.abc import Iterator

import torch
from torch import Tensor

from coldpac_utils.checks import whole


def stream(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator of its own for each purpose, so a certificate never reuses a sweep's noise."""
    digest = hashlib.sha256(f"{whole('seed', seed, least=0)} {purpose}".encode()).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest[:8], "little") >> 1)


def normal_batches(
    seed: int, purpose: str, shape: tuple[int, ...], like: Tensor
) -> Iterator[Tensor]:
    """Endless standard normal noise of one shape.

    Each row is drawn by a call of its own, and so does not depend on how many rows a batch has.
    """
    generator = stream(seed, purpose, like.device)
    while True:
        noise = like.new_empty(shape)
        for row in noise:
            row.normal_(generator=generator)
        yield noise
