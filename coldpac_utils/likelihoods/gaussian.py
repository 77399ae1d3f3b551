"""Real targets, with Gaussian noise of one known variance around the outputs."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from coldpac_utils.likelihoods.real import RealValued, normals


@dataclass(frozen=True)
class Gaussian(RealValued):
    noise_var: float = 1.0
    name = "regression"

    def with_noise(self, noise_var: float) -> Self:
        return replace(self, noise_var=noise_var)

    def _log_density(self, squared_error: Tensor, width: int) -> Tensor:
        constant = width * math.log(2 * math.pi * self.noise_var) / 2
        return (squared_error * (-0.5 / self.noise_var)).sub_(constant)

    def log_likelihoods(self, transposed: Tensor, y: Tensor) -> Tensor:
        squares, width = (transposed - y.T).square(), y.shape[1]
        return self._log_density(squares.sum(-2) if width > 1 else squares[..., 0, :], width)

    def hessian_root(self, outputs: Tensor, y: Tensor) -> Tensor:
        unit = torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
        return (unit / math.sqrt(self.noise_var)).expand(len(outputs), -1, -1)

    def sampled_root(self, outputs: Tensor, y: Tensor, uniforms: Tensor) -> Tensor:
        return normals(uniforms) / math.sqrt(self.noise_var)

    def rescaled(self, outputs: Tensor, factor: float) -> tuple[Self, Tensor]:
        return self.with_noise(factor * self.noise_var), outputs

    def aleatoric(self, expected: Tensor, outputs: Tensor) -> Tensor:
        return torch.full_like(expected, self.noise_var)

    def closed_form(self) -> Self:
        return self

    def exact_losses(self, mean: Tensor, y: Tensor, covariance: Tensor) -> Tensor:
        residuals, covariance = (mean - y).cpu().double(), covariance.cpu().double()
        values, vectors = torch.linalg.eigh(covariance)
        spread, rotated = values.clamp_min(0) + self.noise_var, (residuals[:, None] @ vectors)[:, 0]
        nll = ((2 * math.pi * spread).log() + rotated.square() / spread).sum(1) / 2
        variances = covariance.diagonal(dim1=1, dim2=2).clamp_min(0)
        return torch.column_stack([nll, residuals.square().sum(1), variances])

    def exact_scores(self, losses: Tensor) -> dict[str, Tensor]:
        nll, squares = losses[:, :2].mean(0)
        variance, width = losses[:, 2:].sum(1).mean(), losses.shape[1] - 2
        return {
            "nll": nll,
            "gibbs_nll": -self._log_density(squares + variance, width),
            "rmse": (squares / width).sqrt(),
            "gibbs_rmse": ((squares + variance) / width).sqrt(),
        }

    def by_hand(self) -> Self:
        return self

    def encoded(self, y: Tensor, width: int) -> Tensor:
        return y

    def total_and_slope(
        self, outputs: Tensor, y: Tensor, needs_total: bool
    ) -> tuple[Tensor, Tensor]:
        residuals, total = y - outputs, outputs.new_empty(0)
        if needs_total:
            squares = residuals.square().sum(-2)
            total = self._log_density(squares if squares.is_mps else squares.double(), y.shape[-2])
        return total, residuals.div_(self.noise_var)
