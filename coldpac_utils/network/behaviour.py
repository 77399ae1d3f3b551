"""Checks a model and its data, and refuses those on which curvature or draws would mean nothing."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from coldpac_utils.likelihoods import checked_targets, suited_to
from coldpac_utils.network.batches import Batches, first_rows
from coldpac_utils.network.batches.inputs import Arguments, Bundle, Inputs, mapped, parts_of
from coldpac_utils.network.batches.mates import batched_and_alone
from coldpac_utils.network.network import Network
from coldpac_utils.network.next_tokens import aligned_labels
from coldpac_utils.network.prepared import form_of
from coldpac_utils.network.state import held_tensors, listed
from coldpac_utils.network.unfused import Unfused

# Kernels round differently for different batches, and a deep network amplifies that.
_ACROSS_BATCHES = 1e-3
_MASKED = -1e4
# What a model raises when it does not like its input.
REJECTIONS = (RuntimeError, IndexError, ValueError, TypeError, AssertionError)


def check_weights(network: Network) -> None:
    if not network.names:
        raise ValueError("model has no trainable parameters: set requires_grad=True on some.")
    for name, weight in network.model.named_parameters():
        plain = weight.layout == torch.strided
        if name in network.names and (weight.is_complex() or not plain):
            raise ValueError(
                f"The parameter {name!r} is complex or sparse, and the posterior is over dense, "
                "real weights. Freeze it, or store it as a dense real tensor."
            )
        if plain and not weight.isfinite().all():
            raise ValueError(
                f"model has NaN or infinite weights in {name!r}. Its training diverged: train "
                "it again with a smaller step."
            )
    if len(devices := {str(weight.device) for weight in network.weights().values()}) > 1:
        raise ValueError(f"model is spread over {listed(sorted(devices))}. Move it to one device.")


def checked_examples(network: Network, batches: Batches, argument: str = "data") -> Batches:
    """Check the examples against the model, and serve them in its form, on its device."""
    convert = _accepted(network, batches, argument)
    with network.borrowed() as working:
        outputs = working.raw_output(convert(first_rows(batches.probe, 2)))
    y = aligned_labels(network.model, batches) if network.likelihood.by_position else batches.y
    return batches.converted(convert, checked_targets(network.likelihood, y, outputs, argument))


def checked_inputs(network: Network, batches: Batches, argument: str) -> Batches:
    """The same for examples whose targets do not matter."""
    convert = _accepted(network, batches, argument)
    device = convert(batches.probe[:1]).device
    return batches.converted(convert, torch.empty(len(batches), 0, device=device))


def _as_tensor_for(weight: Tensor, dtype: torch.dtype, column: bool, x: Any) -> Inputs:
    return (x[:, None] if column else x).to(weight.device, dtype)


def _as_bundle_for(weight: Tensor, together: bool, x: Any) -> Inputs:
    moved = mapped(x, lambda part: part.to(weight if part.is_floating_point() else weight.device))
    return replace(moved, call=Arguments(x.call.names, together))


def input_forms(x: Inputs, weight: Tensor) -> Iterator[Callable[[Inputs], Inputs]]:
    """The conversions to try. laplace-torch's models take a mapping as one argument."""
    weight = weight.new_empty(0)  # A conversion must not keep a copy of the model alive.
    if isinstance(x, Bundle):
        return (partial(_as_bundle_for, weight, together) for together in (False, True))
    dtypes = [weight.dtype] if x.is_floating_point() else [x.dtype, torch.int64, weight.dtype]
    columns = (False, True) if x.ndim == 1 else (False,)
    return (
        partial(_as_tensor_for, weight, dtype, column) for column in columns for dtype in dtypes
    )


def _accepted(template: Network, batches: Batches, argument: str) -> Callable[[Inputs], Inputs]:
    """The conversion of these inputs that the model takes. It is found once for each form."""
    known, key = template.prepared.by_form, ("conversion", form_of(batches.probe))
    if key not in known:
        with template.borrowed(template.flat_weights()) as network:
            known[key] = _conversion(template, network, batches.probe, argument)
    _check_padding_is_ignored(template, batches, known[key], argument)
    return known[key]  # type: ignore[no-any-return]


def _conversion(
    template: Network, network: Network, x: Inputs, argument: str
) -> Callable[[Inputs], Inputs]:
    """The first one that `network` takes. `template` learns how its copy behaves."""
    failures: dict[str, Exception] = {}
    for convert in input_forms(x, next(iter(network.weights().values()))):
        try:
            outputs = network.raw_output(convert(first_rows(x, 3)))
        except (*REJECTIONS, KeyError, AttributeError) as error:
            failures.setdefault(f"{type(error).__name__}: {error}", error)
            continue
        _check_outputs(outputs)
        template.likelihood = network.likelihood = suited_to(template.likelihood, outputs)
        if "behaviour" not in template.probed:  # A loaded posterior comes without data.
            rows = convert(first_rows(x, 16))
            check_examples_are_independent(network, rows)
            _check_weights_can_be_replaced(network, rows)
            _check_logits(network, rows)
            template.needs_two_rows = not _takes_a_lone_row(network, rows)
            template.no_rows = rows[:0].clone()
            template.probed.add("behaviour")
        return convert
    shapes = " and ".join(str(tuple(part.shape[1:])) for part in parts_of(x))
    call = "x" if isinstance(x, Tensor) else ", ".join(f"{n}=…" for n in x.call.names) or "*x"
    then = "" if network.output is None else ", and then output is called on the result,"
    raise ValueError(
        f"The model cannot take the inputs in {argument}, whose rows have the shape {shapes}. It "
        f"is called as model({call}){then} with an example per row, and raised "
        + ", or in another form ".join(failures)
    ) from next(iter(failures.values()))


