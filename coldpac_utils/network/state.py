"""The numbers that a model holds, wherever it keeps them."""

import hashlib
import logging
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_BOOKKEEPING = frozenset(vars(nn.Module()))
# A copy of a model shares these with the original, and they lead to the rest of the process.
_SHARED = (type, FunctionType, MethodType, ModuleType, logging.Logger)


def registered(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and the buffers."""
    return dict(model.named_parameters()) | dict(model.named_buffers())


def attributes(model: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """(path, module, name) of each attribute that is not a parameter, a buffer or a module."""
    for prefix, module in model.named_modules():
        for name in [name for name in vars(module) if name not in _BOOKKEEPING]:
            yield f"{prefix}.{name}".lstrip("."), module, name


def _members(path: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, nn.Module):
        named = [*registered(value).items(), *((p, vars(m)[n]) for p, m, n in attributes(value))]
    elif isinstance(value, Mapping):
        return [(f"{path}[{key!r}]", member) for key, member in value.items()]
    elif isinstance(value, list | tuple | set | frozenset | deque):
        return [(f"{path}[{index}]", member) for index, member in enumerate(value)]
    else:
        named = [] if isinstance(value, _SHARED) else list(getattr(value, "__dict__", {}).items())
    return [(f"{path}.{name}".lstrip("."), member) for name, member in named]


def contents(root: Any, skipped: Collection[Any] = ()) -> Iterator[tuple[str, Any]]:
    """Every tensor, array and number in an object, through its containers, by its shortest path."""
    seen, pending = set(map(id, skipped)), deque([("", root)])
    while pending:
        path, value = pending.popleft()
        if isinstance(value, int | float | np.number):
            yield path, value
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, Tensor | np.ndarray):
                yield path, value
            else:
                pending.extend(_members(path, value))


def held_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Parameters, buffers, and the tensors in attributes, lists and unregistered modules."""
    return {path: value for path, value in contents(model) if isinstance(value, Tensor)}


def memory(tensor: Tensor) -> object:
    """What a tensor shares with its views and detached aliases."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def digest(tensor: Tensor) -> str:
    """A short digest of a tensor's shape and values, on whatever device it is."""
    found = hashlib.sha256(repr(tuple(tensor.shape)).encode())
    if not tensor.is_meta:
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach()
        parts = [tensor]
        if tensor.layout != torch.strided:
            tensor = tensor.to_sparse_coo().coalesce()
            parts = [tensor.indices(), tensor.values()]
        for part in parts:
            flat = part.resolve_conj().cpu().flatten().contiguous()
            found.update(flat.view(torch.uint8).numpy().data if len(flat) else b"")
    return found.hexdigest()[:32]


def differing(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> list[str]:
    """The names of our tensors that they lack, or hold with other values."""
    return [name for name in ours if name not in theirs or not _equal(ours[name], theirs[name])]


def _equal(ours: Tensor, theirs: Tensor) -> bool:
    if ours.shape != theirs.shape:
        return False
    if ours.is_meta or theirs.is_meta:
        return ours.is_meta and theirs.is_meta
    ours, theirs = (t.dequantize() if t.is_quantized else t.detach() for t in (ours, theirs))
    if ours.layout == theirs.layout != torch.strided:  # A dense copy might not fit in memory.
        ours, theirs = (t.to_sparse_coo().coalesce() for t in (ours, theirs))
        return _equal(ours.indices(), theirs.indices()) and _equal(ours.values(), theirs.values())
    ours, theirs = ours.to_dense(), theirs.to_dense().to(ours.device)
    return bool(((ours == theirs) | (ours.isnan() & theirs.isnan())).all())


def listed(names: Collection[str]) -> str:
    """A few of the names, for a message."""
    return ", ".join(list(names)[:3]) + (", …" if len(names) > 3 else "")
