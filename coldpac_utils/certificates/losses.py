"""The losses that can be certified. Each lies in [0, 1] for one draw and one example."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from coldpac_utils.checks import failure_probability, one_of, positive
from coldpac_utils.network.likelihoods import Categorical, Likelihood


@dataclass(frozen=True)
class BoundedLoss:
    per_example: Callable[[Tensor, Tensor], Tensor]  # of (outputs, targets)
    subject: str  # what `scale` times its Gibbs risk bounds
    trivial: float  # what guessing achieves, in the subject's units
    scale: float = 1.0
    chosen_blindly: str | None = None  # a setting that must not depend on the sample

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        """A draw that overflows has made no prediction, and gets the worst loss."""
        losses = self.per_example(outputs, y).to(outputs.dtype)
        return torch.where(outputs.isfinite().all(-1), losses, 1.0).nan_to_num(1.0).clamp(0, 1)


ERROR = BoundedLoss(
    lambda outputs, y: outputs.argmax(-1) != y,
    "the error rate of a network drawn afresh for each prediction (the Gibbs risk)",
    trivial=1.0,
)


def bounded_loss(
    name: str, likelihood: Likelihood, width: int, *, smoothing: float, clip: float | None
) -> BoundedLoss:
    if not isinstance(likelihood, Categorical):
        if name != "clipped" or clip is None:
            raise ValueError(
                'Regression needs loss="clipped" and clip=c, which certify min(|y - f| / c, 1). '
                "Choose c, in the target's units, without looking at data."
            )
        c = positive("clip", clip)
        return BoundedLoss(
            lambda outputs, y: (outputs - y).abs().mean(-1) / c,
            f"the expected min(|y − f| / {c:g}, 1) of a network drawn afresh for each prediction",
            trivial=1.0,
            chosen_blindly="clip",
        )
    one_of("loss, for classification,", name, ("error", "average_error", "nll"))
    if clip is not None:
        raise ValueError("clip is for regression; leave it out for classification.")
    if name == "error":
        return replace(ERROR, trivial=1 - 1 / width)
    if name == "average_error":
        # Where the average errs it gives the true class at most ½, so Markov costs a factor 2.
        return BoundedLoss(
            lambda outputs, y: -likelihood.log_likelihood(outputs, y).expm1(),
            "the error rate of the softmax averaged over the whole posterior",
            trivial=1 - 1 / width,
            scale=2.0,
        )
    epsilon = failure_probability(smoothing, "smoothing")
    worst = math.log(width / epsilon)

    def smoothed_nll(outputs: Tensor, y: Tensor) -> Tensor:
        p = likelihood.log_likelihood(outputs, y).exp()
        return -((1 - epsilon) * p + epsilon / width).log() / worst

    return BoundedLoss(
        smoothed_nll,
        f"the NLL, in nats, of the averaged softmax mixed with {epsilon:g} of the uniform "
        "distribution",
        trivial=math.log(width),
        scale=worst,
        chosen_blindly="smoothing",
    )
