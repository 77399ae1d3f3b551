"""One block of a Gaussian: an orthonormal basis, curvature in that basis, and a prior variance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from coldpac_utils.network.kernels import batched_product, linear


@dataclass(frozen=True, eq=False)
class Block:
    """Some consecutive weights, seen as a matrix W = left · Z · rightᵀ with independent Z.

    A missing basis is the identity. Isotropic and diagonal blocks have neither; KFAC has both;
    block-diagonal has only `right`; a dense block is one column with only `left`.
    """

    names: tuple[str, ...]
    shape: tuple[int, int]
    curvature: Tensor  # eigenvalues: float64, on the CPU, broadcastable to `shape`
    prior_var: Tensor  # the same; one number unless the basis is the identity
    left: Tensor | None = None
    right: Tensor | None = None

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def total(self, values: Tensor) -> float:
        """Sum over the block's weights of a quantity that broadcasts to them."""
        return float(values.sum()) * (self.size // values.numel())

    def sharpening(self, lam: float) -> Tensor:
        """x = λ e σπ²: the posterior's variance is the prior's over 1 + x."""
        return lam * self.curvature * self.prior_var

    def variance(self, lam: float) -> Tensor:
        return self.prior_var / (1 + self.sharpening(lam))

    def deviation(self, lam: float, like: Tensor) -> Tensor:
        """Standard deviations in the basis, in the block's shape, on the device of `like`."""
        return self.variance(lam).sqrt().to(like).expand(self.shape).contiguous()

    def covariance_kl(self, lam: float) -> float:
        """The KL to the prior if the means were equal: ½ Σ [ln(1 + x) − x/(1 + x)]."""
        x = self.sharpening(lam)
        # The two terms cancel for small x, where the series is exact to float64.
        series = x**2 * (1 / 2 - x * (2 / 3 - x * (3 / 4 - x * 4 / 5)))
        return self.total(torch.where(x < 1e-4, series, x.log1p() - x / (1 + x))) / 2

    def from_basis(self, coordinates: Tensor) -> Tensor:
        """Turn (draws, rows, columns) coordinates into weights."""
        if self.right is not None:
            coordinates = linear(coordinates, self.right)
        if self.left is None:
            return coordinates
        if self.shape[1] == 1:  # then the draws together make one product
            return linear(coordinates.mT, self.left).mT
        return batched_product(self.left.expand(len(coordinates), -1, -1), coordinates)

    def to_basis(self, weights: Tensor) -> Tensor:
        if self.right is not None:
            weights = weights @ self.right
        return weights if self.left is None else (weights.mT @ self.left).mT
