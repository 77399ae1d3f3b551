"""Training on the cross-entropy, with the data on the device, resumable after any epoch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.guest import warn
from coldpac_utils.models.checkpoint import read_checkpoint, write_checkpoint
from coldpac_utils.models.pixels import in_usual_layout
from coldpac_utils.models.seeding import seeded

SCALAR_RATE = 0.1  # a precaution: each of Fixup's scalars sums the gradient of a whole layer
_WORTH_COMPILING = 10_000  # steps in mixed precision on a GPU


@dataclass(frozen=True)
class Recipe:
    """An optimiser and its schedule.

    Attributes:
        drops: The fractions of the epochs at which the learning rate is divided by ten.
        warm_up: The epochs over which it first rises to `learning_rate`, in equal steps.
        clip: The longest that a batch's gradient may be. Without BatchNorm, one steep batch can
            end a run.
        as_written: Keep the usual memory layout, and record no CUDA graph. An unknown model may
            call `view`, or branch on its values.
    """

    learning_rate: float
    batch_size: int
    epochs: int
    drops: tuple[float, ...] = ()
    momentum: float = 0.9
    weight_decay: float = 5e-4
    augment: bool = False
    mixed_precision: bool = False
    optimiser: Literal["sgd", "adam"] = "sgd"
    warm_up: int = 0
    clip: float | None = None
    as_written: bool = False

    def rate(self, epoch: int) -> float:
        peak = self.learning_rate * min(1, (epoch + 1) / (self.warm_up + 1))
        return peak / 10 ** sum(epoch >= drop * self.epochs for drop in self.drops)


def flip_and_crop(images: Tensor) -> Tensor:
    """Mirror half of the images, and shift each by up to an eighth of its side, adding zeros."""
    count, _, height, width = images.shape
    device, padding = images.device, min(height, width) // 8
    top, left = torch.randint(2 * padding + 1, (2, count, 1), device=device)
    across = torch.arange(width, device=device)
    mirrored = torch.rand(count, 1, device=device) < 0.5
    columns = left + torch.where(mirrored, across.flip(0), across)
    rows = top + torch.arange(height, device=device)
    padded = nn.functional.pad(images, [padding] * 4).permute(0, 2, 3, 1)
    each = torch.arange(count, device=device)[:, None, None]
    return padded[each, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class _Trainer:
    """One step as a function of tensors that never move, so that CUDA can replay it."""

    def __init__(self, model: nn.Module, x: Tensor, y: Tensor, recipe: Recipe) -> None:
        self.model, self.x, self.y, self.recipe = model, x, y, recipe
        self.forward: Callable[[Tensor], Tensor] = model
        self.half = recipe.mixed_precision and _has_fast_bfloat16(x.device)
        self.rates = torch.zeros(2, device=x.device)
        self.loss_sum = torch.zeros((), device=x.device)
        weights = list(model.parameters())
        groups = [[w for w in weights if w.ndim], [w for w in weights if not w.ndim]]
        rated = [{"params": g, "lr": rate} for g, rate in zip(groups, self.rates, strict=True) if g]
        self.optimiser: torch.optim.Optimizer
        if recipe.optimiser == "adam":
            self.optimiser = torch.optim.Adam(
                rated, weight_decay=recipe.weight_decay, fused=True, capturable=x.is_cuda
            )
            slots = {"exp_avg": "velocity", "exp_avg_sq": "scale", "step": "step"}
        else:
            self.optimiser = torch.optim.SGD(
                rated, momentum=recipe.momentum, weight_decay=recipe.weight_decay, fused=True
            )
            slots = {"momentum_buffer": "velocity"}
        self.state = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for name, weight in model.named_parameters():
            for slot, label in slots.items():
                zeros = weight.new_zeros(()) if slot == "step" else torch.zeros_like(weight)
                self.optimiser.state[weight][slot] = self.state[f"{label}/{name}"] = zeros

    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(saved[name])

    def step(self, rows: Tensor) -> None:
        images = flip_and_crop(self.x[rows]) if self.recipe.augment else self.x[rows]
        self.optimiser.zero_grad()
        with torch.autocast(rows.device.type, torch.bfloat16, self.half, cache_enabled=False):
            if self.recipe.as_written or images.ndim != 4:
                logits = self.forward(in_usual_layout(images))
            else:
                logits = self.forward(images.contiguous(memory_format=torch.channels_last))
        loss = nn.functional.cross_entropy(logits.float(), self.y[rows])
        loss.backward()
        if self.recipe.clip is not None:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip)
        self.optimiser.step()
        self.loss_sum += loss.detach()

    def _compile(self, rows: Tensor) -> None:
        """Fuse the elementwise steps, which otherwise take most of a Fixup network's time."""
        try:
            self.forward = torch.compile(self.model, dynamic=False)
            self.step(rows)
        except Exception as error:  # It needs Triton and a C compiler, and fails in many ways.
            warn(f"Training goes on without torch.compile, which raised {type(error).__name__}.")
            self.forward = self.model

    def replayed_step(self) -> Callable[[Tensor], None]:
        """`step` as a CUDA graph. Launching its hundreds of small kernels would take longer."""
        before = {name: tensor.clone() for name, tensor in self.state.items()}
        slot = torch.arange(self.recipe.batch_size, device=self.x.device) % len(self.x)
        graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        steps = len(self.x) // self.recipe.batch_size * self.recipe.epochs
        with torch.cuda.stream(side):
            if self.half and steps >= _WORTH_COMPILING:
                self._compile(slot)
            for _ in range(3):  # libraries must set themselves up before the recording
                self.step(slot)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            self.step(slot)
        self.restore(before)

        def replay(rows: Tensor) -> None:
            slot.copy_(rows)
            graph.replay()

        return replay


