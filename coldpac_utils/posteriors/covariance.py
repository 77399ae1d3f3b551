"""One block's share J Σ Jᵀ of each example's output covariance, at many λ at once."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from coldpac_utils.posteriors.blocks import Block
from coldpac_utils.posteriors.gradients import Factored, Gradient
from coldpac_utils.posteriors.kernels import batched_product, linear
from coldpac_utils.posteriors.network import working_floats

_CHUNK = 2**12  # weights whose pairwise products fit in a core's cache


def _pair_products(rows: Tensor) -> Tensor:
    """rows[:, i] * rows[:, j] for i ≤ j, in the order of torch.triu_indices."""
    width = rows.shape[1]
    products = rows.new_empty(len(rows), width * (width + 1) // 2, *rows.shape[2:])
    for i, target in enumerate(products.split(list(range(width, 0, -1)), dim=1)):
        torch.mul(rows[:, i:], rows[:, i : i + 1], out=target)
    return products


class BlockCovariance:
    """Maps a batch's gradients to (examples, outputs, outputs, λ)."""

    def __init__(self, block: Block, lams: Sequence[float], like: Tensor) -> None:
        self._block, self._lams, self._like = block, lams, like
        self._chunk = _CHUNK if like.is_cpu else 64 * _CHUNK
        self._left, self._right = (
            None if basis is None else basis.T.contiguous() for basis in (block.left, block.right)
        )

    def _variances(self, axis: int) -> Tensor:
        block = self._block
        each = [block.variance(lam).to(self._like).expand(block.shape) for lam in self._lams]
        return torch.stack(each, dim=axis)

    @cached_property
    def _variances_by_row(self) -> Tensor:
        return self._variances(1).flatten(0, 1)  # (rows × λ, columns)

    @cached_property
    def _variances_by_chunk(self) -> list[Tensor]:
        return [part.contiguous() for part in self._variances(0).flatten(1).split(self._chunk, 1)]

    def __call__(self, gradients: list[Gradient]) -> Tensor:
        block, gradient = self._block, gradients[0]
        is_layer = len(gradients) == 1 and isinstance(gradient, Factored)
        if not isinstance(gradient, Factored) or not is_layer or gradient.shape != block.shape:
            dense = torch.cat([g.dense() if isinstance(g, Factored) else g for g in gradients], 2)
            rotated = block.to_basis(dense.reshape(*dense.shape[:2], *block.shape))
            return self._by_output_pairs(rotated.flatten(2))
        # Rotating the two factors is far cheaper than rotating their product.
        upstream, inputs = gradient.upstream, gradient.inputs
        gradient = Factored(
            upstream if self._left is None else linear(upstream, self._left),
            inputs if self._right is None else linear(inputs, self._right),
        )
        if gradient.positions <= upstream.shape[2]:
            floats = math.comb(gradient.positions + 1, 2) * len(self._variances_by_row)
            return torch.cat([self._by_position_pairs(piece) for piece in gradient.pieces(floats)])
        return torch.cat([self._by_output_pairs(piece.dense()) for piece in gradient.pieces()])

    def _by_output_pairs(self, jacobian: Tensor) -> Tensor:
        """Σ_w J[c, w] J[c', w] v[w], from the (examples, outputs, weights) rotated Jacobian."""
        parts = zip(jacobian.split(self._chunk, 2), self._variances_by_chunk, strict=True)
        packed = torch.stack([linear(_pair_products(part), v) for part, v in parts]).sum(0)
        examples, width, _ = jacobian.shape
        i, j = torch.triu_indices(width, width, device=jacobian.device)
        full = packed.new_empty(examples, width, width, len(self._lams))
        full[:, i, j] = full[:, j, i] = packed
        return full

    def _by_position_pairs(self, gradient: Factored) -> Tensor:
        """The same without the Jacobian, for a layer with few positions.

        In the basis the layer's output rows are independent. So find each row's covariance
        between positions, which is one matrix product for the whole batch, and carry that forward.
        """
        examples, positions, width, _ = gradient.upstream.shape
        i, j = torch.triu_indices(positions, positions, device=gradient.inputs.device)
        products = _pair_products(gradient.inputs) * (1 - (i == j) / 2)[:, None]
        between = linear(products, self._variances_by_row).reshape(examples, -1, len(self._lams))
        upstream = gradient.upstream.transpose(1, 2)
        count = max(1, working_floats(between.device) // (2 * width**2 * between.shape[1]))
        halves = []
        for part, covariance in zip(upstream.split(count), between.split(count), strict=True):
            first, second = (part.index_select(2, at).flatten(2) for at in (i, j))
            outer = (first[:, :, None] * second[:, None]).flatten(1, 2)
            halves.append(batched_product(outer, covariance))
        half = torch.cat(halves).reshape(examples, width, width, -1)
        return half + half.transpose(1, 2)
