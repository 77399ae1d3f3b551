"""A class for each position of an example, such as a token or a pixel.

An example's outputs are its positions' logits, one position after another. Its labels may run past
the length of its own batch, where they do not count.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from coldpac_utils.likelihoods.categorical import Categorical, class_indices
from coldpac_utils.likelihoods.interface import BoundedLoss, Likelihood

IGNORED = -100  # This label does not count, as in torch's cross-entropy.
_MOST_PASSES = 256  # An exact curvature takes a backward pass for each position and class.
_EACH = Categorical()
_SHAPES = (
    "A label for each position needs logits (rows, ..., classes) and labels (rows, ...). If the "
    "classes come second, give output=lambda out: out.movedim(1, -1). For one label in each row, "
    "pool or select the position to classify."
)


@dataclass(frozen=True)
class Tagging(Likelihood):
    classes: int = 0
    name = "classification"
    by_position = True
    loss_is_mean_over = "each example's labelled positions"

    @classmethod
    def for_outputs(cls, outputs: Tensor) -> Self | None:
        return cls(outputs.shape[-1]) if sum(size > 1 for size in outputs.shape[1:]) > 1 else None

    def targets(self, y: Tensor, outputs: Tensor, argument: str) -> Tensor:
        ours, theirs = tuple(y.shape[1:]), tuple(outputs.shape[1:-1])
        # Another batch may be longer than the one that gave these outputs.
        if len(ours) != len(theirs) or ours[1:] != theirs[1:] or ours < theirs:
            raise ValueError(
                f"The model returns {tuple(outputs.shape[1:])} values per example, and the labels "
                f"in {argument} have the shape {ours}. {_SHAPES}"
            )
        if (y == IGNORED).all():
            raise ValueError(f"All the labels in {argument} are {IGNORED}, so none of them counts.")
        class_indices(y[y != IGNORED], self.classes, argument)
        return y.flatten(1).to(outputs.device, torch.int64)

    def _cut(self, y: Tensor, width: int) -> Tensor:
        """The labels of the positions that outputs of this width have."""
        positions = width // self.classes
        if positions > y.shape[1] or (y[:, positions:] != IGNORED).any():
            raise ValueError(f"The model's positions are not those of the labels. {_SHAPES}")
        return y[:, :positions]

    def _counted(self, transposed: Tensor, y: Tensor) -> Tensor:
        """(..., classes, terms), in the order of ``y[y != IGNORED]``."""
        counts = self._cut(y, transposed.shape[-2]) != IGNORED
        return transposed.mT.unflatten(-1, (-1, self.classes))[..., counts, :].mT

    def log_likelihoods(self, transposed: Tensor, y: Tensor) -> Tensor:
        return _EACH.log_likelihoods(self._counted(transposed, y), y[y != IGNORED])

    def by_example(self, terms: Tensor, y: Tensor) -> Tensor:
        examples = (y != IGNORED).nonzero()[:, 0].to(terms.device)
        return terms.new_zeros(*terms.shape[:-1], len(y)).index_add(-1, examples, terms)

    def hessian_root(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The positions are independent, so the root is block-diagonal."""
        counts = self._cut(y, outputs.shape[1]) != IGNORED
        blocks = _EACH.hessian_root(outputs.reshape(-1, self.classes), y).unflatten(0, counts.shape)
        unit = torch.eye(counts.shape[1]).to(outputs)
        whole = torch.einsum("ntrc,nt,ts->ntrsc", blocks, counts.to(outputs), unit)
        return whole.reshape(len(outputs), -1, outputs.shape[1])

    def sampled_root(self, outputs: Tensor, y: Tensor, uniforms: Tensor) -> Tensor:
        """One row serves all positions, since their slopes are independent and have mean zero."""
        counts = self._cut(y, outputs.shape[1]) != IGNORED
        uniforms = uniforms[..., : counts.shape[1]].mT.flatten(0, 1)[..., None]
        slopes = _EACH.sampled_root(outputs.reshape(-1, self.classes), y, uniforms)
        slopes = slopes.unflatten(0, counts.shape).mul_(counts[..., None, None])
        return slopes.transpose(1, 2).flatten(2)

    def rank(self, width: int) -> int:
        return width // self.classes * (self.classes - 1)

    def default_mc_samples(self, y: Tensor) -> int | None:
        return 1 if self.rank(y.shape[1] * self.classes) > _MOST_PASSES else None

    def averaged(self, transposed: Tensor, y: Tensor) -> Tensor:
        return self._counted(transposed, y).softmax(-2)

    def truth(self, y: Tensor, dtype: torch.dtype, rows: int) -> Tensor:
        return _EACH.truth(y[y != IGNORED], dtype, rows)

    def errors(self, averaged: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return _EACH.errors(averaged, y[y != IGNORED])

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(-1, (-1, self.classes)).softmax(-1)

    def aleatoric(self, expected: Tensor, outputs: Tensor) -> Tensor:
        return _EACH.aleatoric(expected, outputs)

    def served(self, outputs: Tensor) -> Tensor:
        return _EACH.served(outputs.unflatten(-1, (-1, self.classes)))

    def bounded_loss(
        self, name: str, width: int, smoothing: float, clip: float | None
    ) -> BoundedLoss:
        """The sequences are the independent examples. One with no labels gets the worst loss."""
        of_one = _EACH.bounded_loss(name, self.classes, smoothing, clip)

        def of_sequence(outputs: Tensor, y: Tensor) -> Tensor:
            y = self._cut(y, outputs.shape[-1])
            losses = of_one(outputs.unflatten(-1, (-1, self.classes)), y.clamp_min(0))
            return (losses * (y != IGNORED)).sum(-1) / (y != IGNORED).sum(-1)

        subject = f"{of_one.subject}, as a mean over {self.loss_is_mean_over}"
        return replace(of_one, per_example=of_sequence, subject=subject)
