"""A loss that the user gives as a function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from coldpac_utils.likelihoods.tagging import IGNORED
from coldpac_utils.network.behaviour import REJECTIONS

_CALL = "It is called as loss(outputs, y) on a batch, and must return a number for each row"
_PROBED_ROWS = 4


@dataclass(frozen=True)
class OwnLoss:
    """Calls the function with outputs and targets in the shapes that the user knows.

    Attributes:
        outputs: Some of the model's outputs, as it returns them.
        y: The targets, as they were given.
        strict: Whether a value outside [0, 1] is refused. Only made-up outputs are excused.
    """

    function: Callable[[Tensor, Tensor], Any]
    outputs: Tensor
    y: Tensor
    strict: bool = True

    def __call__(self, flat: Tensor, y: Tensor) -> Tensor:
        rows, shape = len(flat), self.outputs.shape[1:]
        # A single logit has been given a zero in front.
        outputs = flat[:, 1:] if shape.numel() == 1 < flat.shape[1] else flat
        outputs = outputs.reshape(rows, *[-1][: len(shape)], *shape[1:])
        outputs = outputs.to(self.outputs.dtype, copy=True)
        # As indices, bytes and booleans would be masks.
        kind = self.y.dtype if self.y.is_floating_point() else torch.int64
        targets = y.reshape(rows, *self.y.shape[1:]).to(kind, copy=True)
        if (
            outputs.ndim == 3
            and targets.ndim == 2
            and (targets[:, outputs.shape[1] :] == IGNORED).all()
        ):
            targets = targets[:, : outputs.shape[1]]  # Longer batches have made the labels longer.
        try:
            losses = torch.as_tensor(self.function(outputs, targets)).to(flat)
        except REJECTIONS as error:
            raise ValueError(
                f"loss raised {type(error).__name__}: {error}. {_CALL}. Here outputs has the shape "
                f"{tuple(outputs.shape)}, and y {tuple(targets.shape)}."
            ) from error
        if losses.shape not in [(rows,), (rows, 1)] and not (rows == 1 and losses.ndim == 0):
            raise ValueError(
                f"loss returned the shape {tuple(losses.shape)} for outputs of the shape "
                f"{tuple(outputs.shape)} and y of {tuple(targets.shape)}. {_CALL}, not their mean."
            )
        losses = losses.reshape(rows)
        # An output that has overflowed is no fault of the function, and will get the worst loss.
        wrong = ~((losses >= 0) & (losses <= 1)) & flat.isfinite().all(1)
        if self.strict and wrong.any():
            raise ValueError(
                f"loss returned {float(losses[wrong][0]):.9g}, and every bound needs values in "
                "[0, 1], with no NaN. Divide by the worst cost, or clamp at one that you choose "
                "without the sample."
            )
        return losses

    def check_rows_are_independent(self, flat: Tensor, y: Tensor) -> None:
        """Refuse a function that draws random numbers, or scales by its batch's largest value."""
        losses = self(flat, y)
        for row in range(0, len(flat), max(1, len(flat) // _PROBED_ROWS)):
            alone = self(flat[[row, row]], y[[row, row]])
            if not torch.allclose(alone, losses[row], rtol=0, atol=1e-4, equal_nan=True):
                raise ValueError(
                    "loss gives a row another value from call to call, or in another batch. Let it "
                    "depend on that row's output and target alone."
                )
