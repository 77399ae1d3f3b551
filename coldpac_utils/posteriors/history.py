"""What a posterior remembers of how it was chosen, so that a certificate can account for it."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from coldpac_utils.network.batches import spread_rows
from coldpac_utils.network.behaviour import REJECTIONS, agree
from coldpac_utils.network.copying import exact_copy, private_copy
from coldpac_utils.network.network import Network
from coldpac_utils.network.state import differing, held_tensors, listed, registered

_COMPARED_ROWS = 256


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
    """

    prior_gap: float
    tuned_on: np.ndarray | None = None
    priors_searched: int = 1
    lams_searched: int = 1
    started_trained: bool = False
    invalid_prior: bool = False
    derived_by_eval: str = ""
    unlike_prior_module: str = ""


def history_of(mean: Tensor, prior_mean: Tensor) -> History:
    norm = float(mean.norm())
    return History(float((mean - prior_mean).norm()) / norm if norm else math.inf)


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


def unlike_prior_module(prior: nn.Module, template: Network, x: Tensor) -> str:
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
    return "" if same else listed(unequal) or "what they compute from the same weights"
