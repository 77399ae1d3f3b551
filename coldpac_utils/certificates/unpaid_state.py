"""Checks that the sample can reach a model's predictions only through its random weights.

The theorem is about predictors F(w, s, x). The KL pays for the weights w, and the remaining state s
must not depend on the sample. We run the model on the sample and watch what it reads, which gives
s. Then we check that s holds no trace of the trained weights or of the rows that it has seen.
Whether other data shaped s is for the user to declare.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from torch import Tensor

from coldpac_utils.certificates.iid_sample import Rows
from coldpac_utils.certificates.stand_ins import UNPAID, check_no_stand_ins
from coldpac_utils.network.batches import Batches, spread_rows, with_progress
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.behaviour import agree, check_examples_are_independent
from coldpac_utils.network.frozen import shortened
from coldpac_utils.network.network import Network
from coldpac_utils.network.reads import Reads
from coldpac_utils.network.state import attributes, contents
from coldpac_utils.posteriors.posterior import Posterior

_PROBED_ROWS = 16
_SETTINGS = 100  # Fewer plain numbers than this in one attribute pass for the architecture.
_UNMERGE = "Turn off the merging of adapters (in loralib, merge_weights=False), or such caching."


class Watched(NamedTuple):
    """What a pass over the sample has shown, and the shorter problem that it has left.

    Attributes:
        unpaid: The names of the state s.
        shared: The random weights that were read outside the module that holds them.
    """

    unpaid: list[str]
    shared: frozenset[str]
    network: Network
    batches: Batches


def watch(posterior: Posterior, batches: Batches, sample: Rows, *, has_source: bool) -> Watched:
    """Run the model once on the sample, and raise if the sample has a way into its state.

    If the user has named the state's source, we spare the passes that would only find more of it.
    """
    _check_history(posterior)
    template, probe = posterior.network, spread_rows(batches.probe, _PROBED_ROWS)
    # These count even unread, since rows outside the sample may take another branch.
    held = [*template.fixed_state(), *_tensor_attributes(template)]
    used = template.holding(posterior.mean)  # No pass of this copy may come before the recording.
    draw, reads = used.other_weights(), Reads(used)
    short, features = shortened(template, batches, running=used, watch=reads.recording)
    if features is batches:
        for x, _ in with_progress(batches, template.holding().batch_size(probe), "checking"):
            with reads.recording(x):
                used(x)
    used.hold(draw)
    _check_draws_replace_the_weights(template, used, draw, probe)
    check_examples_are_independent(used, probe)
    check_no_stand_ins(posterior, used, reads, probe, sample.hashes)
    unpaid = [*held, *reads.state, *([] if has_source else _bulk_in_python(used, probe))]
    return Watched(list(dict.fromkeys(unpaid)), _shared(used, reads), short, features)


def _shared(network: Network, reads: Reads) -> frozenset[str]:
    """The recording also sees the uses inside TorchScript, which no hook or count of ours does."""
    modules = dict(network.model.named_modules())
    return frozenset(
        name
        for name in network.names
        if reads.readers.get(name, set()) - {modules[name.rpartition(".")[0]]}
    )


def _check_history(posterior: Posterior) -> None:
    history = posterior.history
    if history.derived_by_eval:
        raise ValueError(
            f"model.eval() computes {history.derived_by_eval} from the trainable weights, "
            f"{UNPAID}. {_UNMERGE}"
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
    template: Network, used: Network, draw: Tensor, probe: Inputs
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


def _bulk_in_python(network: Network, probe: Inputs) -> list[str]:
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
