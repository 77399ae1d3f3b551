"""A reader's own image classifier, from a function in their Python file."""

import copy
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

import coldpac_utils as cp
from coldpac_utils.guest import silenced
from coldpac_utils.models.group_normalised import group_normalised
from coldpac_utils.models.seeding import seeded
from coldpac_utils.network.state import digest, held_tensors

_MODULE = "coldpac_own_network"
_BUILDERS: dict[str, Callable[[int], nn.Module]] = {}
_IMPORTED: set[str] = set()  # These came from the folder of the last file that was read.


@dataclass(frozen=True)
class OwnNetwork:
    """What a study must know of the network.

    Attributes:
        name: It holds a digest of its file, the modules that it imports from beside it, its
            layers, its first weights, and what it gives for a few images.
        is_fresh: Whether each of its tensors starts as a constant or as the seed decides. Any
            other may have been loaded or computed, and so may depend on the images.
    """

    name: str
    is_fresh: bool
    has_batch_norm: bool


def any_size_network(name: str, channels: int, classes: int, *, seed: int) -> nn.Module:
    """Build, on the CPU, a network that `read_own_network` named, or else one with GroupNorm."""
    if name in _BUILDERS:
        return _BUILDERS[name](seed)
    return group_normalised(name, channels, classes, seed=seed)


def read_own_network(given: str, images: Tensor, classes: int) -> OwnNetwork:
    """Run the file in ``"FILE:FUNCTION"``, and try its network on a few standardised images."""
    file, _, name = given.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError(
            f"network cannot be {given!r}; give a file and a function, as mine.py:build"
        )
    if not (path := Path(file).expanduser().absolute()).is_file():
        raise ValueError(f"network names no file: {path}")
    source = path.read_bytes()
    with _importing_from(path.parent):
        build = _builder(_function(path, source, name, classes), path, images)
        model, again, other = build(0), build(0), build(1)
        outputs = _tried(copy.deepcopy(model), path, images, classes)
        with _explained("coldpac's checks", path, ""), silenced(UserWarning):
            cp.fit(model, (images, torch.arange(len(images)) % classes), structure="isotropic")
    first, repeated, reseeded = map(_state, (model, again, other))
    if first != repeated:
        raise ValueError(f"{given} gives other weights each time. Draw them with torch alone.")
    # Rounding keeps the key from depending on the number of threads.
    measured = [re.sub(r"0x\w+", "", repr(model)), first, [digest(t.half()) for t in outputs]]
    parts = [source, repr(measured).encode()]
    parts += [file.read_bytes() for _, file in sorted(_modules_in(path.parent).items())]
    name = "own_" + sha256(b"".join(sha256(part).digest() for part in parts)).hexdigest()
    _BUILDERS[name] = build
    fixed = (t for at, t in held_tensors(model).items() if first[at] == reseeded.get(at))
    return OwnNetwork(
        name,
        all(len(t[t != 0].unique()) <= 1 for t in fixed if t.is_floating_point()),
        any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in model.modules()),
    )


def _state(model: nn.Module) -> dict[str, str]:
    return {path: digest(tensor) for path, tensor in held_tensors(model).items()}


def _modules_in(folder: Path) -> dict[str, Path]:
    """The loaded modules that a script in this folder would import from beside it."""
    found = {}
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        beside = (f"{folder / top}.py", str(folder / top / "_")[:-1])
        if isinstance(file, str) and file.startswith(beside) and top != "coldpac_utils":
            found[name] = Path(file)
    return found


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Earlier imports are forgotten first, so that the code which runs is the code on disk."""
    for name in _IMPORTED | set(_modules_in(folder)):
        sys.modules.pop(name, None)
    _IMPORTED.clear()
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        _IMPORTED.update(_modules_in(folder))


@contextmanager
def _explained(doing: str, path: Path, cure: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}," for frame in frames if frame.filename == str(path)]
        raise ValueError(
            f"{path.name}{''.join(lines[-1:])} failed {doing} "
            f"({type(error).__name__}: {error}). {cure}".rstrip()
        ) from error


def _function(path: Path, source: bytes, name: str, classes: int) -> Callable[[], object]:
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(path)
    cure = 'Mend it, and put any script under `if __name__ == "__main__":`.'
    with seeded(0), _explained("as it was imported", path, cure):
        exec(compile(source, path, "exec"), vars(module))
    function = vars(module).get(name)
    if not callable(function) or isinstance(function, nn.Module):
        raise ValueError(f"{path.name} has no function {name}. Write one that returns the network.")
    arguments = inspect.signature(function).parameters.values()
    required = [a for a in arguments if a.default is a.empty and a.kind <= a.POSITIONAL_OR_KEYWORD]
    if len(required) > 1:
        raise ValueError(
            f"{name} needs {len(required)} arguments. It may need one: the number of classes."
        )
    return lambda: function(*[classes] * len(required))


def _builder(
    function: Callable[[], object], path: Path, images: Tensor
) -> Callable[[int], nn.Module]:
    takes = f"It must take float32 batches of shape N × {' × '.join(map(str, images.shape[1:]))}."

    def build(seed: int) -> nn.Module:
        with seeded(seed):
            with _explained("to build the network", path, "Mend that function."):
                model = function()
            if not isinstance(model, nn.Module):
                raise ValueError(f"{path.name} gave {type(model).__name__}. Return an nn.Module.")
            with _explained("on your images", path, takes), torch.no_grad():
                # The function may return one module every time, and lazy layers need an input.
                model = copy.deepcopy(model).cpu().eval()
                model(images)
        return model

    return build


def _tried(model: nn.Module, path: Path, images: Tensor, classes: int) -> list[Tensor]:
    """Check the network's outputs in both modes, and return them."""
    logits = []
    for training in (False, True):
        with seeded(0), _explained("in training mode", path, "Mend its forward."):
            outputs = model.train(training)(images)
        found = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if found != (len(images), classes) or not outputs.isfinite().all():
            raise ValueError(
                f"The network of {path.name} gave {found} for {len(images)} images. It must give "
                f"a tensor of finite logits, with one for each of your {classes} classes."
            )
        logits.append(outputs)
    with _explained("to give gradients", path, "Leave some weights trainable."):
        outputs.sum().backward()
    return logits
