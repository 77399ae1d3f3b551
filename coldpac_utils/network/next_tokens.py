"""Lines up a causal language model's labels with its logits."""

import torch
from torch import Tensor, nn

from coldpac_utils.likelihoods.tagging import IGNORED
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.batches.inputs import parts_of


def _generates(module: nn.Module) -> bool:
    return hasattr(type(module), "can_generate") and module.can_generate()  # type: ignore[operator]


def aligned_labels(model: nn.Module, batches: Batches) -> Tensor:
    """Hugging Face gives such a model its own input as the labels, and shifts them in the loss.

    Labels that do not repeat the input have been shifted already, and are left as they are.
    """
    y = batches.y
    if y.ndim != 2 or not any(map(_generates, model.modules())):
        return y
    x, labels = next(batches.split(32))
    for ids in (part for part in parts_of(x) if part.ndim == 2 and part.shape[1] <= y.shape[1]):
        own = labels[:, : ids.shape[1]].to(ids.device)
        if ids.shape[1] > 1 and (own != IGNORED).any() and ((own == ids) | (own == IGNORED)).all():
            return torch.cat([y[:, 1:], torch.full_like(y[:, :1], IGNORED)], 1)
    return y
