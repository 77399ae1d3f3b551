"""One class for each example, with the softmax of the outputs as its probabilities."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from coldpac_utils.checks import failure_probability, one_of
from coldpac_utils.likelihoods.interface import BoundedLoss, Likelihood

ERROR = BoundedLoss(
    lambda outputs, y: outputs.argmax(-1) != y,
    "the error rate of a network drawn afresh for each prediction (the Gibbs risk)",
    trivial=1.0,
)


def class_indices(y: Tensor, classes: int, argument: str) -> Tensor:
    if y.is_floating_point() and not torch.equal(y, y.round()):
        raise ValueError(f"The labels in {argument} are not whole numbers.")
    if (labels := y.long()).min() < 0 or labels.max() >= classes:
        raise ValueError(
            f"The labels in {argument} run from {int(labels.min())} to {int(labels.max())}, "
            f"but the model has {classes} classes: number them 0 to {classes - 1}."
        )
    return labels


def _log_probability(outputs: Tensor, y: Tensor) -> Tensor:
    return outputs.log_softmax(-1).gather(-1, y[..., None])[..., 0]


@dataclass(frozen=True)
class Categorical(Likelihood):
    name = "classification"
    ignores_shift = True

    def flattened(self, outputs: Tensor) -> Tensor:
        """One logit z means the logits (0, z)."""
        outputs = super().flattened(outputs)
        return functional.pad(outputs, (1, 0)) if outputs.shape[1] == 1 else outputs

    def targets(self, y: Tensor, outputs: Tensor, argument: str) -> Tensor:
        if y.numel() != len(y):
            raise ValueError(
                f"The labels in {argument} have shape {tuple(y.shape)}; give one class index per "
                "example (for one-hot labels, y.argmax(1))."
            )
        classes = self.flattened(outputs).shape[1]
        return class_indices(y.reshape(-1), classes, argument).to(outputs.device)

    def log_likelihoods(self, transposed: Tensor, y: Tensor) -> Tensor:
        index = y.expand(*transposed.shape[:-2], 1, -1)
        return transposed.log_softmax(-2).gather(-2, index)[..., 0, :]

    def hessian_root(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Rows r with Σ r rᵀ = diag(p) − p pᵀ.

        This closed-form Cholesky factor (Tanabe and Sagae, 1992) has one row fewer than the
        symmetric root, which saves a backward pass.
        """
        p = outputs.softmax(-1)
        tails = p.flip(-1).cumsum(-1).flip(-1).clamp_min(torch.finfo(p.dtype).tiny)
        from_here, after = tails[:, :-1], tails[:, 1:]
        unit = torch.eye(p.shape[1], dtype=p.dtype, device=p.device)[:-1]
        rows = unit - (p[:, None, :] / after[:, :, None]).triu(1)
        return (p[:, :-1] * (after / from_here)).sqrt()[:, :, None] * rows

    def sampled_root(self, outputs: Tensor, y: Tensor, uniforms: Tensor) -> Tensor:
        p = outputs.softmax(-1)
        labels = torch.searchsorted(p.cumsum(-1), uniforms[..., 0].contiguous())
        labels = labels.clamp_max(p.shape[1] - 1)[..., None]
        slopes = p[:, None].repeat(1, uniforms.shape[1], 1)
        return slopes.scatter_(2, labels, slopes.gather(2, labels) - 1)

    def averaged(self, transposed: Tensor, y: Tensor) -> Tensor:
        return transposed.softmax(-2)

    def truth(self, y: Tensor, dtype: torch.dtype, rows: int) -> Tensor:
        return (torch.arange(rows, device=y.device)[:, None] == y).to(dtype)

    def errors(self, averaged: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Of tied classes the first wins. max() would say the same, but does not vectorise."""
        best, classes = averaged.amax(-2, keepdim=True), averaged.shape[-2]
        countdown = torch.arange(classes, 0, -1, dtype=best.dtype, device=best.device)[:, None]
        marks = torch.eq(averaged, best, out=torch.empty_like(averaged)).mul_(countdown)
        return (classes - marks.amax(-2).long() != y).to(averaged.dtype), best.squeeze(-2)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def aleatoric(self, expected: Tensor, outputs: Tensor) -> Tensor:
        return torch.special.entr(expected).sum(-1)

    def served(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1).logsumexp(0) - math.log(outputs.shape[0])

    def bounded_loss(
        self, name: str, width: int, smoothing: float, clip: float | None
    ) -> BoundedLoss:
        one_of("loss, for classification,", name, ("error", "average_error", "nll"))
        if clip is not None:
            raise ValueError("clip is for regression; leave it out for classification.")
        if name == "error":
            return replace(ERROR, trivial=1 - 1 / width)
        if name == "average_error":
            # Where the average errs it gives the true class at most ½, so Markov costs a factor 2.
            return BoundedLoss(
                lambda outputs, y: -_log_probability(outputs, y).expm1(),
                "the error rate of the softmax averaged over the whole posterior",
                trivial=1 - 1 / width,
                scale=2.0,
            )
        epsilon = failure_probability(smoothing, "smoothing")
        worst = math.log(width / epsilon)

        def smoothed_nll(outputs: Tensor, y: Tensor) -> Tensor:
            p = _log_probability(outputs, y).exp()
            return -((1 - epsilon) * p + epsilon / width).log() / worst

        return BoundedLoss(
            smoothed_nll,
            f"the NLL, in nats, of the averaged softmax mixed with {epsilon:g} of the uniform "
            "distribution",
            trivial=math.log(width),
            scale=worst,
            chosen_blindly="smoothing",
        )

    def by_hand(self) -> Self:
        return self

    def encoded(self, y: Tensor, width: int) -> Tensor:
        return functional.one_hot(y, width)

    def total_and_slope(
        self, outputs: Tensor, y: Tensor, needs_total: bool
    ) -> tuple[Tensor, Tensor]:
        total = (outputs.log_softmax(-2) * y).sum(-2) if needs_total else outputs.new_empty(0)
        # Far smaller probabilities would be denormal numbers, which a CPU handles slowly.
        odds = outputs.sub_(outputs.amax(-2, keepdim=True)).clamp_min_(-40).exp_()
        return total, torch.addcdiv(y, odds, odds.sum(-2, keepdim=True), value=-1)
