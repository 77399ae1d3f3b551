"""The linearised predictive for many classes: a derivative along each weight draw."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from coldpac_utils.guest import silenced
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.network.unfused import Transformable, Unfused
from coldpac_utils.predictives.passes import outputs_of
from coldpac_utils.weights import Weights

_FORWARD_MODE = threading.Lock()  # torch has one forward-mode level for the whole process.
_NO_DERIVATIVE = (
    'With this many classes, predictive="linearised" needs forward-mode derivatives or a '
    "differentiable backward pass, and an operation in the model has neither. Give it one, or use "
    'predictive="sampled".'
)


class TangentPredictive:
    """Draws f(x; c) + J(x)(w − c) without forming J. The centre c is what the network holds."""

    suits_two_threads = False

    def __init__(self, network: Network, batches: Batches, batch_size: int | None = None) -> None:
        self._network, self._batches = network, batches
        self._centre = flatten(network.weights().values())
        self._batch_size = batch_size or network.batch_size(batches.probe)
        self._has_forward_mode = True

    def outputs(self, weights: Weights, seed: int) -> Iterator[Tensor]:
        draws = chain.from_iterable(weights.draws(seed))
        return outputs_of(draws, self._along, self._batches, self._batch_size)

    def _along(self, draw: Tensor) -> Callable[[Inputs], Tensor]:
        return partial(self._linearised, self._network.unflatten(draw - self._centre))

    def _linearised(self, tangent: dict[str, Tensor], x: Inputs) -> Tensor:
        if self._has_forward_mode:
            try:
                return self._by_forward_mode(tangent, x)
            except RuntimeError:  # Most custom functions have no forward mode.
                self._has_forward_mode = False
        try:
            return self._by_two_backward_passes(tangent, x)
        except RuntimeError as error:
            if isinstance(error, NotImplementedError) or "not implemented" in str(error):
                raise ValueError(_NO_DERIVATIVE) from error
            raise

    def _by_forward_mode(self, tangent: dict[str, Tensor], x: Inputs) -> Tensor:
        def outputs_at(weights: dict[str, Tensor]) -> Tensor:
            with Transformable():
                return self._network.output_at(weights, x)

        centre = self._network.unflatten(self._centre)
        # Forward mode loads a part of torch that warns of its own deprecated code.
        with _FORWARD_MODE, silenced(FutureWarning), silenced(DeprecationWarning):
            value, change = torch.func.jvp(outputs_at, (centre,), (tangent,))[:2]
        return value + change

    def _by_two_backward_passes(self, tangent: dict[str, Tensor], x: Inputs) -> Tensor:
        """J t is the gradient in u of (Jᵀ u) · t."""
        weights = self._network.weights()
        with torch.enable_grad():
            with Unfused():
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
