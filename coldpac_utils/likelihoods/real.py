"""What the likelihoods of real-valued targets share. Their first outputs are the means."""

import torch
from torch import Tensor

from coldpac_utils.checks import positive
from coldpac_utils.likelihoods.interface import BoundedLoss, Likelihood, Prediction


def normals(uniforms: Tensor) -> Tensor:
    return torch.special.ndtri(uniforms.clamp_min(1e-9))


class RealValued(Likelihood):
    error_name, error_power, baseline_name = "rmse", 0.5, "a refitted noise"
    takes_logits, predicts_variance = False, True
    outputs_per_target = 1

    def targets(self, y: Tensor, outputs: Tensor, argument: str) -> Tensor:
        y, width = y.reshape(len(y), -1), self.flattened(outputs).shape[1]
        if (needed := self.outputs_per_target * y.shape[1]) != width:
            raise ValueError(
                f"The targets in {argument} have {y.shape[1]} values per example, for which "
                f'"{self.name}" needs {needed} output(s), but the model gives {width}.'
            )
        return y.to(outputs)

    def averaged(self, transposed: Tensor, y: Tensor) -> Tensor:
        return transposed[..., : y.shape[1], :]

    def truth(self, y: Tensor, dtype: torch.dtype, rows: int) -> Tensor:
        return y.T.to(dtype)

    def errors(self, averaged: Tensor, y: Tensor) -> tuple[Tensor, None]:
        return (averaged - y.T).square_().flatten(-2), None

    def watched(self, averaged: Tensor, log_likelihoods: Tensor) -> Tensor:
        return averaged[..., 0, :]

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs[..., : outputs.shape[-1] // self.outputs_per_target]

    def epistemic(self, mean: Tensor, spread: Tensor, aleatoric: Tensor) -> Tensor:
        return spread

    def prediction(self, mean: Tensor, spread: Tensor, aleatoric: Tensor) -> Prediction:
        return mean, spread + aleatoric

    def bounded_loss(
        self, name: str, width: int, smoothing: float, clip: float | None
    ) -> BoundedLoss:
        if name != "clipped" or clip is None:
            raise ValueError(
                'Regression needs loss="clipped" and clip=c, which certify min(|y - f| / c, 1). '
                "Choose c, in the target's units, without looking at data."
            )
        c = positive("clip", clip)
        return BoundedLoss(
            lambda outputs, y: (self.expected(outputs) - y).abs().mean(-1) / c,
            f"the expected min(|y − f| / {c:g}, 1) of a network drawn afresh for each prediction",
            trivial=1.0,
            chosen_blindly="clip",
        )
