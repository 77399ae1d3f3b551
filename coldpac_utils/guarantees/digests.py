"""Fingerprints of weights and data, which are the same on every processor."""

import hashlib

import numpy as np
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from coldpac_utils.certificates.checkpoints import Checkpoint
from coldpac_utils.certificates.iid_sample import Rows
from coldpac_utils.guarantees.groups import Groups
from coldpac_utils.network.batches.hashes import row_hashes
from coldpac_utils.network.copying import plain_name
from coldpac_utils.network.state import digest
from coldpac_utils.records.record import Digests


def weights_digest(model: nn.Module) -> str:
    """Of the names, types and values in the state dict, which is what a user ships."""
    lines = sorted(
        f"{plain_name(name)} {at} {leaf.dtype} {digest(leaf)}\n"
        for name, value in model.state_dict().items()
        for at, leaf in enumerate(tree_leaves(value))
        if isinstance(leaf, Tensor)
    )
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def data_digest(sample: Rows, y: Tensor, groups: Groups) -> str:
    """Of each row's input, target and group, whatever the order and the batches."""
    columns = np.stack([sample.hashes, row_hashes(y), groups.members.numpy()]).astype("<i8")
    return hashlib.sha256(columns[:, np.lexsort(columns)].tobytes()).hexdigest()


def digests_of(
    model: nn.Module, sample: Rows, y: Tensor, groups: Groups, checkpoints: list[Checkpoint]
) -> Digests:
    fingerprints = tuple(checkpoint.fingerprint for checkpoint in checkpoints)
    return Digests(weights_digest(model), data_digest(sample, y, groups), fingerprints)
