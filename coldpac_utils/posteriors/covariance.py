"""One block's share J Σ Jᵀ of each example's output covariance, at many λ at once."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import torch
from torch import Tensor

from coldpac_utils.posteriors.blocks import Block
from coldpac_utils.posteriors.gradients import Factored, Gradient
from coldpac_utils.posteriors.kernels import batched_product, joined, linear
from coldpac_utils.posteriors.network import working_floats
from coldpac_utils.posteriors.pairs import pair_count, pair_indices, pair_products

# Picking out the nonzero terms pays while they are few, and each row still has a product's worth.
_MOST_LIVE_SHARE = 1 / 3
_LEAST_ROW_PRODUCT = 2**20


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
    def _variances_by_row(self) -> Tensor:
        return self._variances(1)  # (rows, λ, columns)

    @cached_property
    def _variances_by_column(self) -> Tensor:
        return self._variances(1).flatten(0, 1).T.contiguous()  # (columns, rows × λ)

    def __call__(self, gradients: list[Gradient]) -> Tensor:
        block, gradient = self._block, gradients[0]
        is_layer = len(gradients) == 1 and isinstance(gradient, Factored)
        if not isinstance(gradient, Factored) or not is_layer or gradient.shape != block.shape:
            dense = torch.cat([g.dense() if isinstance(g, Factored) else g for g in gradients], 2)
            rotated = block.to_basis(dense.reshape(*dense.shape[:2], *block.shape)).flatten(2)
            count = max(1, self._floats // (pair_count(dense.shape[1]) * block.size))
            return joined([self._by_output_pairs(part) for part in rotated.split(count)])
        # Rotating the two factors is far cheaper than rotating their product.
        upstream, inputs = gradient.upstream, gradient.inputs
        gradient = Factored(
            upstream if block.left is None else linear(upstream, block.left.T),
            inputs if block.right is None else linear(inputs, block.right.T),
        )
        if gradient.positions <= (width := upstream.shape[1]):
            pieces = gradient.pieces(pair_count(gradient.positions) * math.ceil(block.shape[1] / 4))
            return joined([self._by_position_pairs(piece) for piece in pieces])
        jacobians = gradient.dense_pieces(pair_count(width) * block.size)
        return joined([self._by_output_pairs(jacobian) for jacobian in jacobians])

    def _by_output_pairs(self, jacobian: Tensor) -> Tensor:
        """Σ_w J[c, w] J[c', w] v[w], from the (examples, outputs, weights) rotated Jacobian."""
        chunk = self._floats // pair_count(jacobian.shape[1])
        parts = zip(jacobian.split(chunk, 2), self._variances_by_weight.split(chunk), strict=True)
        return reduce(torch.add, (linear(pair_products(part), v.T) for part, v in parts))

    def _by_position_pairs(self, gradient: Factored) -> Tensor:
        """The same without the Jacobian, for a layer with few positions.

        In the basis the layer's output rows are independent. So find each row's covariance
        between positions, and carry that forward to the outputs.
        """
        upstream, (rows, columns) = gradient.upstream, gradient.shape
        i, j = pair_indices(gradient.positions, upstream.device)
        # Adding the transpose will count the diagonal twice.
        products = pair_products(gradient.inputs).mul_((1 - (i == j) / 2)[:, None])
        if (live := _live_terms(gradient, columns * len(self._lams))) is not None:
            half = self._live_half(upstream, products, live)
        else:
            count = max(1, self._floats // (products.shape[1] * rows * len(self._lams)))
            half = joined(list(map(self._dense_half, upstream.split(count), products.split(count))))
        half = half.unflatten(1, (upstream.shape[1], -1))
        c, d = pair_indices(upstream.shape[1], half.device)
        return half[:, c, d] + half[:, d, c]

    def _dense_half(self, upstream: Tensor, products: Tensor) -> Tensor:
        """(examples, outputs², λ), with each pair of positions taken in one order."""
        examples, width, positions, _ = upstream.shape
        between = linear(products, self._variances_by_column.T).view(examples, -1, len(self._lams))
        i, j = pair_indices(positions, upstream.device)
        first, second = (upstream.flatten(0, 1).index_select(1, at) for at in (i, j))
        first, second = first.view(examples, width, 1, -1), second.view(examples, 1, width, -1)
        count = max(1, self._floats // (2 * width**2 * between.shape[1]))
        parts = zip(first.split(count), second.split(count), between.split(count), strict=True)
        return joined([batched_product((a * b).flatten(1, 2), part) for a, b, part in parts])

    def _live_half(self, upstream: Tensor, products: Tensor, live: Tensor) -> Tensor:
        """`_dense_half` from the `live` terms alone: first row by row, then example by example."""
        positions, rows = upstream.shape[2:]
        row, example, pair = live.permute(2, 0, 1).nonzero().unbind(1)
        products = products.flatten(0, 1)
        by_row = (example * live.shape[1] + pair).split(live.sum((0, 1)).tolist())
        # With λ first, both factors are read along their rows, which is BLAS's quickest form here.
        between = torch.cat(
            [
                variances @ products.index_select(0, at).T
                for at, variances in zip(by_row, self._variances_by_row, strict=True)
            ],
            1,
        )
        order, counts = example.int().argsort(stable=True), live.sum((1, 2)).tolist()
        start, pair = (example * (positions * rows) + row)[order], pair[order]
        by_output = upstream.transpose(0, 1).flatten(1)
        first, second = (
            _columns(by_output, start + (at * rows)[pair]).split(counts, 1)
            for at in pair_indices(positions, upstream.device)
        )
        parts = zip(first, second, _columns(between, order).split(counts, 1), strict=True)
        return torch.stack([part @ (a[:, None] * b).flatten(0, 1).T for a, b, part in parts]).mT


def _columns(matrix: Tensor, indices: Tensor) -> Tensor:
    return matrix.gather(1, indices.expand(len(matrix), -1))


def _live_terms(gradient: Factored, term_cost: int) -> Tensor | None:
    """Which (example, pair of positions, row) have a gradient, if ReLUs leave few that do."""
    if not gradient.upstream.is_cpu or gradient.positions == 1:
        return None
    active = gradient.live()
    i, j = pair_indices(gradient.positions, active.device)
    live = active.index_select(1, i) & active.index_select(1, j)
    count = int(live.count_nonzero())
    worthwhile = count * term_cost >= _LEAST_ROW_PRODUCT * live.shape[2]
    return live if worthwhile and count <= _MOST_LIVE_SHARE * live.numel() else None
