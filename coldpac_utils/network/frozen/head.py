"""Cuts off a head: random weights that see each example only through one vector of features."""

from dataclasses import dataclass
from types import EllipsisType, NoneType
from typing import Any, Self

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.utils._pytree import tree_map

from coldpac_utils.network.batches import first_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.frozen.dependence import Dependence, tensors_in
from coldpac_utils.network.layers import is_unaltered
from coldpac_utils.network.network import Network
from coldpac_utils.network.state import registered

_SETTINGS = (int, float, str, slice, NoneType, EllipsisType, torch.dtype, torch.device)
Step = tuple[Any, Any, Any]  # a function, its arguments and its keywords


@dataclass(frozen=True)
class _Source:
    """A tensor that a step reads: an earlier step by number, a weight by name, or the features."""

    key: int | str | None


class _Tape(Dependence):
    """Writes down the random steps of a pass, as long as they look like a head's."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self._held = {id(tensor): name for name, tensor in registered(network.model).items()}

    def record(self, x: Inputs) -> tuple[list[Step], Tensor] | None:
        """The steps and the features, or None if this pass had no head."""
        self._steps: list[Step] = []
        self._results: dict[int, tuple[int, Tensor]] = {}  # It keeps them, so no id is used again.
        self._read: tuple[Tensor, int] | None = None
        self._features: Tensor | None = None
        self._is_head = True
        last = self._results.get(id(self.follow(x)), (None,))[0]
        if self.escaped or not self._is_head or last is None or self._features is None:
            return None
        if len(self._features) != len(x):
            return None
        return [*self._steps, (None, _Source(last), None)], self._features

    def _source(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            self._is_head &= isinstance(value, _SETTINGS)
            return value
        if id(value) in self._results:
            return _Source(self._results[id(value)][0])
        if id(value) in self._held:
            return _Source(self._held[id(value)])
        if self._read is None and value.ndim == 2 and self.is_fixed(value):
            self._read, self._features = (value, value._version), value.clone()
        read, version = self._read or (None, None)
        self._is_head &= value is read and value._version == version
        return _Source(None)

    def random_step(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        step = (func, *tree_map(self._source, (args, kwargs))) if self._is_head else None
        result = func(*args, **kwargs)
        if step and tensors_in(result) and not (func is functional.dropout and result is args[0]):
            self._is_head &= isinstance(result, Tensor) and func.__name__ != "__get__"
            self._results[id(result)] = len(self._steps), result
            self._steps.append(step)
        return result


def _as_module(network: Network, steps: list[Step]) -> fx.GraphModule:
    """The steps as a model whose parameters keep their names."""
    graph, nodes = fx.Graph(), dict[Any, fx.Node]()
    nodes[None] = graph.placeholder("features")
    # A dense layer stays a module, so that it can have Kronecker factors.
    layers = {
        (_Source(f"{path}.weight"), None if layer.bias is None else _Source(f"{path}.bias")): path
        for path, layer in network.model.named_modules()
        if type(layer) is nn.Linear and is_unaltered(layer)
    }

    def node_of(value: Any) -> Any:
        if isinstance(value, _Source) and value.key not in nodes:
            nodes[value.key] = graph.get_attr(str(value.key))
        return nodes[value.key] if isinstance(value, _Source) else value

    for number, (func, args, kwargs) in enumerate(steps[:-1]):
        if func is functional.linear and not kwargs and args[1:] in layers:
            nodes[number] = graph.call_module(layers[args[1:]], (node_of(args[0]),))
        elif getattr(Tensor, method := func.__name__, None) is func:
            nodes[number] = graph.call_method(method, *tree_map(node_of, (args, kwargs)))
        else:
            nodes[number] = graph.call_function(func, *tree_map(node_of, (args, kwargs)))
    graph.output(node_of(steps[-1][1]))
    head = fx.GraphModule(network.model, graph)
    for name, weight in network.model.named_parameters():
        # An unused weight is random all the same.
        if name in network.names and name not in dict(head.named_parameters()):
            path, _, attribute = name.rpartition(".")
            if path not in dict(head.named_modules()):
                head.add_submodule(path, nn.Module())
            head.get_submodule(path).register_parameter(attribute, weight)
    return head.eval()


class Head:
    """The network after its features. `features` confirms the cut on every batch."""

    def __init__(self, network: Network, steps: list[Step]) -> None:
        self._steps = steps
        self.rest = network.with_model(_as_module(network, steps))
        self.rest.output = None  # The steps end with it.

    @classmethod
    def if_any(cls, network: Network, probe: Inputs) -> Self | None:
        if type(network.model) is nn.Linear:
            return None  # One layer has nothing before it to cut off.
        # With two sizes, a step that is written for one size of batch shows itself.
        first, second = (_Tape(network).record(first_rows(probe, count)) for count in (2, 3))
        if first is None or second is None or first[0] != second[0]:
            return None
        head = cls(network, first[0])
        return head if set(network.names) <= registered(head.rest.model).keys() else None

    def features(self, network: Network, x: Inputs) -> Inputs | None:
        if "tape" not in (kept := network.prepared.kept):
            kept["tape"] = _Tape(network)
        found = kept["tape"].record(x)
        return found[1] if found and found[0] == self._steps else None
