"""A classification unit's splits and network, on its device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.data import load_images, split_rows
from coldpac_utils.models.convolutional import image_classifier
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
        # Counting the 256 levels is exact, and needs no floating-point copy of the set.
        pixels = torch.from_numpy(self._images.x_train[self.rows["train"]]).flatten(0, 2)
        shares = np.stack([channel.bincount(minlength=256) for channel in pixels.T]) / len(pixels)
        self._mean = shares @ np.arange(256)
        self._deviation = np.sqrt(shares @ np.arange(256) ** 2 - self._mean**2)

    def __call__(self, split: str, most: int | None = None) -> Pair:
        images, rows = self._images, self.rows[split][:most]
        x, y = (
            (images.x_test, images.y_test) if split == "test" else (images.x_train, images.y_train)
        )
        pixels = torch.from_numpy(x[rows]).to(self._device).float()
        pixels.sub_(pixels.new_tensor(self._mean)).div_(pixels.new_tensor(self._deviation))
        return pixels.permute(0, 3, 1, 2).contiguous(), torch.from_numpy(y[rows]).to(self._device)


def network(training: Unit, device: str, weights: Any = None) -> nn.Module:
    """The unit's network: as initialised, or holding the weights that its training gave."""
    classes = load_images(training.dataset).classes
    model = image_classifier(**training.config["network"], classes=classes, seed=training.seed)
    if weights is not None:
        model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return model.to(device).eval()
