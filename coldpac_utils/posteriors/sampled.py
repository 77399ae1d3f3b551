"""The sampled predictive: the network itself, run on draws of its weights."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from coldpac_utils.posteriors.fast_forward import even_batch_size, fast_forward
from coldpac_utils.posteriors.isolation import isolated, stream

if TYPE_CHECKING:
    from coldpac_utils.posteriors.posterior import Posterior

_SMALL_DRAWS = 2**18  # draws that fit in this many numbers are rotated together


class Sampler:
    """Turns standard normal noise into weights."""

    def __init__(self, posterior: "Posterior") -> None:
        self.mean, self.blocks = posterior.mean, posterior.blocks
        self.sizes = [block.size for block in self.blocks]
        self.deviation = torch.cat(
            [block.deviation(posterior.lam, self.mean).flatten() for block in self.blocks]
        )

    def _shaped(self, noise: Tensor) -> Tensor:
        """Turn (count, d) standard normal noise into draws minus the mean, in place."""
        noise *= self.deviation
        for block, part in zip(self.blocks, noise.split(self.sizes, dim=1), strict=True):
            if block.left is not None or block.right is not None:
                part.copy_(block.from_basis(part.reshape(-1, *block.shape)).flatten(1))
        return noise

    def offsets(self, generator: torch.Generator, count: int) -> Tensor:
        return self._shaped(self.mean.new_empty(count, len(self.mean)).normal_(generator=generator))

    def each_offset(self, seed: int) -> Iterator[Tensor]:
        """One draw after another. The noise depends on the seed alone, so every λ shares it."""
        generator = stream(seed, "weights", self.mean.device)
        together = min(max(_SMALL_DRAWS // len(self.mean), 1), 20)
        while True:
            noise = self.mean.new_empty(together, len(self.mean))
            for row in noise:
                row.normal_(generator=generator)
            yield from self._shaped(noise)


class SampledPredictive:
    """Runs a posterior, or the same one at another λ, on fixed inputs."""

    def __init__(self, posterior: "Posterior", x: Tensor, batch_size: int | None = None) -> None:
        sampler = Sampler(posterior)
        self._flat = posterior.mean + sampler.offsets(stream(0, "probe", x.device), 1)[0]
        network = posterior.network.holding(posterior.mean)
        most = network.batch_size(x)  # now, since the rewrite may leave it unable to run alone
        self._forward = fast_forward(network, x, self._flat)
        self._batches = x.split(batch_size or even_batch_size(most, self._forward, x))
        self._weights = [weight.data for weight in network.weights().values()]
        self._views = list(network.unflatten(self._flat).values())

    def outputs(self, posterior: "Posterior", seed: int) -> Iterator[Tensor]:
        """Endless (examples, width) outputs, one per draw."""
        for offset in Sampler(posterior).each_offset(seed):
            torch.add(posterior.mean, offset, out=self._flat)
            torch._foreach_copy_(self._weights, self._views)
            yield torch.cat([self._forward(batch) for batch in self._batches])


def sampled_outputs(posterior: "Posterior", x: Tensor, *, seed: int = 0) -> Iterator[Tensor]:
    """`SampledPredictive.outputs` for callers that run their own code between draws."""
    with isolated():
        predictive = SampledPredictive(posterior, posterior.network.inputs(x, "x"))
    draws = predictive.outputs(posterior, seed)
    while True:
        with isolated():
            outputs = next(draws)
        yield outputs
