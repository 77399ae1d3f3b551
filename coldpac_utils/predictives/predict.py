"""Chooses a predictive, and averages its outputs for new inputs."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor

from coldpac_utils.checks import one_of, whole
from coldpac_utils.likelihoods.interface import ClosedForm
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.frozen import cut_frozen_layers
from coldpac_utils.network.gradient_check import check_gradients
from coldpac_utils.network.network import Network
from coldpac_utils.predictives import Predictive
from coldpac_utils.predictives.linearised import FEW_OUTPUTS, GaussianPredictive, summarised_outputs
from coldpac_utils.predictives.moments import Moments
from coldpac_utils.predictives.sampled import SampledPredictive
from coldpac_utils.predictives.shared_trunk import SharedTrunkPredictive
from coldpac_utils.predictives.tangent import TangentPredictive
from coldpac_utils.predictives.vectorised import MOST_ACTIVATIONS, VectorisedPredictive, vmap_agrees
from coldpac_utils.progress import progress
from coldpac_utils.weights import Weights
from coldpac_utils.weights.gaussian import GaussianWeights
from coldpac_utils.weights.listed import ListedWeights

_STACKED_FLOATS = 2**18
_KEPT_FLOATS = 2**22  # Draws that fit in this many numbers are kept for the next prediction.


def check_options(kind: str, batch_size: int | None) -> int | None:
    """Refuse an unknown kind of predictive, and return the batch size."""
    one_of("predictive", kind, ("sampled", "linearised"))
    return None if batch_size is None else whole("batch_size", batch_size)


def closed_form(template: Network, batches: Batches, kind: str) -> ClosedForm | None:
    """The way to need no draws, if any. It refuses to linearise a model with wrong gradients."""
    if kind != "linearised":
        return None
    check_gradients(template, batches.probe)
    return template.likelihood.closed_form()


def sampled_predictive(
    template: Network, batches: Batches, batch_size: int | None, also: tuple[str, ...] = ()
) -> Predictive[Weights]:
    with template.borrowed() as network:
        small = len(batches) * max(network.activations(batches.probe)) <= MOST_ACTIVATIONS
    if small and batch_size is None and not also and vmap_agrees(template, batches.probe):
        return VectorisedPredictive(template, batches)
    return SampledPredictive(template.copy_with_weights(), batches, batch_size, also)


def predictive_for(
    template: Network,
    batches: Batches,
    weights: Any,
    lams: Sequence[float],
    kind: str,
    batch_size: int | None,
    *,
    share_trunk: bool = False,
) -> Predictive[Any]:
    """Do once the work that every λ in `lams` shares.

    With `share_trunk`, one draw of the sampled predictive may hold several networks. That and the
    linearised predictive need Gaussian `weights`.
    """
    if kind == "sampled":
        if share_trunk and all(len(block.names) == 1 for block in weights.blocks):
            network = template.copy_with_weights(weights.mean)
            if found := SharedTrunkPredictive.if_suited(network, batches, batch_size):
                return found
        return sampled_predictive(template, batches, batch_size, weights.also)
    network = template.copy_with_weights(weights.mean)
    if network.width(batches.probe) <= FEW_OUTPUTS and not network.likelihood.by_position:
        return GaussianPredictive(network, batches, weights, lams, batch_size)
    return TangentPredictive(network, batches, batch_size)


def overflow_error(where: str = "") -> OverflowError:
    return OverflowError(
        f"{where}Some drawn networks give NaN or infinite outputs. Use a smaller prior_var or a "
        "larger lam, leave out a chain that blew up, or convert the model with model.double()."
    )


def in_stacks(outputs: Iterator[Tensor]) -> Iterator[Tensor]:
    """Several draws' outputs at once, so that small ones take few operations."""
    for first in outputs:
        yield torch.stack([first, *islice(outputs, _STACKED_FLOATS // first.numel())])


def _variances(_mean: Tensor, _y: Tensor, covariance: Tensor) -> Tensor:
    return covariance.diagonal(dim1=1, dim2=2).clone()  # A view would keep the whole matrices.


def _kept(template: Network, weights: GaussianWeights, draws: int, seed: int) -> Weights:
    """For a few rows, drawing the weights would take longer than using them."""
    key = id(weights.blocks), id(weights.mean), weights.lam, draws, seed
    if (kept := template.prepared.kept.get("draws")) is None or kept[0] != key:
        rows = torch.stack(list(islice(chain.from_iterable(weights.draws(seed)), draws)))
        # Holding `weights` keeps its ids from being used again.
        kept = key, weights, ListedWeights(rows, torch.arange(draws), rows.device)
        template.prepared.kept["draws"] = kept
    return kept[2]  # type: ignore[no-any-return]


def predictive_moments(
    template: Network,
    weights: Any,
    batches: Batches,
    draws: int,
    seed: int,
    kind: str,
    batch_size: int | None,
    *,
    doubt: bool = False,
) -> Moments:
    batch_size, seed = check_options(kind, batch_size), whole("seed", seed, least=0)
    if not weights.also:
        template, batches = cut_frozen_layers(template, batches, batch_size)
    is_gaussian = isinstance(weights, GaussianWeights)
    lams = [weights.lam] if is_gaussian else []
    if closed_form(template, batches, kind):
        network = template.copy_with_weights(weights.mean)
        mean, [spread] = summarised_outputs(network, batches, weights, lams, _variances, batch_size)
        return Moments.exact(template.likelihood, mean, spread)
    predictive = predictive_for(template, batches, weights, lams, kind, batch_size)
    if is_gaussian and kind == "sampled" and draws * len(weights.mean) <= _KEPT_FLOATS:
        weights = _kept(template, weights, draws, seed)
    moments, each = Moments(template.likelihood, doubt=doubt), predictive.outputs(weights, seed)
    for outputs in in_stacks(iter(progress(islice(each, draws), "predicting", "draw", draws))):
        moments.add(outputs)
    if not moments.mean.isfinite().all():
        raise overflow_error()
    return moments
