"""What a fresh draw of a layer's weights for each example adds to the layer's output."""

import torch
from torch import Tensor

from coldpac_utils.network.kernels import linear
from coldpac_utils.network.network import working_floats
from coldpac_utils.weights.gaussian import Block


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
