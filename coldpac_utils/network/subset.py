"""Chooses which of a model's parameters are random, and checks that drawing them matters."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

import torch
from torch import nn

from coldpac_utils.network.batches import Batches, first_rows
from coldpac_utils.network.behaviour import agree, checked_inputs
from coldpac_utils.network.copying import plain_name
from coldpac_utils.network.network import Network
from coldpac_utils.network.state import differing, held_tensors, listed

LAST_LAYER = "last_layer"
_COMPARED_ROWS = 4
_UNMERGE = "Unmerge any adapters (unmerge_adapter() in peft, merge_weights=False in loralib)"
Subset = str | Iterable[str] | None


def _matching(model: nn.Module, subset: str | Iterable[str]) -> list[str]:
    patterns = (
        [subset] if isinstance(subset, str) or not isinstance(subset, Iterable) else [*subset]
    )
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(
            f'subset must be "{LAST_LAYER}", or patterns of parameter names such as ["*lora_*"].'
        )
    names, found = [name for name, _ in model.named_parameters()], []
    for pattern in patterns:
        if not (matches := [name for name in names if fnmatchcase(name, plain_name(pattern))]):
            raise ValueError(
                f"The pattern {pattern!r} in subset matches no parameter's whole name. The last "
                f"names are {', '.join(names[-4:])}; a * stands for any characters."
            )
        found += matches
    return found


def _last_layer(network: Network, batches: Batches) -> list[str]:
    """The last module to run that has parameters of its own. It need not be the last defined."""
    real = [n for n, w in network.model.named_parameters() if w.is_floating_point()]
    trial = network.with_model(network.model, real or dict(network.model.named_parameters()))
    trial.probed = {"behaviour"}  # That is checked afterwards, for the weights that are chosen.
    x, ran = first_rows(checked_inputs(trial, batches, "data").probe, 2), list[nn.Module]()
    trial = trial.copy_with_weights()
    for module in trial.model.modules():
        if not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_pre_hook(lambda module, _: ran.append(module))
    trial(x)
    layers = [module for module in ran if list(module.parameters(recurse=False))]
    if not layers:
        raise ValueError(
            "The model calls no layer that we can see. Give subset as patterns of parameter names."
        )
    own = set(map(id, layers[-1].parameters()))
    return [name for name, weight in trial.model.named_parameters() if id(weight) in own]


def choose_random(network: Network, subset: Subset, examples: Callable[[], Batches]) -> None:
    """Set the names of a new network. Without `subset`, they are the trainable parameters.

    Reading the `examples` may take long, so a wrong pattern is refused without them.
    """
    parameters = dict(network.model.named_parameters())
    if subset is None:
        chosen = [name for name, weight in parameters.items() if weight.requires_grad]
    elif isinstance(subset, str) and subset == LAST_LAYER and parameters:
        chosen = _last_layer(network, examples())
    else:
        chosen = _matching(network.model, subset)
    for name, weight in parameters.items():
        weight.requires_grad_(
            name in chosen and (weight.is_floating_point() or weight.is_complex())
        )
    # Some models keep an empty parameter to know their device.
    network.names = tuple(n for n, w in parameters.items() if w.requires_grad and w.numel())


def check_draws_reach_the_output(template: Network, batches: Batches) -> None:
    """Some random weights may be idle, as a spare head is, but not all, and none merged."""
    drawn, x = template.copy_with_weights(), first_rows(batches.probe, 2)
    weights = drawn.other_weights()
    drawn.set_weights(weights)
    retrained = template.copy_with_weights()
    with suppress(RuntimeError):  # A model that is only for inference may have no such mode.
        retrained.train()
    retrained.set_weights(weights)
    if not agree(drawn(x), retrained.eval()(x)):
        stale = differing(held_tensors(drawn.model), held_tensors(retrained.model))
        raise ValueError(
            f"model.eval() computes {listed(stale) or 'something'} from the random weights, so "
            f"draws would not move it. {_UNMERGE}, or turn off such caching."
        )
    # Some rows may take another branch, and rounding may hide a small move of the weights.
    with template.borrowed(template.flat_weights()) as own:
        for factor in (1, 1000):
            drawn.set_weights(factor * weights)
            if any(not torch.equal(drawn(x), own(x)) for x, _ in batches.split(_COMPARED_ROWS)):
                return
    raise ValueError(
        f"The model's output never reads its random weights ({listed(template.names)}), so the "
        f"posterior would have no uncertainty. {_UNMERGE}, or give a subset that the model uses."
    )
