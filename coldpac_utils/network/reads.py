"""Records every tensor that a forward pass reads, wherever the model keeps it.

Each operation passes through torch's dispatcher, TorchScript's too. Whatever an operation takes
that no earlier one produced was there before the pass: it is a weight, the input, or other state.
"""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from coldpac_utils.network.batches.inputs import Inputs, parts_of
from coldpac_utils.network.network import Network
from coldpac_utils.network.state import held_tensors, memory

_ONE_AT_A_TIME = threading.Lock()  # A dispatch mode saves and restores flags of the whole process.
_FEW = 8  # A matrix this small may be written out with fewer distinct literals than entries.


def _is_written_in_the_code(constant: Tensor) -> bool:
    """Whether a tensor that Python has just made is a literal, and so part of the architecture."""
    values = constant.flatten().tolist()
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch.", __name__)):
        frame = frame.f_back
    literals = [c for c in tree_leaves(frame.f_code.co_consts) if isinstance(c, int | float)]
    known = set(torch.tensor(literals, dtype=torch.float64).to(constant.dtype).tolist())
    return len(set(values)) <= 1 or (
        set(values) <= known and len(values) <= max(_FEW, len(literals))
    )


class Reads(TorchDispatchMode):
    """What the recorded passes have read.

    Attributes:
        state: Each tensor read that is no random weight, by its path or else a description.
        readers: The modules in whose own code each weight or piece of `state` was read.
        ran: The modules that were called.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._model = network.model
        self.state: dict[str, Tensor | None] = {}
        self.readers: dict[str, set[nn.Module]] = defaultdict(set)
        self.ran: set[nn.Module] = set()
        self.running: list[nn.Module] = [network.model]
        self._random = set(network.names)
        self._names = WeakIdKeyDictionary()  # None stands for the input and what passes produce.
        self._held = WeakIdKeyDictionary()  # Tensors may share memory, as an LSTM's do on a GPU.
        for path, tensor in reversed(held_tensors(network.model).items()):
            self._names[memory(tensor)] = self._held[tensor] = path

    def _name(self, operation: Any, given: Any) -> str | None:
        if isinstance(given, torch.ScriptObject):
            return "packed weights"
        if not isinstance(given, Tensor) or not given.numel():
            return None
        if operation is torch.ops.aten.lift_fresh.default:
            literal = _is_written_in_the_code(given)
            return None if literal else "numbers that forward takes from NumPy or a list"
        if given not in self._held and memory(given) not in self._names:
            place = f"in a closure, a global or TorchScript (number {len(self.state) + 1})"
            self._held[given] = f"a tensor of shape {tuple(given.shape)} {place}"
        return self._held.get(given) or self._names[memory(given)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = tree_leaves((args, kwargs))
        for given in inputs:
            if name := self._name(func, given):
                self.readers[name].add(self.running[-1])
                if name not in self._random:
                    self.state.setdefault(name, given if isinstance(given, Tensor) else None)
        result = func(*args, **(kwargs or {}))
        for made in tree_leaves(result):
            if isinstance(made, Tensor) and memory(made) not in self._names:
                self._names[memory(made)] = None
        return result

    @contextmanager
    def recording(self, x: Inputs) -> Iterator[None]:
        """Record a pass of the network over `x`."""
        for part in parts_of(x):
            self._names[memory(part)] = None

        def enter(module: nn.Module, _args: Any) -> None:
            self.ran.add(module)
            self.running.append(module)

        def leave(*_: Any) -> None:
            self.running.pop()

        with ExitStack() as stack:
            for module in self._model.modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    stack.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                    stack.enter_context(module.register_forward_hook(leave, always_call=True))
            with _ONE_AT_A_TIME, self, _Departures(self.state):
                yield


class _Departures(TorchFunctionMode):
    """Notes when real numbers leave torch, since we cannot see what they meet outside it."""

    def __init__(self, state: dict[str, Tensor | None]) -> None:
        super().__init__()
        self._state = state

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__) and args[0].is_floating_point():
            self._state.setdefault("whatever forward looks up outside torch", None)
        return func(*args, **(kwargs or {}))