def _check_outputs(outputs: Any) -> None:
    if not isinstance(outputs, Tensor) or outputs.ndim == 0 or len(outputs) != 3:
        found = f"a {type(outputs).__name__}"
        if isinstance(outputs, Tensor):
            found = f"the shape {tuple(outputs.shape)} for 3 examples"
        raise ValueError(
            f"model must return one tensor with a row per example, but it returns {found}. Pick "
            "the logits or the predictions with output=, such as output=lambda out: out[0]."
        )
    if not outputs.is_floating_point():
        raise ValueError(
            f"model returns {outputs.dtype} values. Return its real logits or predictions, before "
            "any argmax or threshold."
        )


def agree(found: Tensor, outputs: Tensor) -> bool:
    """Whether `found` is the first rows of `outputs`, as far as another batch's rounding allows."""
    expected = outputs[: len(found)]
    # A masked logit of −1e9 must not set the scale for the others.
    size = float(outputs.where(outputs.isfinite() & (outputs > _MASKED), 0).abs().max())
    return found.shape == expected.shape and torch.allclose(
        found, expected, _ACROSS_BATCHES, _ACROSS_BATCHES * size, equal_nan=True
    )


def check_examples_are_independent(network: Network, rows: Inputs) -> None:
    outputs = network(rows)
    if not outputs.isfinite().all():  # The caller names that fault.
        return
    if not agree(network(rows), outputs):
        raise ValueError(
            "In eval mode, model's output changes from call to call, so it draws random numbers "
            "or updates itself. Let dropout, noise and such updates follow self.training."
        )
    # A recurrent layer that runs across the examples leaves the first rows as they were.
    backwards = torch.arange(len(rows) - 1, len(rows) - 4, -1, device=outputs.device) % len(rows)
    reordered = agree(network(rows[backwards]), torch.cat([outputs[backwards], outputs]))
    if not (reordered and agree(network(rows[:2]), outputs)):
        raise ValueError(
            "In eval mode, model's output for an example changes with the rest of the batch. Let "
            "no operation run across the examples: BatchNorm needs running statistics, and "
            "attention or a recurrent layer may need batch_first=True."
        )


def _check_padding_is_ignored(
    template: Network, batches: Batches, convert: Callable[[Inputs], Inputs], argument: str
) -> None:
    """All data are tried, since a model may ignore padding on one side and not on the other."""
    if not (pairs := list(batched_and_alone(batches))):
        return
    # A head that starts at zero would hide any change.
    with template.borrowed(template.other_weights()) as network:
        for batched, alone in pairs:
            try:
                expected = network(convert(alone))
            except Exception:  # The user's code may need a longer row, and fail in any way.
                continue
            # Outputs for each position have the padding's at one end.
            found, width = network(convert(batched)), expected.shape[1]
            if not (agree(found[:, :width], expected) or agree(found[:, -width:], expected)):
                raise ValueError(
                    "The model's output for an example changes with the others in its batch, or "
                    f"with its padding: {argument} pads or transforms them together. Let the model "
                    "ignore padding (GPT-2 needs position_ids if padded on the left), and let "
                    "collate_fn treat each row on its own."
                )


def _takes_a_lone_row(network: Network, rows: Inputs) -> bool:
    try:
        lone = network(rows[:1])
    except REJECTIONS:
        return False
    return agree(lone, network(rows))


def _trainable_sources(outputs: Tensor) -> dict[int, Tensor]:
    """The tensors, by their ids, in which autograd could differentiate `outputs`."""
    found, seen, pending = {}, set(), [outputs.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [source for source, _ in node.next_functions]
            if hasattr(node, "variable"):
                found[id(node.variable)] = node.variable
    return found


def _check_weights_can_be_replaced(network: Network, rows: Inputs) -> None:
    """Draws would not reach a weight that escapes, and a bound would ignore its noise."""
    weights = {name: weight.detach() for name, weight in network.weights().items()}
    with torch.enable_grad(), Unfused():
        first, second = (_trainable_sources(network.output_at(weights, rows)) for _ in range(2))
    # A tensor that only one pass has was made by that pass, and is no weight.
    escaped = [first[key] for key in first if key in second and first[key].numel()]
    if not escaped:
        return
    path = {id(t): path for path, t in held_tensors(network.model).items()}.get(id(escaped[0]))
    if path is None:
        cause = "uses a trainable tensor that a closure or a global variable holds"
    elif path in network.names:
        cause = f"reaches its parameter {path!r} through a plain list or a second attribute"
    else:
        cause = f"keeps the trainable tensor {path!r} outside its registered parameters"
    raise ValueError(
        f"model {cause}, so a copy of it cannot be given new ones. Hold weights in the module's "
        "own parameters, an nn.ModuleList or an nn.ParameterList, or freeze them."
    )


def _check_logits(network: Network, rows: Inputs) -> None:
    outputs = network(rows)
    if not (network.likelihood.takes_logits and _within_unit_interval(outputs)):
        return
    # Logits can lie in [0, 1] by chance, but not for weights far off in both directions.
    weights = network.weights()
    wild = [{name: sign * (9 * w + 9) for name, w in weights.items()} for sign in (1, -1)]
    seen = torch.cat([outputs, *(network.output_at(each, rows) for each in wild)])
    if _within_unit_interval(seen) and seen.any():
        raise ValueError(
            "model returns probabilities, but this likelihood needs logits. Remove its final "
            "softmax or sigmoid."
        )


def _within_unit_interval(values: Tensor) -> bool:
    return not ((values < 0) | (values > 1)).any() and bool(values.isfinite().any())
