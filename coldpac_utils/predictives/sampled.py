"""The sampled predictive: the network itself, run on draws of its weights."""

import copy
import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Network, first_rows
from coldpac_utils.predictives.cpu.dense_chain import DenseChain
from coldpac_utils.predictives.cpu.fused import even_batch_size, fast_forward, runs_no_user_code
from coldpac_utils.predictives.cpu.layout import agreeing
from coldpac_utils.weights.noise import SharedNoise, stream

if TYPE_CHECKING:
    from coldpac_utils.posteriors.posterior import Posterior

_SMALL_DRAWS = 2**18  # draws that fit in this many numbers are rotated together
_WORTH_OVERLAPPING = 2**24  # products in a draw; with fewer, two threads only contend for Python
_WORTH_COPYING = 2**24  # weights; each thread holds its own


class Sampler:
    """Turns standard normal noise into weights."""

    def __init__(self, posterior: "Posterior") -> None:
        self.mean, self.blocks = posterior.mean, posterior.blocks
        self.sizes = [block.size for block in self.blocks]
        self.deviation = torch.cat(
            [block.deviation(posterior.lam, self.mean).flatten() for block in self.blocks]
        )

    def _rotated(self, coordinates: Tensor) -> Tensor:
        """Turn (count, d) coordinates in the blocks' bases into weights, in place."""
        for block, part in zip(self.blocks, coordinates.split(self.sizes, dim=1), strict=True):
            if block.left is not None or block.right is not None:
                part = part.unflatten(1, block.shape)
                part.copy_(block.from_basis(part))
        return coordinates

    def offsets(self, generator: torch.Generator, count: int) -> Tensor:
        """(count, d) draws minus the mean."""
        noise = self.mean.new_empty(count, len(self.mean)).normal_(generator=generator)
        return self._rotated(noise.mul_(self.deviation))

    def shared_noise(self) -> SharedNoise:
        together = min(max(_SMALL_DRAWS // len(self.mean), 1), 20)
        return SharedNoise("weights", (together, len(self.mean)), self.mean)

    def offset_batches(self, noise: SharedNoise, seed: int) -> Iterator[Tensor]:
        return (self._rotated(batch * self.deviation) for batch in noise.batches(seed))

    def each_offset(self, seed: int) -> Iterator[Tensor]:
        """One draw after another. The noise depends on the seed alone, so every λ shares it."""
        return chain.from_iterable(self.offset_batches(self.shared_noise(), seed))


class SampledPredictive:
    """Runs a posterior, or the same one at another λ, on fixed inputs."""

    def __init__(self, posterior: "Posterior", x: Tensor, batch_size: int | None = None) -> None:
        sampler = Sampler(posterior)
        draw = posterior.mean + sampler.offsets(stream(0, "probe", x.device), 1)[0]
        network = posterior.network.holding(posterior.mean)
        most = network.batch_size(x)  # now, since the rewrite may leave it unable to run alone
        self._forward = fast_forward(network, x, draw)
        self._batches = x.split(batch_size or even_batch_size(most, self._forward, x))
        self._weights = list(network.weights().values())
        self._of_thread = threading.local()
        self._of_thread.network = self._forward, self._weights
        self._noise = sampler.shared_noise()
        self._chain = DenseChain.if_suited(self._forward, network, x, batch_size)
        self._large = len(x) * posterior.size >= _WORTH_OVERLAPPING
        self._trial = first_rows(x, 5), posterior.mean, draw

    @cached_property
    def overlaps(self) -> bool:
        """Whether two threads may, and should, each run a λ at once."""
        probe, mean, draw = self._trial
        worthwhile = probe.is_cpu and self._large and len(mean) <= _WORTH_COPYING
        if self._chain or not worthwhile:
            return worthwhile
        if not runs_no_user_code(self._forward.model):
            return False

        def moved_copy() -> Network:
            # A traced constant can be a view of a weight, and its copy would not follow the draws.
            _load(self._weights, mean)
            forward, weights = copy.deepcopy((self._forward, self._weights))
            _load(weights, draw)
            return forward

        _load(self._weights, draw)
        return agreeing(moved_copy, probe, self._forward(probe)) is not None

    def outputs(self, posterior: "Posterior", seed: int) -> Iterator[Tensor]:
        """Endless (examples, width) outputs, one per draw."""
        run = self._chain.outputs if self._chain else self._through_network
        for offsets in Sampler(posterior).offset_batches(self._noise, seed):
            yield from run(offsets.add_(posterior.mean))

    def _through_network(self, draws: Tensor) -> Iterator[Tensor]:
        if not hasattr(self._of_thread, "network"):
            self._of_thread.network = copy.deepcopy((self._forward, self._weights))
        forward, weights = self._of_thread.network
        for draw in draws:
            _load(weights, draw)
            yield torch.cat([forward(batch) for batch in self._batches])


def _load(weights: list[Tensor], flat: Tensor) -> None:
    parts = flat.split([weight.numel() for weight in weights])
    values = [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]
    torch._foreach_copy_([weight.data for weight in weights], values)


def sampled_outputs(posterior: "Posterior", x: Tensor, *, seed: int = 0) -> Iterator[Tensor]:
    """`SampledPredictive.outputs` for callers that run their own code between draws."""
    with isolated():
        predictive = SampledPredictive(posterior, posterior.network.inputs(x, "x"))
    draws = predictive.outputs(posterior, seed)
    while True:
        with isolated():
            outputs = next(draws)
        yield outputs
