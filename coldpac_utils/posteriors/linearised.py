"""The linearised predictive: f(x; mean) + J(x)(w − mean), which is Gaussian for Gaussian w."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from coldpac_utils.posteriors.blocks import Block
from coldpac_utils.posteriors.gradients import Factored, Gradient, each_batch
from coldpac_utils.posteriors.isolation import stream, unfused
from coldpac_utils.posteriors.kernels import linear
from coldpac_utils.posteriors.layers import Layers, with_exact_layers
from coldpac_utils.posteriors.likelihoods import Categorical
from coldpac_utils.posteriors.network import working_floats
from coldpac_utils.posteriors.sampled import Sampler

if TYPE_CHECKING:
    from coldpac_utils.posteriors.posterior import Posterior

# A covariance per example and λ grows with the square of the outputs; past this, draw instead.
MAX_COVARIANCE_WIDTH = 24


def _weighted_grams(jacobian: Tensor, variances: Tensor) -> Tensor:
    """J diag(v) Jᵀ for each row v of `variances`, as (examples, pairs i ≤ j, λ)."""
    examples, width, size = jacobian.shape
    pairs = width * (width + 1) // 2
    total = jacobian.new_zeros(examples, pairs, len(variances))
    step = max(64, working_floats(jacobian.device) // (examples * pairs))
    for start in range(0, size, step):
        part = jacobian[:, :, start : start + step]
        total += linear(_pair_products(part), variances[:, start : start + step])
    return total


def _pair_products(rows: Tensor) -> Tensor:
    """rows[:, i] * rows[:, j] for i ≤ j, in the order of torch.triu_indices."""
    width = rows.shape[1]
    products = rows.new_empty(len(rows), width * (width + 1) // 2, *rows.shape[2:])
    for i, target in enumerate(products.split(list(range(width, 0, -1)), dim=1)):
        torch.mul(rows[:, i:], rows[:, i : i + 1], out=target)
    return products


def _block_covariance(block: Block, gradients: list[Gradient], variances: Tensor) -> Tensor:
    """One block's share of the output covariance. `variances` is (λ, rows, columns)."""
    gradient = gradients[0]
    if len(gradients) > 1 or not isinstance(gradient, Factored):
        dense = torch.cat([g.dense() if isinstance(g, Factored) else g for g in gradients], dim=2)
        rotated = block.to_basis(dense.reshape(*dense.shape[:2], *block.shape))
        return _weighted_grams(rotated.flatten(2), variances.flatten(1))
    if gradient.upstream.shape[-1] != block.shape[0]:  # a dense block over one weight matrix
        return _block_covariance(block, [gradient.dense()], variances)
    # Rotating the two factors is far cheaper than rotating their product.
    upstream, inputs = gradient.upstream, gradient.inputs
    gradient = Factored(
        upstream if block.left is None else linear(upstream, block.left.T),
        inputs if block.right is None else linear(inputs, block.right.T),
    )
    if gradient.positions == 1:  # the rows of a dense layer's output are independent
        row_variances = linear(gradient.inputs[:, 0].square(), variances.flatten(0, 1))
        row_variances = row_variances.reshape(len(inputs), len(variances), -1)
        return _pair_products(gradient.upstream[:, 0]) @ row_variances.mT
    return torch.cat([_weighted_grams(p.dense(), variances.flatten(1)) for p in gradient.pieces()])


def _cholesky(covariance: Tensor) -> Tensor:
    """A square root that stays defined, and continuous, where the covariance is singular."""
    limits = torch.finfo(covariance.dtype)
    wide = covariance.cpu().double()
    unit = torch.eye(wide.shape[1], dtype=wide.dtype)
    jitter = 64 * limits.eps * wide.diagonal(dim1=1, dim2=2).amax(1) + limits.tiny
    return torch.linalg.cholesky(wide + jitter[:, None, None] * unit).to(covariance)


class GaussianPredictive:
    """Each example's output covariance at every λ, from one pass of Jacobians.

    For classification the outputs are the logits less the last one. The softmax ignores that
    shift, and it saves a backward pass.
    """

    def __init__(
        self, posterior: "Posterior", x: Tensor, lams: Sequence[float], batch_size: int | None
    ) -> None:
        network = posterior.network.holding(posterior.mean)
        relative = isinstance(network.likelihood, Categorical)
        variances = [
            torch.stack([b.variance(lam).to(posterior.mean).expand(b.shape) for lam in lams])
            for b in posterior.blocks
        ]

        def directions(outputs: Tensor, _rows: slice) -> Tensor:
            unit = torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
            return (unit[:-1] - unit[-1] if relative else unit).expand(len(outputs), -1, -1)

        def measure(layers: Layers) -> tuple[Tensor, Tensor]:
            means, covariances = [], []
            names = list(network.names)
            for outputs, gradients in each_batch(network, layers, names, x, directions, batch_size):
                means.append(outputs)
                shares = [
                    _block_covariance(block, [gradients[name] for name in block.names], variance)
                    for block, variance in zip(posterior.blocks, variances, strict=True)
                ]
                covariances.append(torch.stack(shares).sum(0))
            return torch.cat(means), torch.cat(covariances)

        self.mean, packed = with_exact_layers(network, x, measure)
        if not packed.isfinite().all():
            raise OverflowError(
                "The linearised variances are NaN or infinite. Scale the inputs as in training, "
                "use a smaller prior_var, or convert the model with model.double()."
            )
        width = self.mean.shape[1] - relative
        i, j = torch.triu_indices(width, width, device=x.device)
        full = packed.new_empty(len(lams), len(x), width, width)
        full[:, :, i, j] = full[:, :, j, i] = packed.permute(2, 0, 1)
        self.covariances = dict(zip(lams, full, strict=True))

    def outputs(self, posterior: "Posterior", seed: int) -> Iterator[Tensor]:
        """Endless draws with each example's exact marginal. Examples get independent noise."""
        root = _cholesky(self.covariances[posterior.lam])
        root = torch.nn.functional.pad(root, (0, 0, 0, self.mean.shape[1] - root.shape[1]))
        generator = stream(seed, "outputs", root.device)
        while True:
            noise = root.new_empty(len(root), 16, root.shape[2]).normal_(generator=generator)
            yield from torch.baddbmm(self.mean[:, None], noise, root.mT).unbind(1)


class TangentPredictive:
    """The same predictive for many outputs: a forward-mode derivative along each weight draw."""

    def __init__(self, posterior: "Posterior", x: Tensor, batch_size: int | None) -> None:
        self._network = posterior.network.holding(posterior.mean)
        self._batches = x.split(batch_size or self._network.batch_size(x))

    def outputs(self, posterior: "Posterior", seed: int) -> Iterator[Tensor]:
        centre = self._network.unflatten(posterior.mean)
        for offset in Sampler(posterior).each_offset(seed):
            tangent = self._network.unflatten(offset)
            yield torch.cat([self._linearised(centre, tangent, batch) for batch in self._batches])

    def _linearised(
        self, centre: dict[str, Tensor], tangent: dict[str, Tensor], x: Tensor
    ) -> Tensor:
        with unfused(self._network):
            value, change = torch.func.jvp(
                lambda weights: self._network.called_with(weights, x), (centre,), (tangent,)
            )[:2]
        return value + change
