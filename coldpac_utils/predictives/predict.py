"""Chooses a predictive, and averages its outputs for new inputs."""

from collections.abc import Sequence
from itertools import islice

from torch import Tensor

from coldpac_utils.checks import limited, one_of, whole
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.frozen import shortened
from coldpac_utils.network.gradient_check import check_gradients
from coldpac_utils.network.likelihoods import Gaussian
from coldpac_utils.network.network import Network
from coldpac_utils.predictives import Predictive
from coldpac_utils.predictives.linearised import FEW_OUTPUTS, GaussianPredictive, summarised_outputs
from coldpac_utils.predictives.moments import Moments
from coldpac_utils.predictives.sampled import SampledPredictive
from coldpac_utils.predictives.shared_trunk import SharedTrunkPredictive
from coldpac_utils.predictives.tangent import TangentPredictive
from coldpac_utils.progress import progress
from coldpac_utils.weights.gaussian import GaussianWeights


def check_options(kind: str, batch_size: int | None) -> int | None:
    """Refuse an unknown kind of predictive, and return the batch size."""
    one_of("predictive", kind, ("sampled", "linearised"))
    return None if batch_size is None else whole("batch_size", batch_size)


def has_closed_form(template: Network, batches: Batches, kind: str) -> bool:
    """Whether no draws are needed. It refuses to linearise a model whose gradients are wrong."""
    if kind == "linearised":
        check_gradients(template, batches.probe)
    return kind == "linearised" and isinstance(template.likelihood, Gaussian)


def predictive_for(
    template: Network,
    batches: Batches,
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
    if network.width(batches.probe) <= FEW_OUTPUTS:
        return GaussianPredictive(network, batches, weights, lams, batch_size)
    return TangentPredictive(network, batches, batch_size)


def overflow_error(lam: float) -> OverflowError:
    return OverflowError(
        f"At lam={lam:g} the sampled networks give NaN or infinite outputs. Use a smaller "
        "prior_var or a larger lam, or convert the model with model.double()."
    )


def variances(_mean: Tensor, _y: Tensor, covariance: Tensor) -> Tensor:
    return covariance.diagonal(dim1=1, dim2=2).clone()  # A view would keep the whole matrices.


def predictive_moments(
    template: Network,
    weights: GaussianWeights,
    batches: Batches,
    draws: int,
    seed: int,
    kind: str,
    batch_size: int | None,
    *,
    entropies: bool = False,
) -> Moments:
    draws, batch_size = limited("draws", draws), check_options(kind, batch_size)
    template, batches = shortened(template, batches, batch_size)
    likelihood, lams = template.likelihood, [weights.lam]
    if has_closed_form(template, batches, kind):
        assert isinstance(likelihood, Gaussian)
        network = template.holding(weights.mean)
        mean, [spread] = summarised_outputs(network, batches, weights, lams, variances, batch_size)
        return Moments.exact(likelihood, mean, spread)
    predictive = predictive_for(template, batches, weights, lams, kind, batch_size)
    moments, each = Moments(likelihood, entropies=entropies), predictive.outputs(weights, seed)
    for outputs in progress(islice(each, draws), "predicting", "draw", draws):
        moments.add(outputs.to(weights.mean))
    if not moments.mean.isfinite().all():
        raise overflow_error(weights.lam)
    return moments
