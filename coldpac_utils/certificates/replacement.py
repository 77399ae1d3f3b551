"""Checks that a draw really replaces the trained weights, wherever the model has put them."""

from contextlib import suppress
from typing import Any

import torch
from torch import nn

from coldpac_utils.models.seeding import PrivateGenerator
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.behaviour import agree
from coldpac_utils.network.network import Network
from coldpac_utils.network.reads import Reads
from coldpac_utils.network.state import listed
from coldpac_utils.posteriors.posterior import Posterior


def check_draws_replace(posterior: Posterior, used: Network, reads: Reads, probe: Inputs) -> None:
    """`used` has held the trained weights and seen the sample, which `reads` has recorded."""
    template, prior = posterior.network, used.unflatten(posterior.prior_mean)
    # The fresh copy gets the draw in training mode, before eval() or any pass can derive state.
    fresh = template.copy_with_weights()
    draw = fresh.other_weights()
    with suppress(RuntimeError):  # A model that is only for inference may have no such mode.
        fresh.model.train()
    fresh.set_weights(draw)
    fresh.model.eval()
    used.set_weights(draw)
    if not agree(used(probe), fresh(probe)):
        raise ValueError(
            "The model's output at a draw of its weights depends on the weights that it held, or "
            "the rows that it saw, before, and the KL does not pay for those. Turn off the merging "
            "of adapters (in loralib, merge_weights=False), or such caching."
        )
    moved = [name for name, w in template.weights().items() if not torch.equal(w, prior[name])]
    if unread := [name for name in moved if name not in reads.readers]:
        _check_none_is_bypassed(used, unread, reads)
        _check_modes_read_alike(template, unread, reads, probe)


def _check_modes_read_alike(template: Network, unread: list[str], reads: Reads, x: Inputs) -> None:
    """Refuse a trained weight that eval mode swaps for other state, such as its moving average."""
    training = template.copy_with_weights()
    in_training = Reads(training)
    with suppress(Exception):  # The user's code may need more to train, and fail in any way.
        training.train()
        with PrivateGenerator(0), in_training.recording(x):
            training.raw_output(x)
    swapped = [name for name in unread if name in in_training.readers]
    if swapped and (instead := [path for path in reads.state if path not in in_training.state]):
        raise ValueError(
            f"In eval mode the model reads {listed(instead)} in place of its trained "
            f"{listed(swapped)}, for which the KL pays. Make the ones that it predicts with random."
        )


def _check_none_is_bypassed(network: Network, unread: list[str], reads: Reads) -> None:
    """Refuse a trained weight that is never read, where fixed state stands in its place.

    That is how a merged adapter or a filled cache looks: the running module that holds the weight
    computes from fixed state instead. An unused head has no such stand-in, and does no harm.
    """
    modules = dict(network.model.named_modules())
    matrices = [name for name, weight in network.weights().items() if weight.ndim > 1]

    def read_within(names: Any, inside: set[nn.Module]) -> list[str]:
        return [name for name in names if reads.readers.get(name, set()) & inside]

    for name in unread:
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
