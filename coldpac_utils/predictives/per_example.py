"""Runs groups of examples, each group through its own independent draw of the weights.

Both classes map (draws, examples per draw, *input) to (draws, examples per draw, width).
"""

import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from coldpac_utils.network.layers import Layers, covered_names, patches, run_watching
from coldpac_utils.network.network import Network, working_floats
from coldpac_utils.predictives.layer_noise import layer_noise
from coldpac_utils.predictives.sampled import Sampler

if TYPE_CHECKING:
    from coldpac_utils.posteriors.posterior import Posterior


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
