"""Changes to a private copy of a model that save time on a CPU, and keep its gradients."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from coldpac_utils.network.kernels import by_columns
from coldpac_utils.network.layers import is_unaltered
from coldpac_utils.network.network import Network, first_rows

_POOLED = (nn.Conv2d, nn.ReLU, nn.MaxPool2d)


def same_but_for_rounding(found: Tensor, expected: Tensor) -> bool:
    """Only the entries that differ set the scale, or a masked logit of −1e9 would excuse all."""
    if found.shape != expected.shape:
        return False
    differing = found != expected
    if not differing.any():
        return True
    found, expected = found[differing], expected[differing]
    slack = 1e3 * torch.finfo(expected.dtype).eps * expected.abs().max()
    return bool(slack.isfinite() and (found - expected).abs().max() <= slack)


def agreeing(build: Callable[[], Network], probe: Tensor, expected: Tensor) -> Network | None:
    """The network that `build` gives, if its outputs are as expected but for rounding."""
    try:
        with warnings.catch_warnings(action="ignore"):
            candidate = build()
        return candidate if same_but_for_rounding(candidate(probe), expected) else None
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


class _PoolingFirst(nn.Sequential):
    """Reorders its steps as it runs, so a model that indexes or slices it sees no change."""

    def forward(self, x: Tensor) -> Tensor:
        steps = list(self)
        for at in range(1, len(steps) - 1):
            # After a convolution, an in-place ReLU changes no tensor that anything else reads.
            in_order = tuple(map(type, steps[at - 1 : at + 2])) == _POOLED
            if in_order and not steps[at + 1].return_indices:
                steps[at], steps[at + 1] = steps[at + 1], steps[at]
        for step in steps:
            x = step(x)
        return x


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
    for module in network.model.modules():
        steps = list(module) if type(module) is nn.Sequential else []
        if any(type(step) is nn.MaxPool2d for step in steps) and all(map(is_unaltered, steps)):
            module.__class__ = _PoolingFirst
