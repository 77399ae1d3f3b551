"""Fixes some draws of a posterior, for serving."""

import numpy as np
from torch import Tensor

from coldpac_utils.network.batches import InMemory
from coldpac_utils.network.frozen import cut_frozen_layers
from coldpac_utils.network.network import Network
from coldpac_utils.posteriors.probe import described_inputs, made_up_inputs
from coldpac_utils.predictives.served import Served
from coldpac_utils.predictives.vectorised import vmap_agrees


def exported(
    template: Network, draws: Tensor, shaped_by: np.ndarray, also: tuple[str, ...] = ()
) -> Served:
    """Each of the `draws` holds the random weights, and then the tensors named in `also`."""
    x = made_up_inputs(described_inputs(template), draws.device)
    network = template.with_model(template.copy_with_weights().model, (*template.names, *also))
    vectorised = vmap_agrees(template, x)
    is_head = (
        vectorised and not also and cut_frozen_layers(template, InMemory(x))[0] is not template
    )
    return Served(network, draws, shaped_by, vectorised=vectorised, is_head=is_head)
