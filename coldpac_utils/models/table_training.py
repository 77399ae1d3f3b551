"""Training a network on a table, for a fixed time or until it stops improving."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

Pair = tuple[Tensor, Tensor]

_OPTIMISERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}


@dataclass(frozen=True)
class Schedule:
    """How to train. `patience` is how many epochs to wait for a better held-out error."""

    optimiser: Literal["sgd", "adam"]
    learning_rate: float
    batch_size: int
    epochs: int
    patience: int | None = None

    def __post_init__(self) -> None:
        if self.optimiser not in _OPTIMISERS:
            raise ValueError(f"Unknown optimiser {self.optimiser!r}; use one of {[*_OPTIMISERS]}.")
        counts = (self.batch_size, self.epochs, 1 if self.patience is None else self.patience)
        if not self.learning_rate > 0 or min(counts) < 1:
            raise ValueError(f"The learning rate and every count must be positive: {self}.")


@torch.no_grad()
def mean_squared_error(model: nn.Module, data: Pair) -> float:
    """Return the model's mean squared error on `data`, accumulated in float64."""
    x, y = data
    outputs = model(x.to(next(model.parameters()).device)).cpu().double()
    return (outputs - y.cpu().double().reshape(outputs.shape)).square().mean().item()


@torch.no_grad()
def _cross_entropy(model: nn.Module, data: Pair) -> float:
    outputs = model(data[0].to(next(model.parameters()).device)).cpu().double()
    return nn.functional.cross_entropy(outputs, data[1].cpu()).item()


def train_on_table(
    model: nn.Module, data: Pair, schedule: Schedule, *, held_out: Pair | None = None, seed: int
) -> int:
    """Train `model` in place, on its own device, and return the epoch whose weights it keeps.

    That is the last epoch or, if the schedule has a patience, the best on `held_out`. Batches are
    shuffled by `seed` alone, the same way on every device. Whole-number targets are class labels,
    for the cross-entropy; others take the mean squared error.
    """
    if (schedule.patience is None) != (held_out is None):
        raise ValueError("Early stopping needs a patience and held-out rows; give both or neither.")
    device = next(model.parameters()).device
    x, y = data[0].to(device), data[1].to(device)
    criterion: Callable[[Tensor, Tensor], Tensor] = nn.functional.cross_entropy
    score = _cross_entropy
    if y.is_floating_point():
        y, criterion, score = y.reshape(len(y), -1), nn.functional.mse_loss, mean_squared_error
    optimiser = _OPTIMISERS[schedule.optimiser](model.parameters(), lr=schedule.learning_rate)
    shuffler = torch.Generator().manual_seed(seed)
    best_error, best_epoch, best_weights = math.inf, schedule.epochs, None

    for epoch in range(1, schedule.epochs + 1):
        model.train()
        for batch in (
            torch.randperm(len(x), generator=shuffler).to(device).split(schedule.batch_size)
        ):
            optimiser.zero_grad()
            loss = criterion(model(x[batch]), y[batch])
            loss.backward()
            optimiser.step()
        model.eval()
        if not loss.isfinite():
            raise FloatingPointError(
                f"Training diverged in epoch {epoch}. Standardise the data, or lower the learning "
                f"rate from {schedule.learning_rate}."
            )
        if held_out is None or schedule.patience is None:
            continue
        error = score(model, held_out)
        if error < best_error:
            best_error, best_epoch, best_weights = error, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= schedule.patience:
            break

    optimiser.zero_grad()
    if best_weights is not None:
        model.load_state_dict(best_weights)
    return best_epoch
