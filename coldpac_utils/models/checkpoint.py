"""The state of a training run after its last finished epoch."""

import hashlib
from pathlib import Path

import safetensors.torch
from torch import Tensor

from coldpac_utils.files import atomic_write

# The header names the format's version. A SHA-256 and the safetensors follow it.
_HEADER = b"coldpac checkpoint 1\n"


def write_checkpoint(path: Path, tensors: dict[str, Tensor]) -> None:
    body = safetensors.torch.save(
        {name: t.detach().cpu().contiguous() for name, t in tensors.items()}
    )
    atomic_write(path, _HEADER + hashlib.sha256(body).digest() + body)


def read_checkpoint(path: Path) -> dict[str, Tensor] | None:
    """None if the file is missing or damaged, in which case training starts over."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    body = content[len(_HEADER) + 32 :]
    if not content.startswith(_HEADER + hashlib.sha256(body).digest()):
        return None
    return safetensors.torch.load(body)
