"""The memory layout that makes a private copy's convolutions quicker on a CPU."""

import torch
from torch import Tensor, nn

from coldpac_utils.network.batches import first_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.network import Network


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


def gives(network: Network, probe: Inputs, expected: Tensor) -> bool:
    """Whether a changed network still gives the expected outputs."""
    try:
        return same_but_for_rounding(network(probe), expected)
    except (RuntimeError, TypeError, ValueError):  # A view, for one, can need the usual layout.
        return False


def set_layout(model: nn.Module, layout: torch.memory_format) -> None:
    """Store the convolutions' weights in this layout, which their outputs then follow."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d) and isinstance(module.weight, nn.Parameter):
            # Unlike .to(), a copy also changes the strides of a one-channel kernel.
            module.weight.data = module.weight.data.clone(memory_format=layout)


def arrange_for_cpu(network: Network, x: Inputs) -> None:
    """Give the convolutions the channels-last layout, if the model can take it."""
    # cuDNN's full-precision kernels are written for the default layout.
    if not (x.is_cpu and any(isinstance(module, nn.Conv2d) for module in network.modules())):
        return
    probe = first_rows(x, 5)
    expected = network(probe)
    set_layout(network.model, torch.channels_last)
    if not gives(network, probe, expected):
        set_layout(network.model, torch.contiguous_format)
