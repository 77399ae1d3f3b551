"""Finds the layers whose per-example gradient is exactly (output gradient) × (input)ᵀ.

Every fast path rests on that identity. It needs a plain dense or convolutional layer that sees
each example once, along its first axis, and whose parameters are used nowhere else.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from coldpac_utils.network.batches import first_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.kernels import span
from coldpac_utils.network.network import Network
from coldpac_utils.network.unfused import Unfused

Layer = nn.Linear | nn.Conv2d
Layers = dict[str, Layer]  # by the prefix of their parameters' names, such as "fc."
Result = TypeVar("Result")
_DESCRIPTIONS = (int, torch.Size, torch.dtype, torch.device)  # Reading these uses no values.


class IrregularLayer(Exception):
    """A layer did not see one row per example, once, or its parameters had another use."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix


class _UseCounter(TorchFunctionMode):
    """Counts the operations that compute with each tensor, inside modules or not."""

    def __init__(self) -> None:
        super().__init__()
        self.uses: Counter[int] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, _DESCRIPTIONS):
            for given in (*args, *(kwargs or {}).values()):
                each = given if isinstance(given, list | tuple) else (given,)
                for one in each:
                    if isinstance(one, nn.Parameter):
                        self.uses[id(one)] += 1
        return result


def is_unaltered(module: nn.Module) -> bool:
    """Whether a module does only what its class does."""
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _is_plain(module: nn.Module) -> bool:
    if not is_unaltered(module):
        return False
    if type(module) is nn.Conv2d:
        left, right, top, bottom = module._reversed_padding_repeated_twice
        centred = (left, top) == (right, bottom)
        return module.groups == 1 and module.padding_mode == "zeros" and centred
    return type(module) is nn.Linear


def run_watching(
    network: Network,
    layers: Layers,
    x: Inputs,
    visit: Callable[[str, Tensor, Tensor], Tensor | None] = lambda prefix, inputs, outputs: None,
) -> Tensor:
    """Run a batch, calling `visit` on each layer; what it returns replaces the layer's output."""
    seen: set[str] = set()

    def hook_for(prefix: str) -> Callable[..., Tensor | None]:
        def hook(layer: Layer, args: tuple[Tensor, ...], outputs: Tensor) -> Tensor | None:
            if prefix in seen or not args or args[0].ndim < layer.weight.ndim:
                raise IrregularLayer(prefix)
            if len(args[0]) != len(x):
                raise IrregularLayer(prefix)
            seen.add(prefix)
            return visit(prefix, args[0], outputs)

        return hook

    handles = [layer.register_forward_hook(hook_for(prefix)) for prefix, layer in layers.items()]
    try:
        with _UseCounter() as counter:
            outputs = network(x)
    finally:
        for handle in handles:
            handle.remove()
    # Every batch is counted, since a branch may use a weight again for some inputs only.
    for prefix, layer in layers.items():
        if prefix not in seen or any(counter.uses[id(p)] != 1 for p in layer.parameters()):
            raise IrregularLayer(prefix)
    return outputs


def _check_rows_are_examples(network: Network, layers: Layers, x: Inputs) -> None:
    """The first example's output may depend on no row of a layer but the first.

    Nor may the model itself differentiate through a layer, which uses its weight a second time.
    """
    edges: dict[str, GradientEdge] = {}
    differentiated: set[str] = set()

    def visit(prefix: str, _inputs: Tensor, outputs: Tensor) -> None:
        if not outputs.requires_grad or unpack_dual(outputs).tangent is not None:
            raise IrregularLayer(prefix)
        outputs.register_hook(lambda _: differentiated.add(prefix))
        edges[prefix] = get_gradient_edge(outputs)

    with torch.enable_grad(), Unfused():
        first = run_watching(network, layers, x, visit)[0]
        if differentiated:
            raise IrregularLayer(min(differentiated))
        if not edges or not first.requires_grad:
            return
        mixture = torch.arange(1, len(first) + 1).to(first)
        gradients = torch.autograd.grad(first, list(edges.values()), mixture, allow_unused=True)
    for prefix, gradient in zip(edges, gradients, strict=True):
        if gradient is None or gradient[1:].any():
            raise IrregularLayer(prefix)


def with_exact_layers(network: Network, x: Inputs, work: Callable[[Layers], Result]) -> Result:
    """Call `work` with the layers that qualify, and again without any that later misbehaves."""
    with _UseCounter() as counter:
        network(first_rows(x, 2))
    random = {id(weight) for weight in network.weights().values()}
    layers: Layers = {
        f"{name}." if name else "": module  # type: ignore[misc]
        for name, module in network.model.named_modules()
        if _is_plain(module)
        and id(module.weight) in random
        and all(counter.uses[id(parameter)] == 1 for parameter in module.parameters())
    }
    # A parameter that two modules hold goes by one name only.
    layers = {
        prefix: layer
        for prefix, layer in layers.items()
        if all(
            id(parameter) not in random or prefix + kind in network.names
            for kind, parameter in layer.named_parameters()
        )
    }
    while True:
        try:
            for count in (2, 3):  # With two sizes, no other axis can pass for the batch.
                _check_rows_are_examples(network, layers, first_rows(x, count))
            return work(layers)
        except IrregularLayer as irregular:
            del layers[irregular.prefix]


def along_sequences(network: Network, layers: Layers, x: Inputs) -> set[str]:
    """The dense layers that are applied at several positions of each example."""
    found = set()

    def visit(prefix: str, inputs: Tensor, _outputs: Tensor) -> None:
        if isinstance(layers[prefix], nn.Linear) and inputs.ndim > 2:
            found.add(prefix)

    run_watching(network, layers, first_rows(x, 2), visit)
    return found


def covered_names(network: Network, layers: Layers) -> dict[str, tuple[str, str]]:
    """Maps each random parameter of these layers to (prefix, "weight" or "bias")."""
    return {
        prefix + kind: (prefix, kind)
        for prefix in layers
        for kind in ("weight", "bias")
        if prefix + kind in network.names
    }


def patches(layer: Layer, inputs: Tensor) -> Tensor:
    """What the weight matrix multiplies, as (examples, positions, columns)."""
    if isinstance(layer, nn.Linear):
        return inputs.reshape(len(inputs), -1, layer.in_features).clone()
    padded = nn.functional.pad(inputs, layer._reversed_padding_repeated_twice)
    for axis in (0, 1):
        padded = padded.unfold(2 + axis, span(layer, axis), layer.stride[axis])
    windows = padded[..., :: layer.dilation[0], :: layer.dilation[1]].permute(0, 2, 3, 1, 4, 5)
    # Always a copy, since the model may go on to change its input in place.
    found = windows.clone(memory_format=torch.contiguous_format)
    return found.view(len(inputs), -1, math.prod(layer.weight.shape[1:]))


def by_position(layer: Layer, outputs: Tensor) -> Tensor:
    """A layer's outputs, or their gradients, as (examples, positions, rows)."""
    if isinstance(layer, nn.Linear):
        return outputs.reshape(len(outputs), -1, layer.out_features)
    return outputs.reshape(*outputs.shape[:2], -1).mT


def as_outputs(layer: Layer, values: Tensor, like: Tensor) -> Tensor:
    """The inverse of `by_position`."""
    return (values if isinstance(layer, nn.Linear) else values.mT).reshape(like.shape)
