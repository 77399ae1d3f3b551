"""Runs a frozen backbone once over a data set. The cache keeps its outputs for every later run."""

import pandas as pd
import torch

from coldpac_utils.data import load_images
from coldpac_utils.models import pretrained
from coldpac_utils.network.isolation import isolated
from coldpac_utils.progress import progress
from coldpac_utils.runs.units import Context, Output, Unit


def images(unit: Unit, context: Context) -> Output:
    """Computed in float32 and kept in float16. That rounding is a fixed part of the predictor."""
    data, model = load_images(unit.dataset), pretrained.backbone(unit.config["backbone"])
    digest, rows = pretrained.weights_digest(model), 8 if context.device == "cpu" else 250
    model.to(context.device)
    features = {}
    with isolated():
        for split, x in (("train", data.x_train), ("test", data.x_test)):
            parts = [
                pretrained.image_features(model, x[at : at + rows], unit.config["pixels"]).half()
                for at in progress(range(0, len(x), rows), f"{split} features", "batch")
            ]
            features[split] = torch.cat(parts).cpu()
    summary = {
        "study": unit.config["study"],
        "backbone": unit.config["backbone"],
        "digest": digest,
        "frozen_weights": sum(weight.numel() for weight in model.parameters()),
        "width": features["train"].shape[1],
    }
    return Output({"backbones": pd.DataFrame([summary])}, features)
