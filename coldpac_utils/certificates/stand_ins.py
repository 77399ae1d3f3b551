"""Searches the state that a model reads for stand-ins of its trained weights or of the sample."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.models.seeding import PrivateGenerator
from coldpac_utils.network.batches.hashes import row_hashes
from coldpac_utils.network.batches.inputs import Inputs, row_size
from coldpac_utils.network.network import Network
from coldpac_utils.network.reads import Reads
from coldpac_utils.network.state import listed
from coldpac_utils.posteriors.posterior import Posterior

UNPAID = "so the trained weights would reach the predictions without the KL paying for them"
_NEAR = 0.2  # A copy is this much nearer to the trained weights than the prior's mean is.
_FEW = 8  # So few numbers can be near, and so few rows equal, by chance.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # It is odd, so multiplying by it loses no bits.


def check_no_stand_ins(
    posterior: Posterior, used: Network, reads: Reads, probe: Inputs, hashes: np.ndarray
) -> None:
    """`reads` has recorded `used` on the sample, whose rows have these `hashes`."""
    if changed := [path for path in posterior.history.not_as_saved if path in reads.state]:
        raise ValueError(
            f"The model given to load differs from the saved one in {listed(changed)}, which a "
            "file cannot restore. Load into the original model, or register it as a buffer."
        )
    # The network holds the trained weights even where the posterior is the prior.
    trained, prior = posterior.network.weights(), used.unflatten(posterior.prior_mean)
    moved = {name: w.detach() for name, w in trained.items() if not torch.equal(w, prior[name])}
    dense = {
        path: tensor
        for path, tensor in reads.state.items()
        if tensor is not None and tensor.layout == torch.strided and not tensor.is_quantized
    }
    for path, tensor in dense.items():
        _check_is_no_copy(path, tensor, moved, prior)
        _check_holds_no_rows(path, tensor, probe, hashes)
    _check_none_is_a_slice(dense, moved, prior)
    _check_none_is_bypassed(used, moved, reads)
    _check_modes_read_alike(posterior.network, moved, reads, probe)


def _is_copy(tensor: Tensor, trained: Tensor, prior: Tensor) -> bool:
    """Whether it has the trained values in any order, or is a matrix of nearly those values."""
    ours, theirs = (t.flatten().to(trained).sort().values for t in (trained, tensor))
    # A constant weight, such as an untrained scale of ones, can match by chance.
    if ours[0] != ours[-1] and torch.equal(ours, theirs):
        return True
    if trained.ndim < 2 or trained.numel() <= _FEW:
        return False
    reach = _NEAR * min((trained - prior).norm(), (trained - trained.mean()).norm())
    forms = [tensor, tensor.T] if tensor.ndim == 2 else [tensor]
    return any((form.reshape(trained.shape).to(trained) - trained).norm() < reach for form in forms)


def _check_is_no_copy(
    path: str, tensor: Tensor, moved: dict[str, Tensor], prior: dict[str, Tensor]
) -> None:
    for name, trained in moved.items() if tensor.is_floating_point() else ():
        if trained.numel() == tensor.numel() and _is_copy(tensor, trained, prior[name]):
            raise ValueError(
                f"The model reads a copy of its trained {name!r} ({path}), {UNPAID}. Use the "
                "parameter itself."
            )


def _run_keys(values: Tensor) -> np.ndarray:
    """A hash of each run of `_FEW` consecutive numbers."""
    bits = values.detach().float().cpu().contiguous().numpy().view(np.uint32)
    keys = np.zeros(max(0, len(bits) - _FEW + 1), np.uint64)
    for shift in range(_FEW):
        keys *= _MIXER
        keys += bits[shift : shift + len(keys)]
    return keys


def _telling_runs(tensor: Tensor) -> list[Tensor]:
    """A few runs of distinct numbers, along its rows and down its columns."""
    if not tensor.is_floating_point() or not tensor.numel():
        return []
    lines = [tensor.flatten(), *([tensor[:, 0], tensor[:, -1]] if tensor.ndim == 2 else [])]
    runs = (line[at:][:_FEW] for line in lines for at in (0, len(line) // 2, -_FEW))
    return [run for run in runs if len(set(run.tolist())) == _FEW]


def _check_none_is_a_slice(
    state: dict[str, Tensor], moved: dict[str, Tensor], prior: dict[str, Tensor]
) -> None:
    """A view of a parameter follows it in training, but keeps the trained values in our copy."""
    if not moved:
        return
    paths = {_run_keys(run)[0]: path for path, t in state.items() for run in _telling_runs(t)}
    wanted = np.array(sorted(paths), np.uint64)
    for name, trained in moved.items() if paths else ():
        keys = _run_keys(trained.flatten())
        keys = keys[(trained != prior[name]).flatten().cpu().numpy()[: len(keys)]]
        if len(found := keys[wanted[wanted.searchsorted(keys) % len(wanted)] == keys]):
            raise ValueError(
                f"The model reads a view or a copy of part of its trained {name!r} "
                f"({paths[found[0]]}), {UNPAID}. Slice the parameter itself, in forward."
            )


def _check_holds_no_rows(path: str, tensor: Tensor, probe: Inputs, hashes: np.ndarray) -> None:
    """Refuse a memory of the sample. Rows that repeat in it may have come from other data too."""
    if tensor.ndim < 2 or tensor.is_complex() or tensor.shape[1:].numel() != row_size(probe):
        return
    distinct, counts = np.unique(hashes, return_counts=True)
    found = int(np.isin(distinct[counts == 1], row_hashes(tensor.detach())).sum())
    if found > max(_FEW, min(len(tensor), len(hashes)) // 4):
        raise ValueError(
            f"The model keeps {found:,} rows of data in {path}, and the KL does not pay for them. "
            "Fill it from prior_data, and certify on other rows."
        )


def _check_modes_read_alike(
    template: Network, moved: dict[str, Tensor], reads: Reads, probe: Inputs
) -> None:
    """Refuse a trained weight that eval mode swaps for other state, such as its moving average."""
    if not (unread := [name for name in moved if name not in reads.readers]):
        return
    training = template.holding()
    in_training = Reads(training)
    with suppress(Exception):  # The user's code may need more to train, and fail in any way.
        training.train()
        with PrivateGenerator(0), in_training.recording(probe):
            training.called(probe)
    swapped = [name for name in unread if name in in_training.readers]
    if swapped and (instead := [path for path in reads.state if path not in in_training.state]):
        raise ValueError(
            f"In eval mode the model reads {listed(instead)} in place of its trained "
            f"{listed(swapped)}, {UNPAID}. Make the weights that it predicts with the random ones."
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
