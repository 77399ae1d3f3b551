"""Runs one fixed model just as it will be shipped: in eval mode, and in its own precision."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.likelihoods import likelihood_named
from coldpac_utils.network.batches import Batches, first_rows, spread_rows, with_progress
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.batches.mates import batched_and_alone
from coldpac_utils.network.behaviour import REJECTIONS, input_forms
from coldpac_utils.network.copying import exact_copy
from coldpac_utils.network.network import Network, Output
from coldpac_utils.network.state import registered

_PROBED_ROWS = 64
# A GPU may add up in another order at each call, and another batch may take other kernels.
_ACROSS_CALLS, _ACROSS_BATCHES = 1e-5, 1e-3


def in_eval_mode(model: nn.Module) -> nn.Module:
    """A copy that the user's later training cannot reach."""
    twin = exact_copy(model)
    with suppress(NotImplementedError):  # What torch.export returns has only one mode.
        twin.eval()
    twin.zero_grad()
    return twin


def shaping_rows(model: nn.Module) -> np.ndarray | None:
    """The hashes of the rows that the model, or any part of it, remembers being shaped by."""
    each = (getattr(module, "shaped_by", None) for module in model.modules())
    found = [hashes for hashes in each if isinstance(hashes, np.ndarray)]
    return np.concatenate(found) if found else None


def rounding_of(outputs: Tensor, least: float) -> Tensor:
    """How far other kernels may move each output: the share `least` of its size, or a few ulps."""
    if not outputs.is_floating_point():
        return torch.zeros_like(outputs)
    sizes = outputs.float().abs().nan_to_num(0.0, posinf=0.0)
    # The median keeps a masked logit of −1e9 from setting the scale for the others.
    shown = sizes[outputs > -1e4]
    typical = shown.median() if len(shown) else 0.0
    return max(least, 4 * torch.finfo(outputs.dtype).eps) * (sizes + typical)


class FixedModel:
    """A private copy of a model, which has been seen to give each row one output of its own.

    Attributes:
        probed: Its outputs on a few rows from all over the sample.
    """

    def __init__(self, model: nn.Module, output: Output | None, given: Batches) -> None:
        # Only the way that a Network calls its model is used, and not its likelihood.
        likelihood = likelihood_named("regression", 1.0)
        self._network = Network(in_eval_mode(model), likelihood, (), output)
        self._given, self._convert = given, self._accepted_form(given.probe)
        self._probe = self._convert(spread_rows(given.probe, _PROBED_ROWS))
        is_export = output is None and shaping_rows(model) is not None
        if is_export and isinstance(self._network.raw_output(self._probe[:2]), tuple):
            self._network.output = itemgetter(0)  # A regression's gives a mean and a variance.
        self.probed = self(self._probe)
        self._check_is_repeatable()
        self._check_rows_are_independent()

    def __call__(self, x: Inputs) -> Tensor:
        if len(x) == 1:  # A bare squeeze() would mishandle a lone row.
            return self(first_rows(x, 2))[:1]
        outputs = self._network.raw_output(x)
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != (len(x),):
            found = f"a {type(outputs).__name__}"
            if isinstance(outputs, Tensor):
                found = f"the shape {tuple(outputs.shape)} for {len(x)} examples"
            raise ValueError(
                f"model must return one tensor with a row per example, but it returns {found}. "
                "Pick the logits or the predictions with output=, such as lambda out: out[0]."
            )
        return outputs.clone()  # The model may write into the same tensor again.

    def on_sample(self, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of outputs, each with its part of `y`."""
        batches, rows = (
            self._given.converted(self._convert, y),
            self._network.batch_size(self._probe),
        )
        yield from ((self(x), part) for x, part in with_progress(batches, rows, "scoring"))
        self._check_is_repeatable()

    def _accepted_form(self, x: Inputs) -> Callable[[Inputs], Inputs]:
        held = [t for t in registered(self._network.model).values() if t.is_floating_point()]
        errors = []
        for convert in input_forms(x, held[0] if held else torch.empty(0)):
            try:
                self._network.raw_output(convert(first_rows(x, 3)))
            except (*REJECTIONS, KeyError, AttributeError) as error:
                errors.append(error)
            else:
                return convert
        raise ValueError(
            "The model cannot take the inputs in data. It is called with an example per row, and "
            f"raised {type(errors[0]).__name__}: {errors[0]}"
        ) from errors[0]

    def _check_is_repeatable(self) -> None:
        if not _close(self(self._probe), self.probed, _ACROSS_CALLS):
            raise ValueError(
                "In eval mode, model's output changes from call to call, so it draws random "
                "numbers or updates itself. Let dropout, noise and such updates follow "
                "self.training."
            )

    def _check_rows_are_independent(self) -> None:
        places = torch.arange(_PROBED_ROWS, device=self._probe.device)
        for rows in (places.flip(0), places[::2], places[-3:], places[[0, 0]]):
            if not _close(self(self._probe[rows]), self.probed[rows]):
                raise ValueError(
                    "In eval mode, model's output for an example changes with the rest of the "
                    "batch. Let no operation run across the examples: BatchNorm needs running "
                    "statistics, and attention or a recurrent layer may need batch_first=True."
                )
        for batched, alone in batched_and_alone(self._given):
            try:
                expected = self(self._convert(alone))
            except Exception:  # The user's code may need a longer row, and fail in any way.
                continue
            found = self(self._convert(batched))
            # Outputs for each position have the padding's at one end.
            found, expected = found.reshape(2, -1), expected.reshape(2, -1)
            ends = found[:, : expected.shape[1]], found[:, -expected.shape[1] :]
            if not any(_close(end, expected) for end in ends):
                raise ValueError(
                    "The model's output for an example changes with its padding, and so with the "
                    "others in its batch. Let the model ignore padding, and let collate_fn treat "
                    "each row on its own."
                )


def _close(found: Tensor, expected: Tensor, share: float = _ACROSS_BATCHES) -> bool:
    if found.shape != expected.shape:
        return False
    same = (found == expected) | (found.isnan() & expected.isnan())
    if found.is_floating_point():
        same |= (found - expected).abs() <= rounding_of(expected, share)
    return bool(same.all())
