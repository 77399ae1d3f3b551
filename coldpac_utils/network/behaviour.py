"""Refuses models on which curvature, draws or losses would mean nothing."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from coldpac_utils.network.isolation import unfused
from coldpac_utils.network.likelihoods import Categorical

if TYPE_CHECKING:
    from coldpac_utils.network.network import Network


def check_weights(network: "Network") -> None:
    if not network.names:
        raise ValueError("model has no trainable parameters: set requires_grad=True on some.")
    for name, weight in network.model.named_parameters():
        if not weight.isfinite().all():
            raise ValueError(
                f"model has NaN or infinite weights in {name!r}. Its training diverged: train "
                "it again with a smaller step."
            )


def check_behaviour(network: "Network", rows: Tensor) -> None:
    """Probe the model on a few rows."""
    weights = {name: weight.detach() for name, weight in network.weights().items()}
    with torch.enable_grad(), unfused(network):
        escaped = network.called_with(weights, rows).requires_grad
    if escaped:  # draws would not reach those weights, and a bound would ignore their noise
        raise ValueError(
            "model reaches some weights through a lambda, a compiled forward or a plain list, so "
            "a copy of it cannot be given new ones. Use its own attributes, nn.ModuleList or "
            "nn.ParameterList, and pass the uncompiled module."
        )
    outputs = network(rows)
    slack = 1e-3 * float(outputs.abs().max())
    if outputs.isfinite().all() and not torch.allclose(network(rows[:2]), outputs[:2], 0, slack):
        raise ValueError(
            "In eval mode, model's output for an example changes with the batch or from call to "
            "call. Give BatchNorm running statistics, and let dropout follow self.training."
        )
    if isinstance(network.likelihood, Categorical) and _within_unit_interval(outputs):
        # Logits can lie in [0, 1] by chance, but not for weights far off in both directions.
        wild = [{name: sign * (9 * w + 9) for name, w in weights.items()} for sign in (1, -1)]
        seen = torch.cat([outputs, *(network.called_with(each, rows) for each in wild)])
        if _within_unit_interval(seen) and seen.any():
            raise ValueError(
                "model returns probabilities, but classification needs logits. Remove its final "
                "softmax or sigmoid."
            )


def _within_unit_interval(values: Tensor) -> bool:
    return not ((values < 0) | (values > 1)).any() and bool(values.isfinite().any())
