"""Rewrites a model for many forward passes, and keeps a rewrite only if its outputs agree."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from coldpac_utils.network import kernels
from coldpac_utils.network.layers import is_unaltered
from coldpac_utils.network.network import Network, first_rows, flatten
from coldpac_utils.predictives.cpu.layout import agreeing, quicken, set_layout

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
    """Make one step of the three, and of any such step that feeds nothing else."""
    with graph.inserting_before(convolution):
        layers = [graph.get_attr(str(convolution.target))]
    source: Any = convolution.args[0]
    spare = [pool, relu]
    if source.target is kernels.pooled_convolutions and _only_user(source) is convolution:
        spare.append(source)
        layers, source = [*source.args[0], *layers], source.args[1]
    _become(convolution, kernels.pooled_convolutions, layers, source)
    pool.replace_all_uses_with(convolution)
    for node in spare:
        graph.erase_node(node)


def _rewritten(model: nn.Module) -> nn.Module:
    """Trace the model and swap in cheaper kernels. The result shares the model's parameters."""
    traced = fx.symbolic_trace(nn.Sequential(model))
    for node in list(traced.graph.nodes):
        if node.op == "call_method" and node.target == "view":
            node.target = "reshape"  # channels-last tensors cannot be viewed flat
        elif _is_halving_pool(node, traced) and next(model.parameters()).is_cpu:
            _become(node, kernels.halving_max_pool, node.args[0])
        elif (dropout := plain_module(node, traced, nn.Dropout)) and not dropout.training:
            node.replace_all_uses_with(node.args[0])
            traced.graph.erase_node(node)
    for node in list(traced.graph.nodes):
        user = _only_user(node)
        relu = user if user is not None and _is_relu(user, traced) else None
        if layer := plain_module(node, traced, nn.Linear):
            with traced.graph.inserting_before(node):
                weight = traced.graph.get_attr(f"{node.target}.weight")
                bias = None if layer.bias is None else traced.graph.get_attr(f"{node.target}.bias")
            _become(node, kernels.linear, node.args[0], weight, bias, relu is not None)
            if relu is not None:
                relu.replace_all_uses_with(node)
                traced.graph.erase_node(relu)
        elif relu is not None and plain_module(node, traced, nn.Conv2d):
            pool = _only_user(relu)
            if pool is not None and pool.target is kernels.halving_max_pool:
                _fuse_pooling(traced.graph, node, relu, pool)
            else:
                _become(relu, torch.relu_, node)
    traced.recompile()
    return traced


def fast_forward(network: Network, x: Tensor, draw: Tensor) -> Network:
    """A quicker stand-in for `network` that follows in-place changes to its weights.

    It is traced at the present weights and checked at `draw`. That exposes a weight baked in as a
    constant, and a mismatch that zeros in trained weights would hide.
    """
    present, probe = flatten(network.weights().values()), first_rows(x, 5)
    network.hold(draw)
    expected = network(probe)

    def build() -> Network:
        network.hold(present)
        try:
            return Network(_rewritten(network.model), network.likelihood, ())
        finally:
            network.hold(draw)

    set_layout(network.model, quick=x.is_cpu, dense=True)
    if quick := agreeing(build, probe, expected):
        return quick
    set_layout(network.model, quick=False, dense=True)
    quicken(network, x)
    return network


def runs_no_user_code(model: nn.Module) -> bool:
    """Whether a model is a trace of library calls alone, so that copies can run at once."""
    if not isinstance(model, fx.GraphModule):
        return False
    functions = [node.target for node in model.graph.nodes if node.op == "call_function"]
    sources = (
        getattr(code, "__module__", None) for code in [*functions, *map(type, model.modules())]
    )
    packages = {(source or "").partition(".")[0] for source in sources}
    return packages <= set(_OWN_PACKAGES) and all(map(is_unaltered, model.modules()))


def even_batch_size(most: int, quick: Network, x: Tensor) -> int:
    """Equal batches for `quick`, of `most` rows, or more if it has fused away wide steps."""
    if isinstance(quick.model, fx.GraphModule) and x.is_cpu:
        steps = fx.Interpreter(quick.model, garbage_collect_values=False)
        steps.run(first_rows(x, 2))
        values = (value for node, value in steps.env.items() if node.op != "get_attr")
        widest = max(value.numel() // 2 for value in values if isinstance(value, Tensor))
        most = max(most, min(8 * most, 2 * kernels.CACHE_FLOATS // widest))
    return math.ceil(len(x) / math.ceil(len(x) / most))
