"""Records a model's forward pass as a torch.fx graph, without disturbing other threads.

`torch.fx.symbolic_trace` replaces `nn.Module.__call__` for the whole process while it runs. We run
a stand-in of the model instead, whose layers and tensors record their own use.
"""

import copy
from functools import partial
from typing import Any

from torch import fx, nn

from coldpac_utils.guest import silenced
from coldpac_utils.network.batches.inputs import Bundle, Inputs
from coldpac_utils.network.network import Network
from coldpac_utils.network.state import registered

ROOT = "0."  # The graph's root wraps the model, so that a bare layer is a step too.


def _is_layer(module: nn.Module) -> bool:
    """Whether the module is one of torch's own, which the graph calls as a whole."""
    own = type(module).__module__.startswith(("torch.nn", "torch.ao.nn"))
    return own and not isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)


def traced(network: Network, probe: Inputs) -> fx.GraphModule | None:
    """The model as a graph that shares its layers.

    It is None unless the model maps one tensor to another by steps that ignore their values.
    """
    if isinstance(probe, Bundle) or network.output is not None:
        return None
    root, graph = nn.Sequential(network.model), fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    x = tracer.create_proxy("placeholder", "x", (), {})
    stand_ins: dict[int, Any] = {
        id(tensor): tracer.create_proxy("get_attr", name, (), {})
        for name, tensor in registered(root).items()
    }

    def call(name: str, *args: Any, **kwargs: Any) -> fx.Proxy:
        return tracer.create_proxy("call_module", name, args, kwargs)

    try:
        recorder = copy.deepcopy(root, stand_ins)
        for name, layer in recorder.named_modules():
            if _is_layer(layer):
                layer.forward = partial(call, name)
                # The graph calls the real layer, which runs its own hooks.
                layer._forward_hooks.clear()
                layer._forward_pre_hooks.clear()
        with silenced():
            graph.output(recorder(x).node)
    except Exception:  # This runs the user's code on stand-ins, where it may fail in any way.
        return None
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)
    return fx.GraphModule(root, graph)
