"""Runs a frozen backbone once over a data set. The cache keeps its outputs for every later run."""

from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor, nn

from coldpac_utils.experiments.pretrained.inputs import image_splits, sentence_loaders
from coldpac_utils.experiments.pretrained.protocol import STAND_IN
from coldpac_utils.models import pretrained
from coldpac_utils.models.checkpoint import read_checkpoint, write_checkpoint
from coldpac_utils.models.features import Features
from coldpac_utils.models.sentences import pooled
from coldpac_utils.network.isolation import isolated
from coldpac_utils.progress import progress
from coldpac_utils.runs.units import Context, Output, Unit

_IMAGES_A_CHECKPOINT = 1_000


def _of_images(unit: Unit, model: nn.Module, context: Context) -> Iterator[tuple[str, Tensor]]:
    """A set can take an hour, so an interrupted run keeps the features that it has finished."""
    # On a CPU, the activations of two images a thread still fit in the cache.
    rows = 2 * torch.get_num_threads() if context.device == "cpu" else 250
    for split, (x, _) in image_splits(unit).items():
        parts = []
        for start in progress(range(0, len(x), _IMAGES_A_CHECKPOINT), f"{split} features", "part"):
            path = context.scratch / f"{split}-{start}"
            if not (saved := read_checkpoint(path)):
                images = x[start : start + _IMAGES_A_CHECKPOINT]
                batches = [
                    pretrained.image_features(model, images[at : at + rows], unit.config["pixels"])
                    for at in progress(range(0, len(images), rows), "images", "batch")
                ]
                write_checkpoint(path, saved := {"features": torch.cat(batches).cpu()})
            parts.append(saved["features"])
        yield split, torch.cat(parts)


def _of_sentences(unit: Unit, model: nn.Module, context: Context) -> Iterator[tuple[str, Tensor]]:
    device = context.device
    for split, loader in sentence_loaders(unit).items():
        parts = [
            pooled(model, **{name: x.to(device) for name, x in batch.items() if name != "labels"})
            for batch in progress(loader, f"{split} features", "batch")
        ]
        yield split, torch.cat(parts)


def _standing_in(unit: Unit, model: nn.Module, context: Context) -> Iterator[tuple[str, Tensor]]:
    edges = Features(edge_grid=3, pixel_grid=4)
    for split, (x, _) in image_splits(unit).items():
        yield split, edges(torch.tensor(x).permute(0, 3, 1, 2))


def described(unit: Unit, model: nn.Module) -> dict[str, object]:
    """Which backbone this was, for a table."""
    return {
        "backbone": unit.config["backbone"],
        "digest": pretrained.weights_digest(model),
        "frozen_weights": sum(weight.numel() for weight in model.parameters()),
    }


def compute(unit: Unit, context: Context) -> Output:
    """Computed in float32 and kept in float16. That rounding is a fixed part of the predictor."""
    if unit.config["backbone"] == STAND_IN:
        model, extract = nn.Module(), _standing_in
    else:
        model = pretrained.backbone(unit.config["backbone"])
        extract = _of_sentences if "prompt" in unit.config else _of_images
    summary = {"study": unit.config["study"], **described(unit, model)}
    with isolated():
        found = extract(unit, model.to(context.device), context)
        features = {split: x.half().cpu() for split, x in found}
    summary["width"] = features["train"].shape[1]
    return Output({"backbones": pd.DataFrame([summary])}, features)
