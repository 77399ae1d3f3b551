"""The linearised predictive for many outputs: a derivative along each weight draw."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from coldpac_utils.network.isolation import unfused
from coldpac_utils.predictives.sampled import Sampler

if TYPE_CHECKING:
    from coldpac_utils.posteriors.posterior import Posterior

_NO_DERIVATIVE = (
    'With this many outputs, predictive="linearised" needs forward-mode derivatives or a '
    "differentiable backward pass, and an operation in the model has neither. Give it one, or use "
    'predictive="sampled".'
)


class TangentPredictive:
    """Draws f(x; mean) + J(x)(w − mean) without forming J."""

    overlaps = False

    def __init__(self, posterior: "Posterior", x: Tensor, batch_size: int | None) -> None:
        self._network = posterior.network.holding(posterior.mean)
        self._centre = self._network.unflatten(posterior.mean)
        self._batches = x.split(batch_size or self._network.batch_size(x))
        self._has_forward_mode = True

    def outputs(self, posterior: "Posterior", seed: int) -> Iterator[Tensor]:
        for offset in Sampler(posterior).each_offset(seed):
            tangent = self._network.unflatten(offset)
            yield torch.cat([self._linearised(tangent, batch) for batch in self._batches])

    def _linearised(self, tangent: dict[str, Tensor], x: Tensor) -> Tensor:
        with unfused(self._network):
            if self._has_forward_mode:
                try:
                    return self._by_forward_mode(tangent, x)
                except RuntimeError:  # CUDA's recurrent cells lack it, as do most custom functions
                    self._has_forward_mode = False
            try:
                return self._by_two_backward_passes(tangent, x)
            except RuntimeError as error:
                if isinstance(error, NotImplementedError) or "not implemented" in str(error):
                    raise ValueError(_NO_DERIVATIVE) from error
                raise

    def _by_forward_mode(self, tangent: dict[str, Tensor], x: Tensor) -> Tensor:
        # Forward mode loads a part of torch that warns of its own deprecated code.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            value, change = torch.func.jvp(
                lambda weights: self._network.called_with(weights, x), (self._centre,), (tangent,)
            )[:2]
        return value + change

    def _by_two_backward_passes(self, tangent: dict[str, Tensor], x: Tensor) -> Tensor:
        """J t is the gradient in u of (Jᵀ u) · t."""
        weights = self._network.weights()
        with torch.enable_grad():
            value = self._network(x)
            probe = torch.arange(value.numel()).to(value).cos().view_as(value).requires_grad_()
            pulled = torch.autograd.grad(
                value, list(weights.values()), probe, create_graph=True, materialize_grads=True
            )
            terms = torch.cat(
                [
                    (part * tangent[name]).flatten()
                    for name, part in zip(weights, pulled, strict=True)
                ]
            )
            along = terms.sum()
            change = torch.zeros_like(value)
            if along.requires_grad:
                [change] = torch.autograd.grad(along, probe, materialize_grads=True)
        # A backward pass that is not differentiable drops its share without an error.
        scale = (change * probe).norm() + terms.norm()
        if ((change * probe).sum() - along).abs() > torch.finfo(value.dtype).eps ** 0.5 * scale:
            raise ValueError(_NO_DERIVATIVE)
        return value.detach() + change
