"""Rewrites a model for many forward passes, and keeps a rewrite only if its outputs agree."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from coldpac_utils.guest import package_of
from coldpac_utils.network import kernels
from coldpac_utils.network.batches import first_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.layers import is_unaltered
from coldpac_utils.network.network import Network
from coldpac_utils.predictives.cpu.layout import arrange_for_cpu, gives, set_layout
from coldpac_utils.predictives.tracing import traced

_OWN_PACKAGES = ("torch", "_operator", "builtins", "math", "coldpac_utils")


def plain_module(node: fx.Node, root: nn.Module, kind: type) -> Any:
    """The module that a node calls, if it is exactly of this kind and has no hooks."""
    if node.op != "call_module" or len(node.args) != 1:
        return None
    module = root.get_submodule(str(node.target))
    return module if type(module) is kind and is_unaltered(module) else None


def _is_relu(node: fx.Node, root: nn.Module) -> bool:
    if node.op == "call_module":
        return plain_module(node, root, nn.ReLU) is not None
    return node.target in (functional.relu, torch.relu, "relu") and len(node.args) == 1


def _is_halving_pool(node: fx.Node, root: nn.Module) -> bool:
    if pool := plain_module(node, root, nn.MaxPool2d):
        settings = vars(pool)
    elif node.target is functional.max_pool2d and node.args:
        names = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")
        settings = dict(zip(names, node.args[1:], strict=False)) | dict(node.kwargs)
    else:
        return False
    return (
        settings["kernel_size"] in (2, (2, 2))
        and settings.get("stride") in (None, 2, (2, 2))
        and settings.get("padding", 0) in (0, (0, 0))
        and settings.get("dilation", 1) in (1, (1, 1))
        and not settings.get("ceil_mode")
        and not settings.get("return_indices")
    )


def _become(node: fx.Node, function: Callable[..., Tensor], *args: Any) -> None:
    node.op, node.target, node.args, node.kwargs = "call_function", function, args, {}


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _fuse_pooling(graph: fx.Graph, convolution: fx.Node, relu: fx.Node, pool: fx.Node) -> None:
    """Fuse a convolution with the ReLU and the pooling that alone read its output."""
    with graph.inserting_before(convolution):
        layer = graph.get_attr(str(convolution.target))
    _become(convolution, kernels.pooled_convolution, layer, convolution.args[0])
    pool.replace_all_uses_with(convolution)
    graph.erase_node(pool)
    graph.erase_node(relu)


def _rewrite(model: fx.GraphModule, on_cpu: bool) -> None:
    """Swap cheaper kernels into a traced model."""
    for node in list(model.graph.nodes):
        if node.op == "call_method" and node.target == "view":
            node.target = "reshape"  # A channels-last tensor cannot be viewed flat.
        elif _is_halving_pool(node, model) and on_cpu:
            _become(node, kernels.halving_max_pool, node.args[0])
        elif (dropout := plain_module(node, model, nn.Dropout)) and not dropout.training:
            node.replace_all_uses_with(node.args[0])
            model.graph.erase_node(node)
    for node in list(model.graph.nodes):
        user = _only_user(node)
        relu = user if user is not None and _is_relu(user, model) else None
        if layer := plain_module(node, model, nn.Linear):
            with model.graph.inserting_before(node):
                weight = model.graph.get_attr(f"{node.target}.weight")
                bias = None if layer.bias is None else model.graph.get_attr(f"{node.target}.bias")
            _become(node, kernels.linear, node.args[0], weight, bias, relu is not None)
            if relu is not None:
                relu.replace_all_uses_with(node)
                model.graph.erase_node(relu)
        elif relu is not None and plain_module(node, model, nn.Conv2d):
            pool = _only_user(relu)
            if pool is not None and pool.target is kernels.halving_max_pool:
                _fuse_pooling(model.graph, node, relu, pool)
            else:
                _become(relu, torch.relu_, node)
    model.recompile()


def fused(network: Network, x: Inputs) -> Network:
    """A quicker stand-in for `network` that follows in-place changes to its weights.

    It is checked at other weights, which it is left holding. That exposes a weight that tracing
    took for a constant, and a mismatch that zeros in the trained weights would hide.
    """
    model, probe = traced(network, x), first_rows(x, 5)
    network.set_weights(network.other_weights())
    expected = network(probe)
    if model is not None:
        _rewrite(model, x.is_cpu)
        if x.is_cpu:
            set_layout(network.model, torch.channels_last)
        if gives(quick := network.with_model(model, ()), probe, expected):
            return quick
        set_layout(network.model, torch.contiguous_format)
    arrange_for_cpu(network, x)
    return network


def runs_no_user_code(model: nn.Module) -> bool:
    """Whether a model is a trace of library calls alone, so that copies can run at once."""
    if not isinstance(model, fx.GraphModule):
        return False
    functions = [node.target for node in model.graph.nodes if node.op == "call_function"]
    packages = set(map(package_of, [*functions, *map(type, model.modules())]))
    return packages <= set(_OWN_PACKAGES) and all(map(is_unaltered, model.modules()))


def even_batch_size(most: int, quick: Network, x: Inputs, examples: int) -> int:
    """The size of equal batches of about `most` rows, or more if fusing has narrowed the model."""
    if isinstance(quick.model, fx.GraphModule) and isinstance(x, Tensor) and x.is_cpu:
        steps = fx.Interpreter(quick.model, garbage_collect_values=False)
        steps.run(first_rows(x, 2))
        values = (value for node, value in steps.env.items() if node.op != "get_attr")
        widest = max(value.numel() // 2 for value in values if isinstance(value, Tensor))
        most = max(most, min(8 * most, 2 * kernels.CACHE_FLOATS // widest))
    return math.ceil(examples / math.ceil(examples / most))
