"""A posterior as one safetensors file: tensors, and a JSON description in its metadata."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from coldpac_utils.files import atomic_write
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.likelihoods import likelihood_named
from coldpac_utils.network.network import Network, private_copy
from coldpac_utils.posteriors.history import History
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.weights.gaussian import Block

FORMAT_VERSION = 1
_BLOCK_TENSORS = ("curvature", "prior_var", "left", "right")


def _checksum(description: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save(posterior: Posterior, path: str | os.PathLike[str]) -> None:
    network = posterior.network
    tensors = {"mean": posterior.mean, "prior_mean": posterior.prior_mean}
    tensors |= {f"fixed/{name}": tensor for name, tensor in network.fixed_state().items()}
    for index, block in enumerate(posterior.blocks):
        for field in _BLOCK_TENSORS:
            if getattr(block, field) is not None:
                tensors[f"block/{index}/{field}"] = getattr(block, field)
    history = dict(vars(posterior.history))
    if (tuned_on := history.pop("tuned_on")) is not None:
        tensors["tuned_on"] = torch.from_numpy(tuned_on)
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    description = json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "likelihood": network.likelihood.name,
            "noise_var": getattr(network.likelihood, "noise_var", None),
            "parameters": [[name, weight.shape] for name, weight in network.weights().items()],
            "blocks": [{"names": block.names, "shape": block.shape} for block in posterior.blocks],
            "structure": posterior.structure,
            "summed_nll": posterior.summed_nll,
            "history": history,
            "lam": posterior.lam,
            "mc_samples": posterior.mc_samples,
        }
    )
    metadata = {"coldpac_posterior": description, "sha256": _checksum(description, tensors)}
    atomic_write(Path(path), safetensors.torch.save(tensors, metadata))


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    damaged = f"{path} is not a whole posterior file. Write it again with Posterior.save."
    if not path.is_file():
        raise FileNotFoundError(f"path names no file: {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        description = json.loads(metadata["coldpac_posterior"])
        version = description["format_version"]
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ValueError(damaged) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this coldpac reads up to "
            f"{FORMAT_VERSION}. Upgrade coldpac."
        )
    if metadata.get("sha256") != _checksum(metadata["coldpac_posterior"], tensors):
        raise ValueError(damaged)
    return description, tensors


def load(path: str | os.PathLike[str], model: nn.Module) -> Posterior:
    """Read what :meth:`Posterior.save` wrote. Nothing is unpickled.

    `model` supplies the architecture and the device, and may be untrained: all weights and
    buffers come from the file. It is not changed.
    """
    description, tensors = _read(Path(path))
    shapes = {name: tuple(shape) for name, shape in description["parameters"]}
    fixed = {n.removeprefix("fixed/"): t for n, t in tensors.items() if n.startswith("fixed/")}
    with isolated():
        twin = private_copy(model).to(tensors["mean"].dtype)
        found = dict(twin.named_parameters()) | dict(twin.named_buffers())
        expected = shapes | {name: tuple(tensor.shape) for name, tensor in fixed.items()}
        for name in sorted(expected.keys() | found.keys()):
            here = tuple(found[name].shape) if name in found else "absent"
            if here != expected.get(name):
                raise ValueError(
                    f"model does not match {path}: {name!r} is {here} in the model and "
                    f"{expected.get(name, 'absent')} in the file. Give the same architecture."
                )
        for name, tensor in fixed.items():
            found[name].data = tensor.to(found[name].device)
        for name, weight in twin.named_parameters():
            weight.requires_grad_(name in shapes)
        device = found[next(iter(shapes))].device
        mean = tensors["mean"].to(device)
        likelihood = likelihood_named(description["likelihood"], description["noise_var"])
        network = Network(twin, likelihood, shapes).holding(mean)
    blocks = []
    for index, block in enumerate(description["blocks"]):
        curvature, prior_var, *bases = (tensors.get(f"block/{index}/{f}") for f in _BLOCK_TENSORS)
        assert curvature is not None and prior_var is not None
        moved = (None if basis is None else basis.to(device) for basis in bases)
        blocks.append(
            Block(tuple(block["names"]), tuple(block["shape"]), curvature, prior_var, *moved)
        )
    return Posterior(
        network,
        tuple(blocks),
        mean,
        tensors["prior_mean"].to(device),
        **{name: description[name] for name in ("structure", "summed_nll", "lam", "mc_samples")},
        history=History(
            **description["history"],
            tuned_on=tensors["tuned_on"].numpy() if "tuned_on" in tensors else None,
        ),
    )
