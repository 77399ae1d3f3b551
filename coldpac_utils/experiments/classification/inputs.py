"""A classification unit's splits and network, on its device."""

from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils.data import load_images, split_rows
from coldpac_utils.experiments.own import STUDY_NAME
from coldpac_utils.experiments.own.network import any_size_network
from coldpac_utils.models.convolutional import image_classifier
from coldpac_utils.models.pixels import Standardiser, in_usual_layout
from coldpac_utils.runs.units import Unit

Pair = tuple[Tensor, Tensor]


class Splits:
    """Train, validation and test images for a training unit, standardised by the training split.

    Each seed has its own validation rows, and its own order of the test rows.
    """

    def __init__(self, training: Unit, device: str) -> None:
        self._images, self._device = load_images(training.dataset), device
        count, self.classes = len(self._images.y_train), self._images.classes
        held_out = {"validation": round(training.config["validation_share"] * count)}
        rows = split_rows(count, held_out, seed=training.seed)
        test = split_rows(len(self._images.y_test), {}, seed=training.seed)["rest"]
        self.rows = {"train": rows["rest"], "validation": rows["validation"], "test": test}
        self._standardised = Standardiser.of(self._images.x_train[self.rows["train"]])

    def __call__(self, split: str, most: int | None = None) -> Pair:
        images, rows = self._images, self.rows[split][:most]
        x, y = (
            (images.x_test, images.y_test) if split == "test" else (images.x_train, images.y_train)
        )
        pixels = in_usual_layout(self._standardised(x[rows], self._device))
        return pixels, torch.from_numpy(y[rows]).to(self._device)


def network(training: Unit, device: str, weights: Any = None) -> nn.Module:
    """The unit's network: as initialised, or holding the weights that its training gave."""
    images, config = load_images(training.dataset), training.config["network"]
    if training.study == STUDY_NAME:
        shape = images.x_train.shape[-1], images.classes
        model = any_size_network(config["name"], *shape, seed=training.seed)
    else:
        model = image_classifier(**config, classes=images.classes, seed=training.seed)
    if weights is not None:
        model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return model.to(device).eval()
