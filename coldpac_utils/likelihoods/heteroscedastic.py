"""Real targets whose noise the network predicts: its outputs are means, then log-variances."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from coldpac_utils.likelihoods.real import RealValued, normals


@dataclass(frozen=True)
class Heteroscedastic(RealValued):
    name = "heteroscedastic"
    outputs_per_target = 2

    def log_likelihoods(self, transposed: Tensor, y: Tensor) -> Tensor:
        mean, log_variance = transposed.chunk(2, -2)
        # The floor keeps a wild draw's likelihood tiny, where an overflow would spoil the average.
        precision = (-log_variance).clamp_max(40).exp()
        terms = (mean - y.T).square() * precision + log_variance.clamp_min(-40)
        return -(terms + math.log(2 * math.pi)).sum(-2) / 2

    def hessian_root(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The Fisher information is diag(e^−s, ½). The Hessian itself is not positive."""
        s = outputs.chunk(2, -1)[1]
        return torch.cat([(-s / 2).exp(), torch.full_like(s, 0.5**0.5)], -1).diag_embed()

    def sampled_root(self, outputs: Tensor, y: Tensor, uniforms: Tensor) -> Tensor:
        z, s = normals(uniforms), outputs.chunk(2, -1)[1][:, None]
        return torch.cat([z * (-s / 2).exp(), (z.square() - 1) / 2], -1)

    def rescaled(self, outputs: Tensor, factor: float) -> tuple[Self, Tensor]:
        mean, log_variance = outputs.chunk(2, -1)
        return self, torch.cat([mean, log_variance + math.log(factor)], -1)

    def aleatoric(self, expected: Tensor, outputs: Tensor) -> Tensor:
        return outputs.chunk(2, -1)[1].exp()
