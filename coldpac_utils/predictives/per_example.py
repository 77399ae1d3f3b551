"""Runs groups of examples, each group through its own independent draw of the weights.

Each class maps a batch of consecutive groups of one size to its (examples, width) outputs.
"""

import torch
from torch import Tensor, nn

from coldpac_utils.guest import silenced
from coldpac_utils.network.batches.inputs import Inputs, parts_of, with_parts
from coldpac_utils.network.kernels import joined
from coldpac_utils.network.layers import (
    Layers,
    along_sequences,
    as_outputs,
    covered_names,
    patches,
    run_watching,
)
from coldpac_utils.network.network import Network, working_floats
from coldpac_utils.network.unfused import Transformable
from coldpac_utils.predictives.layer_noise import layer_noise
from coldpac_utils.weights.gaussian import GaussianWeights


def _is_unpadded(x: Inputs) -> bool:
    """Other inputs get their noise draw by draw, so that padding and batches cannot matter."""
    return isinstance(x, Tensor) and x.is_floating_point()


def _draws(weights: GaussianWeights, count: int, x: Inputs, generator: torch.Generator) -> Tensor:
    noise = weights.mean.new_empty(count, len(weights.mean))
    for part in [noise] if _is_unpadded(x) else noise:
        part.normal_(generator=generator)
    return weights.from_noise(noise)


def _draws_at_once(weights: GaussianWeights) -> int:
    return max(1, 4 * working_floats(weights.mean.device) // len(weights.mean))


def _all_in(layers: Layers, network: Network) -> bool:
    return len(covered_names(network, layers)) == len(network.names)


class PerExampleNoise:
    """A draw per example, added to each layer's output at the mean.

    A dense layer's noise is drawn for its outputs, and not for its weights. That shortcut is wrong
    where the positions of a sequence share the weights, so `applies` rules those out.
    """

    def __init__(self, weights: GaussianWeights, network: Network, layers: Layers) -> None:
        self._network, self._layers = network, layers
        self._blocks = {
            block.names[0]: (block, block.deviation(weights.lam, weights.mean))
            for block in weights.blocks
        }

    @staticmethod
    def applies(weights: GaussianWeights, network: Network, layers: Layers, x: Inputs) -> bool:
        rows = {name: weight.shape[:1] for name, weight in network.weights().items()}
        # A full posterior's one block is a column that holds every parameter.
        by_parameter = all(
            len(b.names) == 1 and rows[b.names[0]] == b.shape[:1] for b in weights.blocks
        )
        suited = by_parameter and _all_in(layers, network) and _is_unpadded(x)
        return suited and not along_sequences(network, layers, x)

    def __call__(self, x: Inputs, generator: torch.Generator) -> Tensor:
        def perturbed(prefix: str, inputs: Tensor, outputs: Tensor) -> Tensor:
            seen = patches(self._layers[prefix], inputs)
            noise = layer_noise(*self._blocks[prefix + "weight"], seen, generator)
            if prefix + "bias" in self._blocks:
                ones = seen.new_ones(len(seen), 1, 1)
                noise += layer_noise(*self._blocks[prefix + "bias"], ones, generator)
            return outputs.add_(as_outputs(self._layers[prefix], noise, outputs))

        return run_watching(self._network, self._layers, x, perturbed)


class PerExampleWeights:
    """A whole draw per example, which all its positions share. The layers still run in batches."""

    def __init__(self, weights: GaussianWeights, network: Network, layers: Layers) -> None:
        self._weights, self._network, self._layers = weights, network, layers

    def __call__(self, x: Inputs, generator: torch.Generator) -> Tensor:
        count = self._network.without_lone_row(_draws_at_once(self._weights), len(x))
        return torch.cat([self._run(part, generator) for part in x.split(count)])

    def _run(self, x: Inputs, generator: torch.Generator) -> Tensor:
        draws = _draws(self._weights, len(x), x, generator)
        shifts = self._network.unflatten(draws.sub_(self._weights.mean))

        def perturbed(prefix: str, inputs: Tensor, outputs: Tensor) -> Tensor:
            layer = self._layers[prefix]
            change = patches(layer, inputs) @ shifts[prefix + "weight"].flatten(2).mT
            if prefix + "bias" in shifts:
                change += shifts[prefix + "bias"][:, None]
            return outputs.add_(as_outputs(layer, change, outputs))

        return run_watching(self._network, self._layers, x, perturbed)


class WholeDraws:
    """Draws all the weights for each group of `size` examples. Right for every model."""

    def __init__(self, weights: GaussianWeights, network: Network, size: int) -> None:
        self._network, self._weights, self._size = network, weights, size
        self._vectorise = True

    def __call__(self, x: Inputs, generator: torch.Generator) -> Tensor:
        rows = self._size * _draws_at_once(self._weights)
        return torch.cat([self._run(part, generator) for part in x.split(rows)])

    def one_group(self, parts: list[Inputs], generator: torch.Generator) -> Tensor:
        """The outputs of a group whose rows have several layouts."""
        return self._at(_draws(self._weights, 1, parts[0], generator)[0], parts)

    def _run(self, x: Inputs, generator: torch.Generator) -> Tensor:
        network, draws = self._network, _draws(self._weights, len(x) // self._size, x, generator)

        def of_group(weights: dict[str, Tensor], parts: list[Tensor]) -> Tensor:
            return network.output_at(weights, with_parts(x, parts))

        if self._vectorise and len(draws) > 1:
            groups = [part.unflatten(0, (-1, self._size)) for part in parts_of(x)]
            try:
                with silenced(), Transformable():  # vmap warns of each loop that it falls back on.
                    return torch.func.vmap(of_group)(network.unflatten(draws), groups).flatten(0, 1)
            except (RuntimeError, AssertionError):  # vmap cannot follow every model.
                self._vectorise = False
        each = zip(draws, x.split(self._size), strict=True)
        return torch.cat([self._at(draw, [group]) for draw, group in each])

    def _at(self, draw: Tensor, parts: list[Inputs]) -> Tensor:
        self._network.set_weights(draw)
        rows = 32 if self._size <= 32 else self._network.batch_size(parts[0])
        return joined([self._network(x) for part in parts for x in part.split(rows)])


GroupDraws = PerExampleNoise | PerExampleWeights | WholeDraws


def group_draws(
    weights: GaussianWeights, network: Network, layers: Layers, x: Inputs, size: int
) -> GroupDraws:
    """The quickest way that is exact. `network` must hold the mean."""
    if size == 1 and PerExampleNoise.applies(weights, network, layers, x):
        return PerExampleNoise(weights, network, layers)
    if size == 1 and _all_in(layers, network):
        return PerExampleWeights(weights, network, layers)
    return WholeDraws(weights, network, size)


def weights_drawn(weights: GaussianWeights, network: Network, layers: Layers, x: Inputs) -> int:
    """How many random numbers one draw takes at best, which is most of its cost."""
    if not PerExampleNoise.applies(weights, network, layers, x):
        return len(weights.mean)
    return sum(
        layer.weight.numel() if isinstance(layer, nn.Conv2d) else len(layer.weight)
        for layer in layers.values()
    )
