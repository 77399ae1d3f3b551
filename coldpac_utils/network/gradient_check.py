"""Refuses a model whose gradients are not those of its outputs.

Curvature and the linearised predictive come from autograd, but draws go through the model itself.
The two part where a model detaches a tensor, or defines a backward pass for training's sake.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from coldpac_utils.network.batches import spread_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.network.state import listed
from coldpac_utils.network.unfused import Unfused

_ROWS = 8
_PROJECTIONS = 3  # Each random mixture of the outputs takes a backward pass.
_GROUPS = 6  # Each group of parameters takes four forward passes.
_STEP = 1e-3  # The step is this share of a weight's typical size.
_TRIES = 3


class _Comparison:
    """Autograd's slope along a direction in weight space, beside finite differences."""

    def __init__(self, network: Network, rows: Inputs) -> None:
        self._network, self._rows = network, rows
        weights = list(network.weights().values())
        self._centre = flatten(weights)
        with torch.enable_grad(), Unfused():
            outputs = network(rows)
        mixtures = torch.randn(
            _PROJECTIONS, *outputs.shape, generator=torch.Generator().manual_seed(0)
        )
        self._mixtures = mixtures.flatten(1).double()
        self.gradients = self._centre.new_zeros(_PROJECTIONS, len(self._centre))
        for row, mixture in zip(self.gradients, mixtures.to(outputs), strict=True):
            if outputs.requires_grad:
                found = torch.autograd.grad(
                    outputs, weights, mixture, retain_graph=True, materialize_grads=True
                )
                row.copy_(flatten(part.to_dense() for part in found))
        self._at_centre = self._mixed(self._centre)
        self._rounding = 8 * torch.finfo(outputs.dtype).eps * float(outputs.detach().norm()) / _STEP

    def _mixed(self, weights: Tensor) -> Tensor:
        self._network.set_weights(weights)
        return self._mixtures @ self._network(self._rows).flatten().cpu().double()

    def _disagrees_along(self, direction: Tensor) -> bool:
        steps = (_STEP, -_STEP, _STEP / 2, -_STEP / 2)
        slopes = torch.stack(
            [(self._mixed(self._centre + s * direction) - self._at_centre) / s for s in steps]
        )
        measured, claimed = slopes.mean(0), (self.gradients @ direction).cpu().double()
        # The four slopes scatter where the function bends or has a kink, as a ReLU does at zero.
        scatter = (slopes - measured).norm(dim=1).max()
        allowed = 0.02 * measured.norm() + 4 * scatter + self._rounding
        return bool((measured - claimed).norm() > allowed)

    def disagrees(self, chosen: Tensor) -> bool:
        """Whether autograd is wrong in the chosen weights, along every direction tried."""
        for seed in range(_TRIES):
            self._network.set_weights(self._centre)
            if not self._disagrees_along(chosen * self._network.random_direction(seed)):
                return False
        return True

    def entries_of(self, names: Sequence[str]) -> Tensor:
        weights = self._network.weights().items()
        return flatten(torch.full_like(w, name in names, dtype=torch.bool) for name, w in weights)


def check_gradients(template: Network, x: Inputs) -> None:
    if "gradients" in template.probed:
        return
    try:
        comparison = _Comparison(template.copy_with_weights(), spread_rows(x, _ROWS))
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ValueError(
            "The curvature needs model's gradients, and torch.autograd.grad fails on it. Give any "
            "checkpoint use_reentrant=False, and any gradient in forward create_graph=True. "
            f"The error was: {error}"
        ) from error
    # Weights without any gradient are tried apart, where the others' effect cannot hide theirs.
    silent = (comparison.gradients == 0).all(0)
    groups = np.array_split(template.names, min(_GROUPS, len(template.names)))
    for chosen in (silent, *(comparison.entries_of(group.tolist()) for group in groups)):
        if chosen.any() and comparison.disagrees(chosen):
            own = {name: chosen & comparison.entries_of([name]) for name in template.names}
            suspects = [name for name, entries in own.items() if entries.any()]
            wrong = [name for name in suspects if comparison.disagrees(own[name])] or suspects
            raise ValueError(
                f"Moving {listed(wrong)} changes model's output otherwise than autograd says, so "
                "the curvature would be wrong. Look for a detach(), no_grad(), padding_idx, "
                "max_norm, cached value, custom backward pass, create_graph=False or checkpoint "
                "with use_reentrant=True on the way to the output, and take it out; or freeze "
                "those parameters with requires_grad_(False)."
            )
    template.probed.add("gradients")
