"""A copy of the user's model that we may run and change."""

import copy
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from coldpac_utils.network.state import held_tensors, registered

_COMPILED = "_orig_mod"  # the attribute under which torch.compile's wrapper keeps its module


def plain_name(name: str) -> str:
    """A parameter's name as it would be without torch.compile."""
    return name.replace(f"{_COMPILED}.", "")


def _unwrapped(module: nn.Module) -> nn.Module:
    return dict(module.named_children()).get(_COMPILED, module)


def _original(function: Any) -> Any:
    """The function that torch.compile has wrapped, or else the function itself."""
    while getattr(function, "__globals__", {}).get("__name__", "").startswith("torch._dynamo."):
        if not hasattr(function, "__wrapped__"):  # torch.export leaves one that wraps nothing.
            break
        function = function.__wrapped__
    return function


def _remove_compilation(module: nn.Module) -> None:
    for name, child in module.named_children():
        if _unwrapped(child) is not child:
            setattr(module, name, _unwrapped(child))
    if not isinstance(module, torch.jit.ScriptModule) and "forward" not in vars(module):
        forward = type(module).forward
        if _original(forward) is not forward:
            module.forward = MethodType(_original(forward), module)


def _check_has_values(model: nn.Module) -> None:
    for name, tensor in registered(model).items():
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ValueError(
                f"model has no values in {name!r} yet. Run a lazy layer once, or move the model "
                "off the meta device."
            )


def exact_copy(model: nn.Module) -> nn.Module:
    """A deep copy in the mode that the model is in, without torch.compile."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    model = _unwrapped(model)
    _check_has_values(model)
    # deepcopy refuses tensors with a history, such as activations that a module has kept.
    copies: dict[int, Any] = {
        id(tensor): tensor.detach().clone()
        for tensor in held_tensors(model).values()
        if not tensor.is_leaf or tensor.layout == torch.sparse_csr
    }
    try:
        twin = copy.deepcopy(model, copies)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise ValueError(
            f"model cannot be copied: {error}. coldpac works on a copy, so remove that attribute "
            "from the model, or leave it out in a __getstate__ method."
        ) from error
    for module in twin.modules():
        if isinstance(method := _original(vars(module).get("forward")), MethodType):
            owner = copies.get(id(method.__self__), method.__self__)
            module.forward = MethodType(method.__func__, owner)
        _remove_compilation(module)
    for original, parameter in zip(model.parameters(), twin.parameters(), strict=True):
        parameter.requires_grad_(original.requires_grad)  # TorchScript's copies forget it.
    return twin


class _NoDetaching(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is torch.Tensor.detach else func(*args, **(kwargs or {}))


def _forward_without_detaching(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    with _NoDetaching():
        return type(module).forward(module, *args, **kwargs)


def private_copy(model: nn.Module) -> nn.Module:
    """A copy in eval mode and at least float32, without gradients."""
    twin = exact_copy(model)
    twin.eval()
    twin.zero_grad()
    if any(p.dtype in (torch.float16, torch.bfloat16) for p in twin.parameters()):
        twin.float()
    for module in twin.modules():
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()  # cuDNN wants them in one piece, which a copy undoes.
        elif isinstance(module, nn.Embedding):
            module.padding_idx = None  # Its row reaches the output, so it needs a gradient.
        elif type(module).__module__ == "peft.tuners.lora.dora":
            # DoRA trains as if a weight's norm were constant, but a draw does change that norm.
            module.forward = MethodType(_forward_without_detaching, module)
        if isinstance(module, nn.Embedding | nn.EmbeddingBag):
            module.scale_grad_by_freq = False  # It changes the gradient, and not the output.
    return twin
