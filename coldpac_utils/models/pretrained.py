"""Pretrained backbones, loaded by name. They need the optional extra `pretrained`."""

import hashlib
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.guest import import_quietly

# The channel statistics of ImageNet, with which image backbones are trained.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def library(name: str) -> Any:
    """Import transformers or peft, or say how to get it."""
    try:
        return import_quietly(name)
    except ImportError as error:
        raise ImportError(
            f"Pretrained models need {name}. In coldpac's folder, run: pip install '.[pretrained]'"
        ) from error


def backbone(name: str) -> nn.Module:
    """The frozen model of this name on the Hugging Face hub, or in this folder."""
    model: nn.Module = library("transformers").AutoModel.from_pretrained(name, use_kernels=False)
    return model.requires_grad_(False).eval()


def weights_digest(model: nn.Module) -> str:
    """Tells apart two models that a hub has served under one name."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def image_features(model: nn.Module, images: np.ndarray, pixels: int) -> Tensor:
    """The pooled output for uint8 images, N×H×W×3, after enlarging them to `pixels` a side."""
    device = next(model.parameters()).device
    x = torch.tensor(images, device=device).permute(0, 3, 1, 2) / 255
    x = nn.functional.interpolate(x, pixels, mode="bicubic").clamp(0, 1)
    x = (x - x.new_tensor(_MEAN)[:, None, None]) / x.new_tensor(_DEVIATION)[:, None, None]
    return model(pixel_values=x).pooler_output


def of_length(features: Tensor, length: float) -> Tensor:
    """Scale each row alone, so that no statistic of the sample enters the predictor."""
    return length * nn.functional.normalize(features, dim=1)
