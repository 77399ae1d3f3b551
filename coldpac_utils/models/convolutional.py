"""The image classifiers: LeNet-5, the paper's CNN, and WideResNet-22 with Fixup."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from coldpac_utils.models.seeding import seeded


def _dense_head(features: int, classes: int) -> list[nn.Module]:
    return [
        nn.Flatten(),
        nn.Linear(features, 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, classes),
    ]


def _pooled(inputs: int, outputs: int, kernel: int, padding: int = 0) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=padding), nn.ReLU(), nn.MaxPool2d(2)]


class FixupBlock(nn.Module):
    """A pre-activation residual block with scalar biases and a scale in place of BatchNorm."""

    def __init__(self, inputs: int, outputs: int, stride: int, blocks: int, dropout: float) -> None:
        super().__init__()
        self.bias1, self.bias2, self.bias3, self.bias4 = (_scalar(0) for _ in range(4))
        self.scale = _scalar(1)
        self.conv1 = _he_convolution(inputs, outputs, 3, stride, 1 / math.sqrt(blocks))
        self.dropout = nn.Dropout(dropout)
        self.conv2 = _he_convolution(outputs, outputs, 3, 1, 0)
        self.shortcut = None if inputs == outputs else _he_convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        active = functional.relu(x + self.bias1)
        branch = self.conv1(active + self.bias2)
        branch = self.dropout(functional.relu(branch + self.bias3))
        branch = self.conv2(branch + self.bias4)
        skip = x if self.shortcut is None else self.shortcut(active)
        return torch.addcmul(skip, branch, self.scale)


class WideResNet(nn.Module):
    """WideResNet-22 (Zagoruyko and Komodakis, 2016) with Fixup (Zhang et al., 2019)."""

    def __init__(
        self, channels: int, classes: int, width: int, dropout: float, stem_stride: int = 1
    ) -> None:
        super().__init__()
        widths = [16] + [base * width for base in (16, 32, 64) for _ in range(3)]
        self.stem = _he_convolution(channels, 16, 3, stem_stride)
        self.stem_bias = _scalar(0)
        self.blocks = nn.Sequential(
            *(
                FixupBlock(widths[i], widths[i + 1], 2 if i in (3, 6) else 1, 9, dropout)
                for i in range(9)
            )
        )
        self.head_bias = _scalar(0)
        self.head = nn.Linear(widths[-1], classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, x: Tensor) -> Tensor:
        features = functional.relu(self.blocks(self.stem(x) + self.stem_bias))
        return self.head(features.mean((2, 3)) + self.head_bias)


def _scalar(value: float) -> nn.Parameter:
    """With no dimensions, so that adding it leaves half-precision activations as they are."""
    return nn.Parameter(torch.tensor(float(value)))


def _he_convolution(
    inputs: int, outputs: int, kernel: int, stride: int, gain: float = 1
) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.normal_(layer.weight, std=gain * math.sqrt(2 / (outputs * kernel**2)))
    return layer


def image_classifier(
    name: str,
    classes: int = 10,
    *,
    seed: int,
    width: int = 4,
    dropout: float = 0.4,
    stem_stride: int = 1,
) -> nn.Module:
    """Build a network on the CPU. `width`, `dropout` and `stem_stride` are the WideResNet's.

    >>> sizes = lambda name: sum(p.numel() for p in image_classifier(name, seed=0).parameters())
    >>> sizes("cnn"), sizes("wide_resnet")
    (242046, 4293609)
    """
    with seeded(seed):
        match name:
            case "small_cnn":  # for the 8 × 8 digits
                return nn.Sequential(*_pooled(1, 8, 3), nn.Flatten(), nn.Linear(72, classes))
            case "lenet":
                return nn.Sequential(
                    *_pooled(1, 6, 5, 2), *_pooled(6, 16, 5), *_dense_head(400, classes)
                )
            case "cnn":
                body = [*_pooled(1, 32, 3), *_pooled(32, 64, 3), nn.Conv2d(64, 128, 3), nn.ReLU()]
                return nn.Sequential(*body, *_dense_head(1152, classes))
            case "wide_resnet":
                return WideResNet(3, classes, width, dropout, stem_stride)
    raise ValueError(f"Unknown network {name!r}; choose from small_cnn, lenet, cnn, wide_resnet")
