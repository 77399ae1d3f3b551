"""What a posterior remembers of how it was chosen, so that a certificate can account for it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.network.batches import spread_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.behaviour import REJECTIONS, agree
from coldpac_utils.network.copying import exact_copy, plain_name, private_copy
from coldpac_utils.network.network import Network
from coldpac_utils.network.state import differing, held_tensors, listed, memory, registered

_COMPARED_ROWS = 256
_LOADS = 10  # Initialising and loading a model change no tensor more often than this.


@dataclass(frozen=True, eq=False)
class History:
    """Facts that only the call which made a posterior could see.

    Attributes:
        prior_gap: The prior mean's distance from the trained weights, over their norm.
        tuned_on: Hashes of the rows whose evidence set the prior variance.
        started_trained: Whether the prior mean already predicted the data well.
        invalid_prior: Whether the prior's variances were optimised on the sample, at no cost.
        derived_by_eval: The tensors that ``eval()`` computed from the trained weights, in words.
        unlike_prior_module: Where the model differs from a `prior_mean` module outside the
            random weights, in words.
        shared_with_prior: The random parameters that are that module's own too, in words.
        trained_here: The tensors that the KL does not pay for and that show signs of training.
        not_as_saved: The paths of the tensors, outside parameters and buffers, that the model
            given to `load` holds with other values than the saved one did.
    """

    prior_gap: float
    tuned_on: np.ndarray | None = None
    priors_searched: int = 1
    lams_searched: int = 1
    started_trained: bool = False
    invalid_prior: bool = False
    derived_by_eval: str = ""
    unlike_prior_module: str = ""
    shared_with_prior: str = ""
    trained_here: str = ""
    not_as_saved: tuple[str, ...] = ()


def history_of(mean: Tensor, prior_mean: Tensor) -> History:
    norm = float(mean.norm())
    return History(float((mean - prior_mean).norm()) / norm if norm else math.inf)


def _by_plain_name(model: nn.Module) -> dict[str, nn.Parameter]:
    return {plain_name(name): weight for name, weight in model.named_parameters()}


def shared_with_prior(given: nn.Module, prior: nn.Module, template: Network) -> str:
    """A shallow copy of a model follows its training, and so is no record of its start."""
    ours, theirs = _by_plain_name(given), _by_plain_name(prior)
    return listed([name for name in template.names if memory(ours[name]) is memory(theirs[name])])


def trained_here(given: nn.Module, template: Network, prior_mean: Tensor) -> str:
    """A downloaded model holds no gradients. Most training loops leave their last ones behind."""
    priors, weights = template.unflatten(prior_mean), template.weights()
    paid = {name for name, weight in weights.items() if not torch.equal(weight, priors[name])}
    leaves = ((n, t) for n, t in registered(given).items() if t.is_leaf and not t.is_inference())
    held = {plain_name(name): tensor for name, tensor in leaves}
    # Torch counts each tensor's changes in place, which shows training after a zero_grad() too.
    moved = [n for n, t in held.items() if t._version > _LOADS or t.grad is not None]
    return listed([name for name in moved if name not in paid])


def _not_random(network: Network, model: nn.Module) -> dict[str, Tensor]:
    return {path: t for path, t in held_tensors(model).items() if path not in network.names}


def derived_by_eval(given: nn.Module, template: Network) -> str:
    """What ``eval()`` computed from the random weights when `template` was copied from `given`."""
    other = template.around(exact_copy(given))
    if not differing(_not_random(template, template.model), held_tensors(other.model)):
        return ""
    other.hold(other.other_weights())
    after = held_tensors(private_copy(other.model))
    return listed(differing(_not_random(template, template.model), after))


def unlike_prior_module(prior: nn.Module, template: Network, x: Inputs) -> str:
    """How the two would still differ if they had the same random weights."""
    ours, theirs = template.holding(), template.around(private_copy(prior).to(x.device))
    if unequal := differing(ours.fixed_state(), registered(theirs.model)):
        return listed(unequal)
    # Anything else may be a mere record, such as past losses, so the outputs decide.
    unequal = differing(_not_random(ours, ours.model), held_tensors(theirs.model))
    weights, rows = ours.other_weights(), spread_rows(x, min(len(x), _COMPARED_ROWS))
    for name, weight in theirs.weights().items():
        weight.data = weight.data.to(ours.weights()[name])
    ours.hold(weights)
    theirs.hold(weights)
    try:
        same = all(agree(theirs(part), ours(part)) for part in rows.split(32))
    except REJECTIONS:  # The module may be a bare holder of parameters, which cannot run.
        same = not unequal
    suspects = f" (see {listed(unequal)})" if unequal else ""
    return "" if same else f"what they compute from the same weights{suspects}"
