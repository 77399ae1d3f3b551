"""What a fresh draw of a layer's weights for each example adds to the layer's output."""

import torch
from torch import Tensor

from coldpac_utils.network.kernels import linear
from coldpac_utils.network.network import working_floats
from coldpac_utils.weights.gaussian import Block


def layer_noise(
    block: Block, deviation: Tensor, inputs: Tensor, generator: torch.Generator
) -> Tensor:
    """(W − mean) · inputs with a fresh W per example, as (examples, positions, rows).

    The bases act on the activations, which are far fewer than the weights. A dense layer multiplies
    its noise by the symmetric root of the covariance, so a seed gives the same draw whichever
    eigenvectors the block holds. A convolution's draw has the right distribution, but depends on
    the eigenvectors.
    """
    if block.right is not None:
        inputs = linear(inputs, block.right.T)
    examples, positions, _ = inputs.shape
    if positions == 1:
        # W multiplies one vector, and in the basis its rows are independent. So we can draw each
        # output directly, which is the local reparameterisation of Kingma et al. (2015).
        spread = linear(inputs.square(), deviation.square()).sqrt_()
        normal = spread.new_empty(spread.shape).normal_(generator=generator)
        if block.left is not None:
            normal = linear(normal, block.left.T)
        noise = normal.mul_(spread)
    else:
        # All positions of a convolution share its weights, so we must draw the weights themselves.
        noise = inputs.new_empty(examples, positions, block.shape[0])
        count = max(1, working_floats(inputs.device) // (4 * block.size))
        for part, target in zip(inputs.split(count), noise.split(count), strict=True):
            weights = part.new_empty(len(part), *block.shape).normal_(generator=generator)
            torch.bmm(part, weights.mul_(deviation).mT, out=target)
    return noise if block.left is None else linear(noise, block.left)
