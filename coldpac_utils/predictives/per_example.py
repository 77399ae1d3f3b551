"""Runs groups of examples, each group through its own independent draw of the weights.

Both classes map (draws, examples per draw, *input) to (draws, examples per draw, width).
"""

import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from coldpac_utils.network.kernels import linear
from coldpac_utils.network.layers import Layers, covered_names, patches, run_watching
from coldpac_utils.network.network import Network, working_floats
from coldpac_utils.predictives.sampled import Sampler
from coldpac_utils.weights.gaussian import Block

if TYPE_CHECKING:
    from coldpac_utils.posteriors.posterior import Posterior


def layer_noise(
    block: Block, deviation: Tensor, inputs: Tensor, generator: torch.Generator, copies: int = 1
) -> Tensor:
    """(W − mean) · inputs with a fresh W per example, as (examples, positions, rows).

    The bases act on the activations, which are far fewer than the weights. A dense layer can give
    an even number of `copies` of the examples, one after another, in pairs of opposite noise.
    """
    if block.right is not None:
        inputs = linear(inputs, block.right.T)
    examples, positions, _ = inputs.shape
    if positions == 1:
        # Local reparameterisation: W meets one vector, and in the basis its rows are independent.
        spread = linear(inputs.square(), deviation.square()).sqrt_()
        normal = spread.new_empty(max(copies // 2, 1), *spread.shape).normal_(generator=generator)
        noise = normal.mul_(spread).flatten(0, 1)
    else:
        # Positions share a convolution's weights, so these have to be drawn one by one.
        noise = inputs.new_empty(examples, positions, block.shape[0])
        count = max(1, working_floats(inputs.device) // (4 * block.size))
        for part, target in zip(inputs.split(count), noise.split(count), strict=True):
            weights = part.new_empty(len(part), *block.shape).normal_(generator=generator)
            torch.bmm(part, weights.mul_(deviation).mT, out=target)
    noise = noise if block.left is None else linear(noise, block.left)
    return noise if copies == 1 else torch.cat([noise, -noise])


class PerExampleNoise:
    """A draw per example, added to each layer's output at the mean. Needs exact layers only."""

    def __init__(self, posterior: "Posterior", network: Network, layers: Layers) -> None:
        self._network, self._layers = network, layers
        self._blocks = {
            block.names[0]: (block, block.deviation(posterior.lam, posterior.mean))
            for block in posterior.blocks
        }

    @staticmethod
    def applies(posterior: "Posterior", network: Network, layers: Layers) -> bool:
        covered = covered_names(network, layers)
        return posterior.structure != "full" and len(covered) == len(network.names)

    def __call__(self, groups: Tensor, generator: torch.Generator) -> Tensor:
        def perturbed(prefix: str, inputs: Tensor, outputs: Tensor) -> Tensor:
            seen = patches(self._layers[prefix], inputs)
            noise = layer_noise(*self._blocks[prefix + "weight"], seen, generator)
            if prefix + "bias" in self._blocks:
                ones = seen.new_ones(len(seen), 1, 1)
                noise += layer_noise(*self._blocks[prefix + "bias"], ones, generator)
            return outputs.add_(noise.mT.reshape(outputs.shape))

        return run_watching(self._network, self._layers, groups[:, 0], perturbed)[:, None]


class WholeDraws:
    """Draws all the weights for each group. Right for every model and posterior."""

    def __init__(self, posterior: "Posterior", network: Network) -> None:
        self._network, self._sampler = network, Sampler(posterior)
        self._vectorise = True

    def __call__(self, groups: Tensor, generator: torch.Generator) -> Tensor:
        count = max(1, 4 * working_floats(groups.device) // len(self._sampler.mean))
        return torch.cat([self._run(part, generator) for part in groups.split(count)])

    def _run(self, groups: Tensor, generator: torch.Generator) -> Tensor:
        draws = self._sampler.offsets(generator, len(groups)).add_(self._sampler.mean)
        network = self._network
        if self._vectorise and len(groups) > 1:
            try:
                with warnings.catch_warnings(action="ignore"):  # of operations that vmap loops over
                    return torch.func.vmap(network.called_with)(network.unflatten(draws), groups)
            except (RuntimeError, AssertionError):  # vmap cannot follow every model
                self._vectorise = False
        outputs = []
        for draw, group in zip(draws, groups, strict=True):
            network.hold(draw)
            outputs.append(torch.cat([network(b) for b in group.split(self._batch_size(group))]))
        return torch.stack(outputs)

    def _batch_size(self, group: Tensor) -> int:
        return len(group) if len(group) <= 32 else self._network.batch_size(group)


def weights_drawn(posterior: "Posterior", network: Network, layers: Layers) -> int:
    """How many random numbers one draw takes at best, which is most of its cost."""
    if not PerExampleNoise.applies(posterior, network, layers):
        return posterior.size
    return sum(
        layer.weight.numel() if isinstance(layer, nn.Conv2d) else len(layer.weight)
        for layer in layers.values()
    )
