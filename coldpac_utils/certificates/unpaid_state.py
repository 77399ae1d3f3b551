"""Checks that the sample can reach a model's predictions only through its random weights.

The theorem is about predictors F(w, s, x). The KL pays for the weights w, and the remaining state s
must not depend on the sample. We run the model on the sample and watch what it reads, which gives
s. Then we check that s holds no trace of the trained weights or of the rows that it has seen.
Whether other data shaped s is for the user to declare.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.network.batches import spread_rows
from coldpac_utils.network.behaviour import agree, check_examples_are_independent
from coldpac_utils.network.network import Network
from coldpac_utils.network.reads import Reads, recording
from coldpac_utils.network.state import attributes, contents, listed
from coldpac_utils.posteriors.posterior import Posterior

_PROBED_ROWS = 16
_SETTINGS = 100  # Fewer plain numbers than this in one attribute pass for the architecture.
_UNPAID = "so the trained weights would reach the predictions without the KL paying for them"
_UNMERGE = "Turn off the merging of adapters (in loralib, merge_weights=False), or such caching."


def unpaid_state(posterior: Posterior, x: Tensor) -> list[str]:
    """Name the state s, or raise if the sample has a way into it."""
    _check_history(posterior)
    used, probe = posterior.network.holding(posterior.mean), spread_rows(x, _PROBED_ROWS)
    # These count even unread, since rows outside the sample may take another branch.
    held = [*used.fixed_state(), *_tensor_attributes(used)]
    draw, batches = used.other_weights(), x.split(used.batch_size(x))
    used = posterior.network.holding(posterior.mean)  # No pass may come before the recording.
    with recording(used, x) as reads:
        for batch in batches:
            used(batch)
    used.hold(draw)
    _check_draws_replace_the_weights(posterior.network, used, draw, probe)
    check_examples_are_independent(used, probe)
    moved = _moved_weights(posterior)
    _check_no_copies(moved, reads)
    _check_none_is_bypassed(used, moved, reads)
    return list(dict.fromkeys([*held, *reads.state, *_bulk_in_python(used, probe)]))


def _check_history(posterior: Posterior) -> None:
    history = posterior.history
    if history.derived_by_eval:
        raise ValueError(
            f"model.eval() computes {history.derived_by_eval} from the trainable weights, "
            f"{_UNPAID}. {_UNMERGE}"
        )
    if history.unlike_prior_module:
        raise ValueError(
            f"The model and the module given as prior_mean differ in {history.unlike_prior_module}"
            ", and the KL pays only for the trainable weights. Train with everything else fixed, "
            "BatchNorm statistics too; or, if only prior_data changed it, copy it into prior_mean."
        )


def _tensor_attributes(network: Network) -> list[str]:
    found = attributes(network.model)
    return [path for path, module, name in found if isinstance(vars(module)[name], Tensor)]


def _check_draws_replace_the_weights(
    template: Network, used: Network, draw: Tensor, probe: Tensor
) -> None:
    """A copy that has held the trained weights and seen the sample must equal one that has not.

    The fresh copy gets the draw in training mode, before ``eval()`` or any pass can derive state.
    """
    fresh = template.holding()
    with suppress(RuntimeError):  # A model that is only for inference may have no such mode.
        fresh.model.train()
    fresh.hold(draw)
    fresh.model.eval()
    if not agree(used(probe), fresh(probe)):
        raise ValueError(
            "The model's output at a draw of its weights depends on the weights that it held, or "
            "the rows that it saw, before. So eval() or forward stores something of them, which "
            f"the KL does not pay for. {_UNMERGE}"
        )


def _moved_weights(posterior: Posterior) -> dict[str, Tensor]:
    """The trained values that are not the prior's mean. The others owe the sample nothing."""
    mean, prior = map(posterior.network.unflatten, (posterior.mean, posterior.prior_mean))
    return {name: value for name, value in mean.items() if not torch.equal(value, prior[name])}


def _check_no_copies(moved: dict[str, Tensor], reads: Reads) -> None:
    """Refuse state that holds a weight's trained values, in any order."""
    for path, tensor in reads.state.items():
        if tensor is None or tensor.layout != torch.strided or not tensor.is_floating_point():
            continue
        for name, value in moved.items():
            if value.numel() != tensor.numel():
                continue
            ours, theirs = (t.flatten().to(value).sort().values for t in (value, tensor))
            # A constant weight, such as an untrained scale of ones, can match by chance.
            if ours[0] != ours[-1] and torch.equal(ours, theirs):
                raise ValueError(
                    f"The model reads a copy of its trained {name!r} ({path}), {_UNPAID}. Use the "
                    "parameter itself."
                )


def _check_none_is_bypassed(network: Network, moved: dict[str, Tensor], reads: Reads) -> None:
    """Refuse a trained weight that is never read, where fixed state stands in its place.

    That is how a merged adapter or a filled cache looks: the running module that holds the weight
    computes from fixed state instead. An unused head has no such stand-in, and does no harm.
    """
    modules = dict(network.model.named_modules())
    matrices = [name for name, weight in network.weights().items() if weight.ndim > 1]

    def read_within(names: Any, inside: set[nn.Module]) -> list[str]:
        return [name for name in names if reads.readers.get(name, set()) & inside]

    for name in [name for name in moved if name not in reads.readers]:
        path = name.rpartition(".")[0]
        while path and modules[path] not in reads.ran:
            path = path.rpartition(".")[0]
        holder, inside = modules[path], set(modules[path].modules())
        stand_ins = [] if read_within(matrices, inside) else read_within(reads.state, inside)
        if holder is modules[name.rpartition(".")[0]] and name in matrices:
            stand_ins += read_within(reads.state, {holder})
        if stand_ins:
            raise ValueError(
                f"The model never reads its trained {name!r}, and computes from "
                f"{listed(stand_ins)} there instead. If it was merged or cached into that, "
                "the KL does not pay for it: undo that. If it is simply unused, freeze it."
            )


def _bulk_in_python(network: Network, probe: Tensor) -> list[str]:
    """The attributes that hold arrays or many numbers, and without which the outputs change.

    Torch never sees those of a lookup table or of a scikit-learn model.
    """
    expected, modules, found = network(probe), list(network.model.modules()), []
    for path, module, name in attributes(network.model):
        value = vars(module)[name]
        numbers = [item for _, item in contents(value, modules) if not isinstance(item, Tensor)]
        if len(numbers) < _SETTINGS and not any(np.size(item) > 1 for item in numbers):
            continue
        vars(module)[name] = type(value)() if type(value) in (list, dict, set) else None
        try:
            needed = not agree(network(probe), expected)
        except Exception:  # The user's code may miss the attribute in any way.
            needed = True
        vars(module)[name] = value
        found += [path] * needed
    return found
