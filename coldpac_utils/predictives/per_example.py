"""Runs groups of examples, each group through its own independent draw of the weights.

Both classes map (draws, examples per draw, *input) to (draws, examples per draw, width).
"""

import torch
from torch import Tensor, nn

from coldpac_utils.guest import silenced
from coldpac_utils.network.layers import Layers, covered_names, patches, run_watching
from coldpac_utils.network.network import Network, working_floats
from coldpac_utils.network.unfused import Transformable
from coldpac_utils.predictives.layer_noise import layer_noise
from coldpac_utils.weights.gaussian import GaussianWeights


class PerExampleNoise:
    """A draw per example, added to each layer's output at the mean. Needs exact layers only."""

    def __init__(self, weights: GaussianWeights, network: Network, layers: Layers) -> None:
        self._network, self._layers = network, layers
        self._blocks = {
            block.names[0]: (block, block.deviation(weights.lam, weights.mean))
            for block in weights.blocks
        }

    @staticmethod
    def applies(weights: GaussianWeights, network: Network, layers: Layers) -> bool:
        covered = covered_names(network, layers)
        rows = {name: weight.shape[:1] for name, weight in network.weights().items()}
        # A full posterior's one block is a column that holds every parameter.
        by_parameter = all(
            len(b.names) == 1 and rows[b.names[0]] == b.shape[:1] for b in weights.blocks
        )
        return by_parameter and len(covered) == len(network.names)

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

    def __init__(self, weights: GaussianWeights, network: Network) -> None:
        self._network, self._weights = network, weights
        self._vectorise = True

    def __call__(self, groups: Tensor, generator: torch.Generator) -> Tensor:
        count = max(1, 4 * working_floats(groups.device) // len(self._weights.mean))
        return torch.cat([self._run(part, generator) for part in groups.split(count)])

    def _run(self, groups: Tensor, generator: torch.Generator) -> Tensor:
        mean, network = self._weights.mean, self._network
        noise = mean.new_empty(len(groups), len(mean)).normal_(generator=generator)
        draws = self._weights.from_noise(noise)
        if self._vectorise and len(groups) > 1:
            try:
                with silenced(), Transformable():  # vmap warns of each loop that it falls back on.
                    return torch.func.vmap(network.called_with)(network.unflatten(draws), groups)
            except (RuntimeError, AssertionError):  # vmap cannot follow every model.
                self._vectorise = False
        outputs = []
        for draw, group in zip(draws, groups, strict=True):
            network.hold(draw)
            outputs.append(torch.cat([network(b) for b in group.split(self._batch_size(group))]))
        return torch.stack(outputs)

    def _batch_size(self, group: Tensor) -> int:
        return len(group) if len(group) <= 32 else self._network.batch_size(group)


def weights_drawn(weights: GaussianWeights, network: Network, layers: Layers) -> int:
    """How many random numbers one draw takes at best, which is most of its cost."""
    if not PerExampleNoise.applies(weights, network, layers):
        return len(weights.mean)
    return sum(
        layer.weight.numel() if isinstance(layer, nn.Conv2d) else len(layer.weight)
        for layer in layers.values()
    )
