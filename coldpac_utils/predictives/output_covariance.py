"""One block's share J Σ Jᵀ of each example's output covariance, at many λ at once."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import torch
from torch import Tensor
from torch.nn.functional import linear

from coldpac_utils.network.gradients import Factored, Gradient, densely
from coldpac_utils.network.kernels import joined
from coldpac_utils.network.network import working_floats
from coldpac_utils.weights.gaussian import Block


def pair_count(width: int) -> int:
    """A symmetric matrix is stored as its upper triangle: an entry for each pair i ≤ j."""
    return width * (width + 1) // 2


def pair_indices(width: int, device: torch.device) -> Tensor:
    """The pairs' first indices, and their second."""
    return torch.triu_indices(width, width, device=device)


def pair_products(rows: Tensor) -> Tensor:
    """Turn (examples, width, columns) into (examples, pairs, columns): row i times row j."""
    examples, width, columns = rows.shape
    products = rows.new_empty(examples, pair_count(width), columns)
    targets = products.split_with_sizes(list(range(width, 0, -1)), 1)
    for i, (row, target) in enumerate(zip(rows.split(1, 1), targets, strict=True)):
        torch.mul(rows.narrow(1, i, width - i), row, out=target)
    return products


def symmetric(entries: Tensor) -> Tensor:
    """Turn (examples, pairs, λ) into (examples, width, width, λ)."""
    width = math.isqrt(2 * entries.shape[1])
    i, j = pair_indices(width, entries.device)
    full = entries.new_empty(len(entries), width, width, entries.shape[2])
    full[:, i, j] = full[:, j, i] = entries
    return full


def in_basis(block: Block, gradients: list[Gradient], like: Tensor) -> Factored | Tensor:
    """The block's gradients in its basis: still factored, or as (examples, outputs, weights)."""
    gradient, *others = gradients
    if isinstance(gradient, Factored) and not others and gradient.shape == block.shape:
        # Rotating the two factors is far cheaper than rotating their product.
        upstream, inputs = gradient.upstream.to(like), gradient.inputs.to(like)
        return Factored(
            upstream if block.left is None else upstream @ block.left,
            inputs if block.right is None else inputs @ block.right,
        )
    dense = torch.cat(list(map(densely, gradients)), 2).to(like)
    return block.to_basis(dense.unflatten(2, block.shape)).flatten(2)


def add_share(total: Tensor, gradient: Factored | Tensor, variances: Tensor) -> None:
    """Add a block's J Σ Jᵀ at one λ to the (examples, outputs, outputs) total.

    With many outputs this beats `BlockCovariance`, whose pairs of outputs outgrow the memory.
    """
    if isinstance(gradient, Factored) and gradient.positions == 1:
        # In the basis a dense layer's outputs are independent, so only their variances are needed.
        upstream = gradient.upstream[:, :, 0]
        total.baddbmm_(upstream * linear(gradient.inputs.square(), variances), upstream.mT)
        return
    start = 0
    for piece in gradient.pieces() if isinstance(gradient, Factored) else [gradient]:
        jacobian = densely(piece)
        total[start : start + len(jacobian)].baddbmm_(jacobian * variances.flatten(), jacobian.mT)
        start += len(jacobian)


class BlockCovariance:
    """Maps a batch's gradients to (examples, pairs of outputs, λ)."""

    def __init__(self, block: Block, lams: Sequence[float], like: Tensor) -> None:
        self._block, self._lams, self._like = block, lams, like
        self._floats = working_floats(like.device)

    def _variances(self, lam_axis: int) -> Tensor:
        block = self._block
        each = [block.variance(lam).to(self._like).expand(block.shape) for lam in self._lams]
        return torch.stack(each, lam_axis)

    @cached_property
    def _variances_by_weight(self) -> Tensor:
        return self._variances(0).flatten(1).T.contiguous()  # (weights, λ)

    @cached_property
    def _variances_by_column(self) -> Tensor:
        return self._variances(1).flatten(0, 1).T.contiguous()  # (columns, rows × λ)

    def __call__(self, gradients: list[Gradient]) -> Tensor:
        block = self._block
        gradient = in_basis(block, gradients, self._like)
        if isinstance(gradient, Tensor):
            count = max(1, self._floats // (pair_count(gradient.shape[1]) * block.size))
            return joined([self._by_output_pairs(part) for part in gradient.split(count)])
        if gradient.positions <= (width := gradient.upstream.shape[1]):
            pieces = gradient.pieces(pair_count(gradient.positions) * math.ceil(block.shape[1] / 4))
            return joined([self._by_position_pairs(piece) for piece in pieces])
        pieces = gradient.pieces(pair_count(width) * block.size)
        return joined([self._by_output_pairs(piece.dense()) for piece in pieces])

    def _by_output_pairs(self, jacobian: Tensor) -> Tensor:
        """Σ_w J[c, w] J[c', w] v[w], from the (examples, outputs, weights) rotated Jacobian."""
        chunk = self._floats // pair_count(jacobian.shape[1])
        parts = zip(jacobian.split(chunk, 2), self._variances_by_weight.split(chunk), strict=True)
        return reduce(torch.add, (linear(pair_products(part), v.T) for part, v in parts))

    def _by_position_pairs(self, gradient: Factored) -> Tensor:
        """The same sum without forming the Jacobian, for a layer with few positions.

        In the basis the layer's output rows are independent. So find each row's covariance
        between positions, and carry that forward to the outputs.
        """
        upstream, rows = gradient.upstream, gradient.shape[0]
        i, j = pair_indices(gradient.positions, upstream.device)
        # Adding the transpose will count the diagonal twice.
        products = pair_products(gradient.inputs).mul_((1 - (i == j) / 2)[:, None])
        count = max(1, self._floats // (products.shape[1] * rows * len(self._lams)))
        half = joined(list(map(self._half, upstream.split(count), products.split(count))))
        half = half.unflatten(1, (upstream.shape[1], -1))
        c, d = pair_indices(upstream.shape[1], half.device)
        return half[:, c, d] + half[:, d, c]

    def _half(self, upstream: Tensor, products: Tensor) -> Tensor:
        """(examples, outputs², λ), with each pair of positions taken in one order."""
        examples, width, positions, _ = upstream.shape
        between = linear(products, self._variances_by_column.T).view(examples, -1, len(self._lams))
        i, j = pair_indices(positions, upstream.device)
        first, second = (upstream.flatten(0, 1).index_select(1, at) for at in (i, j))
        first, second = first.view(examples, width, 1, -1), second.view(examples, 1, width, -1)
        count = max(1, self._floats // (2 * width**2 * between.shape[1]))
        parts = zip(first.split(count), second.split(count), between.split(count), strict=True)
        return joined([(a * b).flatten(1, 2) @ part for a, b, part in parts])
