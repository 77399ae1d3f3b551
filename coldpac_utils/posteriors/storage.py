"""A Gaussian posterior's part of its file."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from coldpac_utils.network.copying import plain_name
from coldpac_utils.network.network import Network
from coldpac_utils.posteriors.model_file import Format, ModelFile
from coldpac_utils.posteriors.provenance import (
    FITTED_VARIANCES,
    SHARED_PRIOR,
    Provenance,
    hub_names,
    unlike_prior,
)
from coldpac_utils.weights.gaussian import Block

FORMAT = Format("coldpac_posterior", 3)
_BLOCK_TENSORS = ("curvature", "prior_var", "left", "right")
_HASHES = ("tuned_on", "shaped_by")


def write(
    path: Path,
    *,
    network: Network,
    blocks: tuple[Block, ...],
    mean: Tensor,
    prior_mean: Tensor,
    provenance: Provenance,
    include_frozen: bool,
    **scalars: Any,
) -> None:
    """Save a posterior, given as its fields."""
    tensors, facts = {"mean": mean, "prior_mean": prior_mean}, dict(vars(provenance))
    for index, block in enumerate(blocks):
        for field in _BLOCK_TENSORS:
            if getattr(block, field) is not None:
                tensors[f"block/{index}/{field}"] = getattr(block, field)
    for name in _HASHES:
        if (hashes := facts.pop(name)) is not None and len(hashes):
            tensors[name] = torch.from_numpy(hashes)
    description = {
        "blocks": [{"names": block.names, "shape": block.shape} for block in blocks],
        "tempering": blocks[0].tempering,
        "provenance": facts,
        **scalars,
    }
    ModelFile(path, FORMAT, description, tensors).write(network, include_frozen=include_frozen)


def fields(file: ModelFile, network: Network) -> dict[str, Any]:
    """The fields of the saved posterior."""
    description, tensors, device = file.description, file.tensors, network.flat_weights().device
    blocks = []
    for index, block in enumerate(description["blocks"]):
        curvature, prior_var, *bases = (tensors.get(f"block/{index}/{f}") for f in _BLOCK_TENSORS)
        assert curvature is not None and prior_var is not None
        names = tuple(map(plain_name, block["names"]))
        left, right = (None if basis is None else basis.to(device) for basis in bases)
        shape, tempering = tuple(block["shape"]), description.get("tempering", "likelihood")
        blocks.append(Block(names, shape, curvature, prior_var, left, right, tempering))
    facts = description.get("provenance") or _from_history(description["history"], network)
    facts = {key: tuple(fact) if isinstance(fact, list) else fact for key, fact in facts.items()}
    facts |= {name: tensors[name].numpy() for name in _HASHES if name in tensors}
    return {
        "network": network,
        "blocks": tuple(blocks),
        "mean": tensors["mean"].to(device),
        "prior_mean": tensors["prior_mean"].to(device),
        "provenance": Provenance(**facts),
        "linearised": description.get("linearised", False),
        **{name: description[name] for name in ("structure", "summed_nll", "lam", "mc_samples")},
    }


def _from_history(history: dict[str, Any], network: Network) -> dict[str, Any]:
    """Versions 1 and 2 kept other facts. `certify` now measures those that are left out here."""
    leak = unlike_prior(history.get("unlike_prior_module", ""))
    if history.get("invalid_prior"):
        leak = FITTED_VARIANCES
    if history.get("shared_with_prior"):
        leak = SHARED_PRIOR
    return {
        "hub_names": hub_names(network.model),
        "prior_is_map": history["prior_gap"] == 0,
        "leak": leak,
        **{name: history.get(name, 1) for name in ("priors_searched", "lams_searched")},
    }
