"""The linearised predictive: f(x; mean) + J(x)(w − mean), which is Gaussian for Gaussian w."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from coldpac_utils.network.batches import Batches, first_rows
from coldpac_utils.network.gradients import Gradient, each_batch
from coldpac_utils.network.kernels import collected
from coldpac_utils.network.layers import Layers, with_exact_layers
from coldpac_utils.network.network import Network
from coldpac_utils.predictives.cpu.layout import arrange_for_cpu
from coldpac_utils.predictives.output_covariance import (
    BlockCovariance,
    add_share,
    in_basis,
    symmetric,
)
from coldpac_utils.weights.gaussian import GaussianWeights
from coldpac_utils.weights.noise import normal_batches

# Up to this many outputs, all λ are computed at once, and a classifier keeps its covariances.
FEW_OUTPUTS = 24
_OVERLAPPED_OUTPUTS = 2**13  # With fewer, two threads that draw them only contend for Python.
_TOGETHER = 4  # This many draws are made at once.

# (a batch's means, its targets, its covariances at one λ) -> a row for each example
Summary = Callable[[Tensor, Tensor, Tensor], Tensor]


def _cholesky(covariance: Tensor) -> Tensor:
    """A square root that stays defined, and continuous, where the covariance is singular."""
    limits = torch.finfo(covariance.dtype)
    wide = covariance.cpu().double()
    unit = torch.eye(wide.shape[1], dtype=wide.dtype)
    jitter = 64 * limits.eps * wide.diagonal(dim1=1, dim2=2).amax(1) + limits.tiny
    return torch.linalg.cholesky(wide + jitter[:, None, None] * unit).to(covariance)


def summarised_outputs(
    network: Network,
    batches: Batches,
    weights: GaussianWeights,
    lams: Sequence[float],
    summary: Summary,
    batch_size: int | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Each example's mean output, and for each λ the `summary` of its Gaussian.

    One pass of Jacobians, at the weights that the network holds, serves every λ. A classifier's
    covariances are those of its logits less the last one. The softmax ignores that shift, and it
    saves a backward pass.
    """
    x, like = first_rows(batches.probe, 5), weights.mean
    arrange_for_cpu(network, x)
    relative, few = network.likelihood.ignores_shift, network.width(x) <= FEW_OUTPUTS
    shares = {b: BlockCovariance(b, lams, like) for b in weights.blocks}

    def directions(outputs: Tensor, _rows: slice) -> Tensor:
        unit = torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
        return (unit[:-1] - unit[-1] if relative else unit).expand(len(outputs), -1, -1)

    def covariances(outputs: Tensor, gradients: dict[str, Gradient]) -> Iterator[Tensor]:
        by_block = {block: [gradients[name] for name in block.names] for block in shares}
        if few:
            pairs = torch.stack([shares[block](found) for block, found in by_block.items()]).sum(0)
            yield from symmetric(_finite(pairs)).unbind(3)
            return
        rotated = {block: in_basis(block, found, like) for block, found in by_block.items()}
        width = outputs.shape[1] - relative
        for lam in lams:
            total = like.new_zeros(len(outputs), width, width)
            for block, gradient in rotated.items():
                add_share(total, gradient, block.variance(lam).to(like).expand(block.shape))
            yield _finite(total)

    def of_batch(batch: tuple[Tensor, Tensor, dict[str, Gradient]]) -> list[Tensor]:
        outputs, y, gradients = batch
        return [outputs, *(summary(outputs, y, each) for each in covariances(outputs, gradients))]

    def measure(layers: Layers) -> list[Tensor]:
        names = list(network.names)
        each = each_batch(network, layers, names, batches, directions, batch_size)
        return collected(map(of_batch, each), len(batches))

    mean, *summaries = with_exact_layers(network, x, measure)
    return mean, summaries


def _finite(covariance: Tensor) -> Tensor:
    if not covariance.isfinite().all():
        raise OverflowError(
            "The linearised variances are NaN or infinite. Scale the inputs as in training, "
            "use a smaller prior_var, or convert the model with model.double()."
        )
    return covariance


class GaussianPredictive:
    """Draws the outputs from each example's own Gaussian, at any of the given λ."""

    def __init__(
        self,
        network: Network,
        batches: Batches,
        weights: GaussianWeights,
        lams: Sequence[float],
        batch_size: int | None = None,
    ) -> None:
        self.mean, covariances = summarised_outputs(
            network, batches, weights, lams, lambda mean, y, covariance: covariance, batch_size
        )
        self.covariances = dict(zip(lams, covariances, strict=True))
        self.suits_two_threads = self.mean.is_cpu and self.mean.numel() >= _OVERLAPPED_OUTPUTS

    def outputs(self, weights: GaussianWeights, seed: int) -> Iterator[Tensor]:
        """Endless draws with each example's exact marginal. All examples share the noise."""
        # With the examples last, the many tiny triangular products become a few long vector ones.
        root = _cholesky(self.covariances[weights.lam]).permute(2, 1, 0).contiguous()
        width, mean = len(root), self.mean.T.contiguous()
        shape = (1, width, _TOGETHER, 1, 1)
        for [noise] in normal_batches(seed, "outputs", shape, self.mean):
            draws = mean.repeat(_TOGETHER, 1, 1)
            for j in range(width):
                draws[:, j:width].addcmul_(noise[j], root[j, j:])
            yield from draws.mT
