"""Fully connected ReLU networks."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from coldpac_utils.models.seeding import PrivateGenerator


def mlp(
    inputs: int, outputs: int = 1, *, hidden: Sequence[int] = (100, 100), seed: int
) -> nn.Sequential:
    """Return a ReLU network on the CPU, with PyTorch's default initialisation drawn from `seed`.

    The global random state is left as it was.

    >>> sum(weights.numel() for weights in mlp(8, seed=0).parameters())
    11101
    """
    widths = [inputs, *hidden, outputs]
    if min(widths) < 1:
        raise ValueError(f"Every layer needs at least one unit, but the widths are {widths}.")
    layers: list[nn.Module] = []
    with PrivateGenerator(seed):
        for fan_in, fan_out in pairwise(widths):
            layers += [nn.Linear(fan_in, fan_out, device="cpu"), nn.ReLU()]
    return nn.Sequential(*layers[:-1])
