"""The linearised predictive: f(x; mean) + J(x)(w − mean), which is Gaussian for Gaussian w."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from coldpac_utils.network.gradients import Gradient, each_batch, gradient_batch_size
from coldpac_utils.network.layers import Layers, covered_names, with_exact_layers
from coldpac_utils.network.likelihoods import Categorical
from coldpac_utils.network.network import Network, first_rows
from coldpac_utils.predictives.cpu.layout import quicken
from coldpac_utils.predictives.cpu.two_threads import overlapped
from coldpac_utils.predictives.output_covariance import BlockCovariance, keeps_rows, symmetric
from coldpac_utils.weights.noise import SharedNoise

if TYPE_CHECKING:
    from coldpac_utils.posteriors.posterior import Posterior

# A covariance per example and λ grows with the square of the outputs; past this, draw instead.
MAX_COVARIANCE_WIDTH = 24
# Only the covariances overlap, and with fewer λ they may be the lesser part of the work.
_OVERLAPPED_LAMS, _OVERLAPPED_BATCHES = 10, 8
_OVERLAPPED_OUTPUTS = 2**13  # with fewer, two threads that draw them only contend for Python
_WORTH_COMPILING = 2**26  # examples × weights; a smaller job does not repay compiling loops
_TOGETHER = 4  # draws


def _cholesky(covariance: Tensor) -> Tensor:
    """A square root that stays defined, and continuous, where the covariance is singular."""
    limits = torch.finfo(covariance.dtype)
    wide = covariance.cpu().double()
    unit = torch.eye(wide.shape[1], dtype=wide.dtype)
    jitter = 64 * limits.eps * wide.diagonal(dim1=1, dim2=2).amax(1) + limits.tiny
    return torch.linalg.cholesky(wide + jitter[:, None, None] * unit).to(covariance)


def _worth_overlapping(
    network: Network, layers: Layers, x: Tensor, lams: int, batch_size: int | None
) -> bool:
    factored = len(covered_names(network, layers)) == len(network.names)
    if not (x.is_cpu and factored and lams >= _OVERLAPPED_LAMS):
        return False
    width = network(first_rows(x, 2)).shape[1]
    least = max(batch_size or 0, gradient_batch_size(network, x, width, 0))
    return len(x) >= _OVERLAPPED_BATCHES * least


class GaussianPredictive:
    """Each example's output covariance at every λ, from one pass of Jacobians.

    For classification the outputs are the logits less the last one. The softmax ignores that
    shift, and it saves a backward pass.
    """

    def __init__(
        self, posterior: "Posterior", x: Tensor, lams: Sequence[float], batch_size: int | None
    ) -> None:
        network = posterior.network.holding(posterior.mean)
        quicken(network, x)
        relative = isinstance(network.likelihood, Categorical)
        large, weights = x.is_cpu and len(x) * posterior.size >= _WORTH_COMPILING, network.weights()
        compiled = {b.names[0] for b in posterior.blocks if large and keeps_rows(b, weights)}
        shares = {
            block: BlockCovariance(block, lams, posterior.mean, block.names[0] in compiled)
            for block in posterior.blocks
        }

        def directions(outputs: Tensor, _rows: slice) -> Tensor:
            unit = torch.eye(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
            return (unit[:-1] - unit[-1] if relative else unit).expand(len(outputs), -1, -1)

        def of_batch(batch: tuple[Tensor, dict[str, Gradient]]) -> tuple[Tensor, Tensor]:
            outputs, gradients = batch
            each = [share([gradients[n] for n in block.names]) for block, share in shares.items()]
            return outputs, torch.stack(each).sum(0)

        def measure(layers: Layers) -> tuple[Tensor, Tensor]:
            batches = each_batch(
                network, layers, list(network.names), x, directions, batch_size, compiled
            )
            worthwhile = _worth_overlapping(network, layers, x, len(lams), batch_size)
            found = overlapped(of_batch, batches) if worthwhile else map(of_batch, batches)
            means, covariances = zip(*found, strict=True)
            return torch.cat(means), torch.cat(covariances)

        self.mean, covariances = with_exact_layers(network, x, measure)
        if not covariances.isfinite().all():
            raise OverflowError(
                "The linearised variances are NaN or infinite. Scale the inputs as in training, "
                "use a smaller prior_var, or convert the model with model.double()."
            )
        self.covariances = dict(zip(lams, map(symmetric, covariances.unbind(2)), strict=True))
        self.overlaps = x.is_cpu and self.mean.numel() >= _OVERLAPPED_OUTPUTS
        width = self.covariances[lams[0]].shape[1]
        self._noise = SharedNoise("outputs", (1, width, _TOGETHER, 1, len(x)), self.mean)

    def outputs(self, posterior: "Posterior", seed: int) -> Iterator[Tensor]:
        """Endless draws with each example's exact marginal. Examples get independent noise."""
        # With the examples last, the many tiny triangular products become a few long vector ones.
        root = _cholesky(self.covariances[posterior.lam]).permute(2, 1, 0).contiguous()
        width, mean = len(root), self.mean.T.contiguous()
        for [noise] in self._noise.batches(seed):
            draws = mean.repeat(_TOGETHER, 1, 1)
            for j in range(width):
                draws[:, j:width].addcmul_(noise[j], root[j, j:])
            yield from draws.mT
