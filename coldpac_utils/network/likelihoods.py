"""The categorical and Gaussian likelihoods. Outputs are (..., examples, width) throughout."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor


@dataclass(frozen=True)
class Categorical:
    name: ClassVar[str] = "classification"

    def targets(self, y: Tensor, outputs: Tensor, argument: str) -> Tensor:
        """Check `y` against some of the model's outputs, and return int64 labels."""
        classes = outputs.shape[-1]
        if y.numel() != len(y):
            raise ValueError(
                f"The labels in {argument} have shape {tuple(y.shape)}; give one class index per "
                "example (for one-hot labels, y.argmax(1))."
            )
        if y.is_floating_point() and not torch.equal(y, y.round()):
            raise ValueError(
                f"The labels in {argument} are not whole numbers. For real-valued targets, fit "
                'with likelihood="regression".'
            )
        labels = y.reshape(-1).long()
        if labels.min() < 0 or labels.max() >= classes:
            raise ValueError(
                f"The labels in {argument} run from {int(labels.min())} to {int(labels.max())}, "
                f"but the model has {classes} classes: number them 0 to {classes - 1}."
            )
        return labels.to(outputs.device)

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        index = y[:, None].expand(*outputs.shape[:-1], 1)
        return outputs.log_softmax(-1).gather(-1, index)[..., 0]

    def hessian_root(self, outputs: Tensor) -> Tensor:
        """Rows r with Σ r rᵀ = diag(p) − p pᵀ, shaped (examples, classes − 1, classes).

        This closed-form Cholesky factor (Tanabe and Sagae, 1992) has one row fewer than the
        symmetric root, which saves a backward pass.
        """
        p = outputs.softmax(-1)
        tails = p.flip(-1).cumsum(-1).flip(-1).clamp_min(torch.finfo(p.dtype).tiny)
        from_here, after = tails[:, :-1], tails[:, 1:]
        unit = torch.eye(p.shape[1], dtype=p.dtype, device=p.device)[:-1]
        rows = unit - (p[:, None, :] / after[:, :, None]).triu(1)
        return (p[:, :-1] * (after / from_here)).sqrt()[:, :, None] * rows

    def sampled_root(self, outputs: Tensor, uniforms: Tensor) -> Tensor:
        """Rows whose Σ r rᵀ is the Hessian on average: gradients at labels the model draws."""
        p = outputs.softmax(-1)
        labels = torch.searchsorted(p.cumsum(-1), uniforms).clamp_max(p.shape[1] - 1)
        drawn = torch.nn.functional.one_hot(labels, p.shape[1])
        return (p[:, None, :] - drawn) / math.sqrt(uniforms.shape[1])


@dataclass(frozen=True)
class Gaussian:
    noise_var: float
    name: ClassVar[str] = "regression"

    def targets(self, y: Tensor, outputs: Tensor, argument: str) -> Tensor:
        """Check `y` against some of the model's outputs, and return it as (examples, width)."""
        y = y.reshape(len(y), -1)
        if y.shape[1] != outputs.shape[-1]:
            raise ValueError(
                f"The targets in {argument} have {y.shape[1]} values per example but the model "
                f'gives {outputs.shape[-1]}. For class labels, use likelihood="classification".'
            )
        return y.to(outputs)

    def log_likelihood(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.log_density((outputs - y).square().sum(-1), y.shape[1])

    def log_density(self, squared_error: Tensor, width: int) -> Tensor:
        constant = width * math.log(2 * math.pi * self.noise_var) / 2
        return (squared_error * (-0.5 / self.noise_var)).sub_(constant)

    def hessian_root(self, outputs: Tensor) -> Tensor:
        unit = torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
        return (unit / math.sqrt(self.noise_var)).expand(len(outputs), -1, -1)


Likelihood = Categorical | Gaussian


def likelihood_named(name: str, noise_var: float) -> Likelihood:
    return Categorical() if name == Categorical.name else Gaussian(noise_var)
