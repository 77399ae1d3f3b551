"""Chooses a predictive, and averages its outputs for new inputs."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from coldpac_utils.checks import one_of, whole
from coldpac_utils.network.batches import InMemory
from coldpac_utils.network.gradient_check import check_gradients
from coldpac_utils.network.likelihoods import Categorical, Gaussian
from coldpac_utils.network.network import Network, widened
from coldpac_utils.predictives import Predictive
from coldpac_utils.predictives.linearised import FEW_OUTPUTS, GaussianPredictive, summarised_outputs
from coldpac_utils.predictives.sampled import SampledPredictive
from coldpac_utils.predictives.shared_trunk import SharedTrunkPredictive
from coldpac_utils.predictives.tangent import TangentPredictive
from coldpac_utils.weights.gaussian import GaussianWeights


def check_options(template: Network, x: Tensor, kind: str, batch_size: int | None) -> int | None:
    """Refuse a kind of predictive that the model cannot have, and return the batch size."""
    if one_of("predictive", kind, ("sampled", "linearised")) == "linearised":
        check_gradients(template, x)
    return None if batch_size is None else whole("batch_size", batch_size)


def predictive_for(
    template: Network,
    batches: InMemory,
    weights: GaussianWeights,
    lams: Sequence[float],
    kind: str,
    batch_size: int | None,
    *,
    share_trunk: bool = False,
) -> Predictive[GaussianWeights]:
    """Do once the work that every λ in `lams` shares.

    With `share_trunk`, one draw of the sampled predictive may hold several networks.
    """
    network = template.holding(weights.mean)
    if kind == "sampled":
        share_trunk &= all(len(block.names) == 1 for block in weights.blocks)
        if share_trunk and (found := SharedTrunkPredictive.if_suited(network, batches, batch_size)):
            return found
        return SampledPredictive(network, batches, batch_size)
    if network.width(batches.x) <= FEW_OUTPUTS:
        return GaussianPredictive(network, batches, weights, lams, batch_size)
    return TangentPredictive(network, batches, batch_size)


def overflow_error(lam: float) -> OverflowError:
    return OverflowError(
        f"At lam={lam:g} the sampled networks give NaN or infinite outputs. Use a smaller "
        "prior_var or a larger lam, or convert the model with model.double()."
    )


def _variances(_mean: Tensor, _y: Tensor, covariance: Tensor) -> Tensor:
    return covariance.diagonal(dim1=1, dim2=2).clone()  # A view would keep the whole matrices.


def predict(
    template: Network,
    weights: GaussianWeights,
    x: Tensor,
    draws: int,
    seed: int,
    kind: str,
    batch_size: int | None,
) -> Tensor | tuple[Tensor, Tensor]:
    draws, batch_size = whole("draws", draws), check_options(template, x, kind, batch_size)
    likelihood, batches, lams = template.likelihood, InMemory(x), [weights.lam]
    if kind == "linearised" and isinstance(likelihood, Gaussian):
        network = template.holding(weights.mean)
        centre, [spread] = summarised_outputs(
            network, batches, weights, lams, _variances, batch_size
        )
        return centre, spread + likelihood.noise_var
    predictive = predictive_for(template, batches, weights, lams, kind, batch_size)
    mean: Any = 0.0
    squares: Any = 0.0
    for count, outputs in enumerate(islice(predictive.outputs(weights, seed), draws), 1):
        value = widened(outputs.softmax(1) if isinstance(likelihood, Categorical) else outputs)
        value = value.contiguous()  # Some predictives store the examples last.
        step = value - mean  # Welford's update keeps a cold posterior's spread above rounding.
        mean = mean + step / count
        squares = squares + step * (value - mean)
    if not torch.isfinite(mean).all():
        raise overflow_error(weights.lam)
    if isinstance(likelihood, Categorical):
        return mean.to(weights.mean)
    return mean.to(weights.mean), (squares / draws + likelihood.noise_var).to(weights.mean)
