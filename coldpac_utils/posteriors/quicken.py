"""Changes to a private copy of a model that save time on a CPU, and keep its gradients."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from coldpac_utils.posteriors.kernels import by_columns
from coldpac_utils.posteriors.network import Network, first_rows

_POOLED = (nn.Conv2d, nn.ReLU, nn.MaxPool2d)


def is_plain(module: nn.Module, kind: type) -> bool:
    """Whether a module is exactly of this kind, and has no hooks."""
    return type(module) is kind and not (module._forward_hooks or module._forward_pre_hooks)


def agreeing(build: Callable[[], Network], probe: Tensor, expected: Tensor) -> Network | None:
    """The network that `build` gives, if its outputs are as expected but for rounding."""
    slack = 1e3 * torch.finfo(expected.dtype).eps * float(expected.abs().max())
    try:
        with warnings.catch_warnings(action="ignore"):
            candidate = build()
        return candidate if torch.allclose(candidate(probe), expected, 0, slack) else None
    except Exception:  # the user's code may fail in any way on proxies or another layout
        return None


def set_layout(model: nn.Module, *, quick: bool, dense: bool = False) -> None:
    """Store convolutions' weights, and with `dense` dense layers', for a CPU or else as usual."""
    kinds = (nn.Conv2d, nn.Linear) if dense else (nn.Conv2d,)
    for module in model.modules():
        if not (isinstance(module, kinds) and isinstance(weight := module.weight, nn.Parameter)):
            continue
        if not quick:
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)
        elif isinstance(module, nn.Linear):
            weight.data = by_columns(weight.data)
        else:  # a copy, since .to() leaves the strides of a one-channel kernel as they are
            weight.data = weight.data.clone(memory_format=torch.channels_last)


def _relus_before_pools(model: nn.Module) -> list[tuple[nn.Sequential, int]]:
    return [
        (sequence, at)
        for sequence in model.modules()
        if type(sequence) is nn.Sequential
        for at in range(1, len(sequence) - 1)
        # After a convolution, an in-place ReLU changes no tensor that anything else reads.
        if all(is_plain(sequence[at - 1 + k], kind) for k, kind in enumerate(_POOLED))
    ]


def _swap_with_next(places: list[tuple[nn.Sequential, int]]) -> None:
    for sequence, at in places:
        sequence[at], sequence[at + 1] = sequence[at + 1], sequence[at]


def quicken(network: Network, x: Tensor) -> None:
    """Make each change that the model can take.

    Convolutions get the channels-last layout. A max-pooling commutes with the ReLU before it, and
    by going first it leaves less to rectify.
    """
    if not x.is_cpu:  # cuDNN's full-precision kernels are written for the default layout
        return
    probe = first_rows(x, 5)
    expected = network(probe)
    set_layout(network.model, quick=True)
    if agreeing(lambda: network, probe, expected) is None:
        set_layout(network.model, quick=False)
    if places := _relus_before_pools(network.model):
        _swap_with_next(places)
        if agreeing(lambda: network, probe, expected) is None:
            _swap_with_next(places)