def train_classifier(
    model: nn.Module,
    data: tuple[Tensor, Tensor],
    recipe: Recipe,
    *,
    seed: int,
    checkpoint: Path | None = None,
    on_epoch: Callable[[list[float]], None] = lambda losses: None,
) -> list[float]:
    """Train `model` in place, on its own device, and return each epoch's mean loss.

    An epoch's randomness depends on the seed and its number alone, so a run that resumes from
    `checkpoint` ends where an unbroken one does. Rows that do not fill a last batch sit that epoch
    out. Training stops after an epoch whose loss is not finite.
    """
    device = next(model.parameters()).device
    x, y = data[0].to(device), data[1].to(device)
    steps = len(x) // recipe.batch_size
    if not steps:
        raise ValueError(f"batch_size is {recipe.batch_size}, but there are {len(x)} examples.")
    # On a GPU, writing a checkpoint after every epoch would take much of the time.
    save_every = max(1, recipe.epochs // 10) if x.is_cuda else 1
    layout = torch.preserve_format if recipe.as_written else torch.channels_last
    model.to(memory_format=layout).train()  # type: ignore[call-overload]
    with seeded(seed, device), torch.cuda.device(device if x.is_cuda else -1):
        trainer = _Trainer(model, x, y, recipe)
        step = trainer.replayed_step() if x.is_cuda and not recipe.as_written else trainer.step
        losses: list[float] = []
        if checkpoint is not None and (saved := read_checkpoint(checkpoint)):
            trainer.restore(saved)
            losses = saved["losses"].tolist()
        while len(losses) < recipe.epochs and all(map(math.isfinite, losses)):
            epoch = len(losses)
            trainer.rates.copy_(recipe.rate(epoch) * torch.tensor([1, SCALAR_RATE]))
            trainer.loss_sum.zero_()
            with seeded(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]), device):
                for rows in torch.randperm(len(x)).to(device).split(recipe.batch_size)[:steps]:
                    step(rows)
            losses.append(float(trainer.loss_sum / steps))
            if checkpoint is not None and len(losses) % save_every == 0:
                write_checkpoint(checkpoint, trainer.state | {"losses": torch.tensor(losses)})
            on_epoch(losses)
    model.zero_grad()
    model.to(memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
    return losses
