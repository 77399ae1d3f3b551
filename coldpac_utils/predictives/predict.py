"""Model averages for new inputs."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from coldpac_utils.checks import one_of, whole
from coldpac_utils.network.batches import as_tensor
from coldpac_utils.network.likelihoods import Categorical
from coldpac_utils.network.network import first_rows, widened
from coldpac_utils.predictives.linearised import MAX_COVARIANCE_WIDTH, GaussianPredictive
from coldpac_utils.predictives.sampled import SampledPredictive
from coldpac_utils.predictives.shared_trunk import HeadAveragedPredictive
from coldpac_utils.predictives.tangent import TangentPredictive

if TYPE_CHECKING:
    from coldpac_utils.posteriors.posterior import Posterior

Predictive = SampledPredictive | HeadAveragedPredictive | GaussianPredictive | TangentPredictive


def predictive_for(
    posterior: "Posterior",
    x: Tensor,
    lams: Sequence[float],
    kind: str,
    batch_size: int | None,
    *,
    average_head: bool = False,
) -> Predictive:
    """Do once the work that every λ in `lams` shares.

    With `average_head`, one draw of the sampled predictive may hold several networks.
    """
    one_of("predictive", kind, ("sampled", "linearised"))
    if batch_size is not None:
        batch_size = whole("batch_size", batch_size)
    if kind == "sampled":
        if average_head and (found := HeadAveragedPredictive.if_exact(posterior, x, batch_size)):
            return found
        return SampledPredictive(posterior, x, batch_size)
    if posterior.network(first_rows(x, 2)).shape[1] <= MAX_COVARIANCE_WIDTH:
        return GaussianPredictive(posterior, x, lams, batch_size)
    return TangentPredictive(posterior, x, batch_size)


def overflow_error(lam: float) -> OverflowError:
    return OverflowError(
        f"At lam={lam:g} the sampled networks give NaN or infinite outputs. Use a smaller "
        "prior_var or a larger lam, or convert the model with model.double()."
    )


def predict(
    posterior: "Posterior", x: Any, draws: int, seed: int, kind: str, batch_size: int | None
) -> Tensor | tuple[Tensor, Tensor]:
    draws = whole("draws", draws)
    x = posterior.network.inputs(as_tensor(x, "The inputs in x"), "x")
    likelihood = posterior.network.likelihood
    predictive = predictive_for(posterior, x, [posterior.lam], kind, batch_size)
    if isinstance(predictive, GaussianPredictive) and not isinstance(likelihood, Categorical):
        variance = predictive.covariances[posterior.lam].diagonal(dim1=1, dim2=2)
        return predictive.mean, variance + likelihood.noise_var
    mean: Any = 0.0
    squares: Any = 0.0
    for count, outputs in enumerate(islice(predictive.outputs(posterior, seed), draws), 1):
        value = widened(outputs.softmax(1) if isinstance(likelihood, Categorical) else outputs)
        value = value.contiguous()  # some predictives hold the examples last
        step = value - mean  # Welford's update: a cold posterior's spread survives rounding
        mean = mean + step / count
        squares = squares + step * (value - mean)
    if not torch.isfinite(mean).all():
        raise overflow_error(posterior.lam)
    if isinstance(likelihood, Categorical):
        return mean.to(posterior.mean)
    return mean.to(posterior.mean), (squares / draws + likelihood.noise_var).to(posterior.mean)
