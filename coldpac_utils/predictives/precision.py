"""The sampled predictive in half precision, for each λ at which a probe shows that it can be."""

import math
from collections.abc import Callable, Iterator
from itertools import chain

import torch
from torch import Tensor, nn

from coldpac_utils.network.batches import Batches, first_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.kernels import joined
from coldpac_utils.network.network import Network, widened
from coldpac_utils.predictives.passes import outputs_of
from coldpac_utils.weights import Weights

PROBED_ROWS = 512
NATS = 0.002  # that rounding may move a draw's NLL by
SHARE = 0.01  # of a loss, or of the NLL that a draw adds to the mean's, that rounding may move
_FLIPS = 2  # examples that rounding may always carry across a decision boundary


def half_formats(device: torch.device) -> tuple[torch.dtype, ...]:
    """The formats that are quick on a device. float16 is finer, and bfloat16 overflows later."""
    if device.type != "cuda":
        return ()
    has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    return (torch.float16, torch.bfloat16) if has_bfloat16 else (torch.float16,)


def _arranged(network: Network) -> Network:
    """Store the weights where a GPU's half-precision kernels read them fastest."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and isinstance(module.weight, nn.Parameter):
            module.weight.data = module.weight.data.clone(memory_format=torch.channels_last)
    for weight in network.parameters():
        if weight.ndim == 0:  # A kernel is vectorised only if it gets a scalar by value.
            weight.data = weight.data.cpu()
    return network


class _Autocast:
    """Runs a network of its own under autocast, which no other thread can see."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self._network, weights = network, list(network.weights().values())
        self._sizes = [weight.numel() for weight in weights]
        placed = list(enumerate(weight.data for weight in weights))
        self._near = {at: weight for at, weight in placed if weight.device == device}
        self._far = {at: weight for at, weight in placed if weight.device != device}

    def set_weights(self, draw: Tensor) -> None:
        parts = draw.split(self._sizes)
        if self._near:
            values = [parts[at].view(weight.shape) for at, weight in self._near.items()]
            torch._foreach_copy_(list(self._near.values()), values)
        if self._far:
            scalars = torch.cat([parts[at] for at in self._far]).cpu()
            torch._foreach_copy_(list(self._far.values()), scalars.unbind())

    def __call__(self, x: Inputs, dtype: torch.dtype) -> Tensor:
        # Autocast's cache would keep the first draw's weights.
        with torch.autocast(x.device.type, dtype, cache_enabled=False):
            return self._network(x).float()


class HalfPrecision:
    """Offers the outputs of the same draws as `SampledPredictive`, in less time on a GPU."""

    def __init__(
        self, exact: Network, half: _Autocast, batches: Batches, batch_size: int | None
    ) -> None:
        self._exact, self._half, self._batches = exact, half, batches
        parts = math.ceil(len(batches) / exact.batch_size(batches.probe))
        self._batch_size = batch_size or math.ceil(len(batches) / parts)
        count = min(PROBED_ROWS, len(batches))
        spread = batches.subset(torch.arange(count) * len(batches) // count)
        self._probe, self._targets = [x for x, _ in spread.split(self._batch_size)], spread.y
        self._mean_nll = float(self._losses(joined(list(map(exact, self._probe))))[0].mean())

    @classmethod
    def if_suited(
        cls, template: Network, mean: Tensor, batches: Batches, batch_size: int | None
    ) -> "HalfPrecision | None":
        """None unless the model is float32, and both it and its device can run under autocast."""
        formats = half_formats(mean.device)
        if not formats or mean.dtype != torch.float32:
            return None
        for arrange in (_arranged, lambda network: network):
            half = _Autocast(arrange(template.copy_with_weights(mean)), mean.device)
            if _runs(half, first_rows(batches.probe, 2), formats[0]) is not None:
                return cls(template.copy_with_weights(mean), half, batches, batch_size)
        return None

    def candidates(self, weights: Weights, seed: int) -> Iterator[tuple[str, Iterator[Tensor]]]:
        """The name and the outputs of each format that scores the first draw as float32 does."""
        draw = next(weights.draws(seed))[0]
        self._exact.set_weights(draw)
        expected = self._losses(joined(list(map(self._exact, self._probe))))
        for dtype in half_formats(draw.device):
            self._half.set_weights(draw)
            parts = [_runs(self._half, x, dtype) for x in self._probe]
            found = [part for part in parts if part is not None]
            if len(found) == len(parts) and self._agree(self._losses(joined(found)), expected):
                yield str(dtype).removeprefix("torch."), self._outputs(weights, seed, dtype)

    def _outputs(self, weights: Weights, seed: int, dtype: torch.dtype) -> Iterator[Tensor]:
        def holding(draw: Tensor) -> Callable[[Inputs], Tensor]:
            self._half.set_weights(draw)
            return lambda x: self._half(x, dtype)

        draws = chain.from_iterable(weights.draws(seed))
        return outputs_of(draws, holding, self._batches, self._batch_size)

    def _losses(self, outputs: Tensor) -> tuple[Tensor, Tensor, bool]:
        """Each probed term's NLL, the errors, and whether those are 0 or 1."""
        likelihood, y, transposed = self._exact.likelihood, self._targets, widened(outputs).mT
        errors, confidence = likelihood.errors(likelihood.averaged(transposed, y), y)
        return (
            -likelihood.log_likelihoods(transposed, y).cpu(),
            errors.cpu(),
            confidence is not None,
        )

    def _agree(
        self, found: tuple[Tensor, Tensor, bool], expected: tuple[Tensor, Tensor, bool]
    ) -> bool:
        """A warm draw's NLL may move further, since it differs far more from the next draw's."""
        nlls, errors, can_flip = expected
        nll, error, rows = float(nlls.mean()), float(errors.mean()), len(nlls)
        nll_gaps, error_gaps = found[0] - nlls, found[1] - errors
        nll_gap = nll_gaps.mean().abs() + 2 * nll_gaps.std(correction=0) / math.sqrt(rows)
        flips = _FLIPS / len(errors) if can_flip else 0
        return bool(
            nll_gap <= max(NATS, SHARE * (nll - self._mean_nll))
            and error_gaps.mean().abs() <= max(flips, SHARE * error)
        )


def _runs(half: _Autocast, x: Inputs, dtype: torch.dtype) -> Tensor | None:
    try:
        return half(x, dtype)
    except Exception:  # The user's code may fail in any way in another format or layout.
        return None
