"""Images as the studies' networks take them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Standardiser:
    """Gives each channel the mean 0 and variance 1 over the training images."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, train: np.ndarray) -> Self:
        """A constant channel, such as an opaque alpha, is only centred."""
        # One channel at a time, so that there is never a float64 copy of the whole set.
        channels = [train[..., at] for at in range(train.shape[-1])]
        return cls(
            np.array([each.mean(dtype=float) for each in channels]),
            np.array([each.std(dtype=float) if np.ptp(each) else 1.0 for each in channels]),
        )

    def __call__(self, images: np.ndarray, device: str) -> Tensor:
        """From N×H×W×C to N×C×H×W. In memory the channels stay last."""
        x = torch.tensor(images, device=device).float()
        x.sub_(x.new_tensor(self.mean)).div_(x.new_tensor(self.deviation))
        return x.permute(0, 3, 1, 2)


def in_usual_layout(images: Tensor) -> Tensor:
    """Unlike `contiguous`, this also resets the strides of images with one channel.

    A convolution's output follows them, and `view` fails on any other layout.
    """
    return images.flatten().view(images.shape)
