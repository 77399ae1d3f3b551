"""One block's share J Σ Jᵀ of each example's output covariance, at many λ at once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce

import torch
from torch import Tensor

from coldpac_utils.network.gradients import Factored, Gradient, densely
from coldpac_utils.network.kernels import batched_product, joined, linear
from coldpac_utils.network.network import working_floats
from coldpac_utils.network.pooled import Picked
from coldpac_utils.weights.gaussian import Block

_LIVE_LAMS = 10  # with fewer, one product for all the rows costs less than picking each row's terms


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
    """Turn (examples, pairs) into (examples, width, width)."""
    width = math.isqrt(2 * entries.shape[1])
    i, j = pair_indices(width, entries.device)
    full = entries.new_empty(len(entries), width, width)
    full[:, i, j] = full[:, j, i] = entries
    return full


def keeps_rows(block: Block, weights: dict[str, Tensor]) -> bool:
    """Whether the block is one weight, in a basis that does not mix that weight's rows."""
    name, *others = block.names
    return not others and block.left is None and block.shape[:1] == weights[name].shape[:1]


def _few_live_terms(gradient: Factored) -> bool:
    first = gradient.upstream[:, 0]
    few_positions = 1 < gradient.positions <= gradient.upstream.shape[1]
    return few_positions and 2 * int(first.count_nonzero()) <= first.numel()


class BlockCovariance:
    """Maps a batch's gradients to (examples, pairs of outputs, λ).

    `compiled` allows the loops of `live_terms`, and needs a block for which `keeps_rows` holds.
    """

    def __init__(self, block: Block, lams: Sequence[float], like: Tensor, compiled: bool) -> None:
        self._block, self._lams, self._like, self._compiled = block, lams, like, compiled
        self._floats = working_floats(like.device)

    def _variances(self, lam_axis: int) -> Tensor:
        block = self._block
        each = [block.variance(lam).to(self._like).expand(block.shape) for lam in self._lams]
        return torch.stack(each, lam_axis)

    @cached_property
    def _variances_by_weight(self) -> Tensor:
        return self._variances(0).flatten(1).T.contiguous()  # (weights, λ)

    @cached_property
    def _variances_by_row(self) -> Tensor:
        return self._variances(1)  # (rows, λ, columns)

    @cached_property
    def _variances_by_column(self) -> Tensor:
        return self._variances(1).flatten(0, 1).T.contiguous()  # (columns, rows × λ)

    def __call__(self, gradients: list[Gradient]) -> Tensor:
        block, gradient = self._block, gradients[0]
        if isinstance(gradient, Picked):
            return self._by_live_terms(gradient)
        is_layer = len(gradients) == 1 and isinstance(gradient, Factored)
        if not isinstance(gradient, Factored) or not is_layer or gradient.shape != block.shape:
            dense = torch.cat(list(map(densely, gradients)), 2)
            rotated = block.to_basis(dense.reshape(*dense.shape[:2], *block.shape)).flatten(2)
            count = max(1, self._floats // (pair_count(dense.shape[1]) * block.size))
            return joined([self._by_output_pairs(part) for part in rotated.split(count)])
        if self._compiled and len(self._lams) >= _LIVE_LAMS and _few_live_terms(gradient):
            return self._by_live_terms(gradient.picked())
        # Rotating the two factors is far cheaper than rotating their product.
        upstream, inputs = gradient.upstream, gradient.inputs
        gradient = Factored(
            upstream if block.left is None else linear(upstream, block.left.T),
            inputs if block.right is None else linear(inputs, block.right.T),
        )
        if gradient.positions <= (width := upstream.shape[1]):
            pieces = gradient.pieces(pair_count(gradient.positions) * math.ceil(block.shape[1] / 4))
            return joined([self._by_position_pairs(piece) for piece in pieces])
        pieces = gradient.pieces(pair_count(width) * block.size)
        return joined([self._by_output_pairs(piece.dense()) for piece in pieces])

    def _by_output_pairs(self, jacobian: Tensor) -> Tensor:
        """Σ_w J[c, w] J[c', w] v[w], from the (examples, outputs, weights) rotated Jacobian."""
        chunk = self._floats // pair_count(jacobian.shape[1])
        parts = zip(jacobian.split(chunk, 2), self._variances_by_weight.split(chunk), strict=True)
        return reduce(torch.add, (linear(pair_products(part), v.T) for part, v in parts))

    def _by_live_terms(self, gradient: Picked) -> Tensor:
        """The same from the terms that ReLUs and pooling leave."""
        from coldpac_utils.predictives.cpu.live_terms import live_covariance

        if (right := self._block.right) is not None:
            gradient = replace(gradient, inputs=linear(gradient.inputs, right.T))
        return live_covariance(gradient, self._variances_by_row)

    def _by_position_pairs(self, gradient: Factored) -> Tensor:
        """The same without the Jacobian, for a layer with few positions.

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
        return joined([batched_product((a * b).flatten(1, 2), part) for a, b, part in parts])
