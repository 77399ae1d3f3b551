"""The Gaussian that every structure shares: block by block, a basis, a curvature and a prior."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from coldpac_utils.weights.noise import normal_batches

TEMPERINGS = ("likelihood", "posterior")
_SMALL_DRAWS = 2**18  # Draws that fit in this many numbers are rotated together.


@dataclass(frozen=True, eq=False)
class Block:
    """Some consecutive weights, seen as a matrix W = left · Z · rightᵀ with independent Z.

    A missing basis is the identity. Isotropic and diagonal blocks have neither; KFAC has both;
    block-diagonal has only `right`; a dense block is one column with only `left`.

    With the curvature e and the prior variance s, a coordinate of Z has the precision λe + 1/s if
    `tempering` is ``"likelihood"``, and λ(e + 1/s) if it is ``"posterior"``.
    """

    names: tuple[str, ...]
    shape: tuple[int, int]
    curvature: Tensor  # The eigenvalues are float64, on the CPU, and broadcast to `shape`.
    prior_var: Tensor  # It is stored likewise, and is one number unless the basis is the identity.
    left: Tensor | None = None
    right: Tensor | None = None
    tempering: str = "likelihood"

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def total(self, values: Tensor) -> float:
        """Sum over the block's weights of a quantity that broadcasts to them."""
        return float(values.sum()) * (self.size // values.numel())

    def sharpening(self, lam: float) -> Tensor:
        """λ e s: the precision that the tempered likelihood adds, over the prior's."""
        return lam * self.curvature * self.prior_var

    def _prior_power(self, lam: float) -> float:
        return lam if self.tempering == "posterior" else 1.0

    def variance(self, lam: float) -> Tensor:
        return self.prior_var / (self._prior_power(lam) + self.sharpening(lam))

    def deviation(self, lam: float, like: Tensor) -> Tensor:
        """Standard deviations in the basis, in the block's shape, on the device of `like`."""
        return self.variance(lam).sqrt().to(like).expand(self.shape).contiguous()

    def covariance_kl(self, lam: float) -> float:
        """The KL to the prior if the means were equal: ½ Σ [ln(1 + x) − x/(1 + x)].

        Here 1 + x is the posterior's precision over the prior's. The prior is never tempered.
        """
        power, sharpening = self._prior_power(lam), self.sharpening(lam)
        x, ratio = (power - 1) + sharpening, power + sharpening
        # The two terms cancel for small x, where the series is exact to float64.
        series = x**2 * (1 / 2 - x * (2 / 3 - x * (3 / 4 - x * 4 / 5)))
        log = torch.where(x < -0.5, ratio.log(), x.log1p())
        return self.total(torch.where(x.abs() < 1e-4, series, log - x / ratio)) / 2

    def from_basis(self, coordinates: Tensor) -> Tensor:
        """Turn (draws, rows, columns) coordinates into weights."""
        if self.right is not None:
            coordinates = coordinates @ self.right.T
        if self.left is None:
            return coordinates
        if self.shape[1] == 1:  # Then all the draws make one product.
            return (coordinates.mT @ self.left.T).mT
        return self.left.expand(len(coordinates), -1, -1) @ coordinates

    def to_basis(self, weights: Tensor) -> Tensor:
        if self.right is not None:
            weights = weights @ self.right
        return weights if self.left is None else (weights.mT @ self.left).mT


@dataclass(frozen=True, eq=False)
class GaussianWeights:
    """Weights that are independent in each block's basis, with its variances at `lam`."""

    blocks: tuple[Block, ...]
    mean: Tensor
    prior_mean: Tensor
    lam: float
    also: ClassVar[tuple[str, ...]] = ()

    def _by_block(self, flat: Tensor) -> Iterator[tuple[Block, Tensor]]:
        """Each block, with a view of its part of (..., d) in its shape."""
        parts = flat.split([block.size for block in self.blocks], dim=-1)
        return (
            (b, part.unflatten(-1, b.shape)) for b, part in zip(self.blocks, parts, strict=True)
        )

    def mean_kl(self) -> float:
        """The part of the KL that the distance between the means makes: Σ Δ²/(2 σπ²)."""
        shifts = self._by_block(self.mean.cpu().double() - self.prior_mean.cpu().double())
        return sum(float((shift.square() / block.prior_var).sum()) / 2 for block, shift in shifts)

    def kl(self) -> float:
        return self.mean_kl() + sum(block.covariance_kl(self.lam) for block in self.blocks)

    def marginal(self, names: Container[str]) -> "GaussianWeights":
        """The distribution of these parameters alone, each of which is a block."""
        mean, prior_mean = (
            torch.cat([part.flatten() for b, part in self._by_block(flat) if b.names[0] in names])
            for flat in (self.mean, self.prior_mean)
        )
        blocks = tuple(block for block in self.blocks if block.names[0] in names)
        return GaussianWeights(blocks, mean, prior_mean, self.lam)

    @cached_property
    def _deviations(self) -> Tensor:
        return torch.cat([block.deviation(self.lam, self.mean).flatten() for block in self.blocks])

    def from_noise(self, noise: Tensor) -> Tensor:
        """Turn (count, d) standard normal noise into draws, in place."""
        for block, part in self._by_block(noise.mul_(self._deviations)):
            if block.left is not None or block.right is not None:
                part.copy_(block.from_basis(part))
        return noise.add_(self.mean)

    def draws(self, seed: int) -> Iterator[Tensor]:
        together = min(max(_SMALL_DRAWS // len(self.mean), 1), 20)
        noise = normal_batches(seed, "weights", (together, len(self.mean)), self.mean)
        return map(self.from_noise, noise)
