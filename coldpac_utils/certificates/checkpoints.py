"""Reads a checkpoint, and says which of a model's tensors have its values."""

import hashlib
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from coldpac_utils.models.pretrained import library
from coldpac_utils.network.state import digest

# Only the first of these that a folder has is read. Its other files may hold trained weights.
_WEIGHT_FILES = (
    *("model.safetensors", "model-*-of-*.safetensors", "open_clip_model.safetensors"),
    *("pytorch_model.bin", "pytorch_model-*-of-*.bin", "adapter_model.safetensors"),
)
_FILE_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
_CORRELATED, _SIGMAS = 0.5, 5.5


@dataclass(frozen=True)
class Checkpoint:
    name: str
    tensors: list[Tensor]

    @classmethod
    def read(cls, source: Any) -> Self:
        """From a file, a folder, a name on the Hugging Face hub, or torchvision's weights."""
        if hasattr(source, "get_state_dict"):
            saved = source.get_state_dict(progress=False)
        elif isinstance(source, str | os.PathLike):
            saved = [_read_file(path) for path in _files(source)]
        else:
            raise TypeError(
                "checkpoint must be a file, a folder, a hub name or a torchvision weights object, "
                f"not a {type(source).__name__}: what is in memory may have been trained since."
            )
        tensors = [t for t in tree_leaves(saved) if isinstance(t, Tensor)]
        return cls(str(source), [t for t in tensors if _is_dense(t)])

    @cached_property
    def fingerprint(self) -> str:
        digests = "".join(sorted(digest(tensor) for tensor in self.tensors))
        return hashlib.sha256(digests.encode()).hexdigest()

    def __str__(self) -> str:
        return f"{self.name} (digest {self.fingerprint[:16]})"

    def lacking(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Those whose values it does not hold, under any name or shape, even in half precision."""
        wanted = {name: _values(t) for name, t in tensors.items() if _is_dense(t)}
        held = set()
        for dtype in (torch.float64, torch.float16, torch.bfloat16):
            sizes = {tensors[name].numel() for name, values in wanted.items() if values not in held}
            alike = (t for t in self.tensors if t.numel() in sizes)
            held |= {_values(t.to(dtype) if t.is_floating_point() else t) for t in alike}
        return {name: t for name, t in tensors.items() if wanted.get(name) not in held}

    def is_origin_of(self, tensor: Tensor) -> bool:
        """Whether a tensor that it lacks began as one of its own. A new layer resembles none."""
        if not (_is_dense(tensor) and tensor.is_floating_point() and tensor.numel() > 5):
            return False
        # By Fisher's transformation, chance does not correlate this many numbers so well.
        least = max(_CORRELATED, math.tanh(_SIGMAS / math.sqrt(tensor.numel() - 3)))
        ours = tensor.detach().cpu().flatten().float()
        alike = (t.flatten().float() for t in self.tensors if t.shape == tensor.shape)
        return any(torch.stack([ours, theirs]).corrcoef()[0, 1] > least for theirs in alike)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_quantized


def _values(tensor: Tensor) -> str:
    flat = tensor.detach().flatten()
    return digest(flat.float() if flat.is_floating_point() else flat)


def _files(source: str | os.PathLike[str]) -> list[Path]:
    path = Path(source)
    if path.is_file():
        return [path]
    on_disk = path.is_dir() or not isinstance(source, str) or source.endswith(_FILE_SUFFIXES)
    name, _, revision = str(source).removeprefix("hf_hub:").partition("@")
    # The cache comes first, since it holds the very files that the model was loaded from.
    for cached, pattern in product((True, False), _WEIGHT_FILES):
        with suppress(OSError, ValueError):
            if not on_disk:
                options = {"allow_patterns": pattern, "local_files_only": cached}
                download = library("huggingface_hub").snapshot_download
                path = Path(download(name, revision=revision or None, **options))
            if found := sorted(path.glob(pattern)):
                return found
    raise ValueError(
        f"Found no file or model.safetensors for the checkpoint {str(source)!r} on disk"
        f"{'' if on_disk else ', in the Hugging Face cache or on the hub'}. Give the file that the "
        "model was first loaded from as checkpoint=."
    )


def _read_file(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged file can fail in any way.
        raise ValueError(
            f"The checkpoint {path} is damaged, or holds more than tensors. Give a safetensors "
            "file, or one from torch.save(model.state_dict(), path)."
        ) from error
