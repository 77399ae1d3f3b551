"""Skips the frozen modules below the random ones, by keeping what they return.

The model's own forward method still runs, so this serves adapters and whole trainable blocks.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from coldpac_utils.network.batches import first_rows
from coldpac_utils.network.batches.inputs import Arguments, Bundle, Call, Inputs, parts_of
from coldpac_utils.network.behaviour import agree
from coldpac_utils.network.frozen.dependence import Dependence
from coldpac_utils.network.network import Network

_WORTH_SKIPPING = 0.2  # of a pass's multiplications


@dataclass(frozen=True)
class _Skipped:
    """A module, and the form of its result. `present` says which leaves are not None."""

    path: str
    form: TreeSpec
    present: tuple[bool, ...]


@contextmanager
def _returning(module: nn.Module, result: Any) -> Iterator[None]:
    own = vars(module).get("forward")
    module.forward = lambda *args, **kwargs: result
    try:
        yield
    finally:
        del module.forward
        if own is not None:
            module.forward = own


@dataclass(frozen=True)
class _Resuming:
    """Calls a model on its `inputs` first tensors. The others are the skipped modules' results.

    A tensor in `blank` is read only by skipped modules. We keep its shape alone, with a last axis
    of length zero, and give the model NaN, which would show if it did reach the output.
    """

    call: Call
    inputs: int
    skipped: tuple[_Skipped, ...]
    blank: frozenset[int] = frozenset()

    @property
    def names(self) -> tuple[str, ...]:
        return self.call.names

    def bundled(self, parts: list[Tensor]) -> Bundle:
        kept = (p.new_empty(*p.shape, 0) if at in self.blank else p for at, p in enumerate(parts))
        return Bundle(tuple(kept), self)

    def __call__(self, model: nn.Module, parts: tuple[Tensor, ...]) -> Any:
        whole = [
            part.new_full(part.shape[:-1], math.nan) if at in self.blank else part
            for at, part in enumerate(parts)
        ]
        results = iter(whole[self.inputs :])
        with ExitStack() as stack:
            for skipped in self.skipped:
                leaves = [next(results) if present else None for present in skipped.present]
                result = tree_unflatten(leaves, skipped.form)
                stack.enter_context(_returning(model.get_submodule(skipped.path), result))
            return self.call(model, tuple(whole[: self.inputs]))


def _fixed_calls(
    network: Network, x: Inputs, paths: list[str]
) -> tuple[Tensor, tuple[_Skipped, ...], list[Tensor]]:
    """The predictions, the outermost of these modules that can be skipped, and what they return."""
    dependence, calls = Dependence(network), Counter[str]()
    found: list[tuple[_Skipped, list[Tensor]]] = []
    entered: list[tuple[int, int]] = []

    def enter(path: str, *_: Any) -> None:
        calls[path] += 1
        entered.append((dependence.random_steps, len(found)))

    def leave(path: str, _module: nn.Module, _args: Any, result: Any) -> None:
        steps, earlier = entered.pop()
        leaves, form = tree_flatten(result)
        given = [leaf for leaf in leaves if leaf is not None]
        by_row = all(isinstance(leaf, Tensor) and leaf.shape[:1] == (len(x),) for leaf in given)
        if not (given and by_row and steps == dependence.random_steps):
            return
        with torch._C.DisableTorchFunction():  # Our own steps are no part of the pass.
            if all(map(dependence.is_fixed, given)):
                skipped = _Skipped(path, form, tuple(leaf is not None for leaf in leaves))
                found[earlier:] = [(skipped, [leaf.clone() for leaf in given])]

    with ExitStack() as stack:
        for path in paths:
            module = network.model.get_submodule(path)
            stack.enter_context(module.register_forward_pre_hook(partial(enter, path)))
            stack.enter_context(module.register_forward_hook(partial(leave, path), prepend=True))
        outputs = dependence.follow(x)
    once = [(skipped, leaves) for skipped, leaves in found if calls[skipped.path] == 1]
    results = [leaf for _, leaves in once for leaf in leaves]
    return outputs, tuple(skipped for skipped, _ in once), [*parts_of(x), *results]


def _skipped_share(network: Network, skipped: tuple[_Skipped, ...], x: Inputs) -> float:
    inside = {inner for s in skipped for inner in network.model.get_submodule(s.path).modules()}
    costs = Counter[bool]()
    for module, outputs in network.output_sizes(x):
        for weight in module.parameters(recurse=False):
            if weight.ndim > 1 and weight.numel() and not isinstance(module, nn.Embedding):
                costs[module in inside] += outputs * weight[0].numel()
    return costs[True] / max(1, costs.total())


def _gives(network: Network, x: Bundle, expected: Tensor) -> bool:
    try:
        found = network.raw_output(x)
    except Exception:  # The user's code may miss a skipped module's work in any way.
        return False
    return agree(found, expected)


class Resumption:
    """The whole network, on inputs that let it skip. `features` confirms that on every batch."""

    def __init__(self, network: Network, call: _Resuming) -> None:
        self.rest, self._call = network, call

    @classmethod
    def if_any(cls, network: Network, probe: Inputs) -> Self | None:
        modules = network.model.named_modules()
        paths = [path for path, m in modules if path and not isinstance(m, torch.jit.ScriptModule)]
        # With two sizes, no other axis can pass for the batch.
        by_row = _fixed_calls(network, first_rows(probe, 2), paths)[1]
        x = first_rows(probe, 3)
        expected, skipped, parts = _fixed_calls(network, x, [each.path for each in by_row])
        if _skipped_share(network, skipped, x) < _WORTH_SKIPPING:
            return None
        call = _Resuming(
            x.call if isinstance(x, Bundle) else Arguments(), len(parts_of(x)), skipped
        )
        for at, part in enumerate(parts):
            leaner = replace(call, blank=call.blank | {at})
            if part.is_floating_point() and _gives(network, leaner.bundled(parts), expected):
                call = leaner
        return cls(network, call)

    def features(self, network: Network, x: Inputs) -> Inputs | None:
        expected, skipped, parts = _fixed_calls(network, x, [s.path for s in self._call.skipped])
        if skipped != self._call.skipped:
            return None
        found = self._call.bundled(parts)
        return found if _gives(network, found, expected) else None
