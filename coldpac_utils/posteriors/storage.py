"""A posterior as one safetensors file: tensors, and a JSON description in its metadata."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from coldpac_utils.files import atomic_write
from coldpac_utils.network.behaviour import agree
from coldpac_utils.network.copying import plain_name, private_copy
from coldpac_utils.network.likelihoods import likelihood_named
from coldpac_utils.network.network import Network, Output
from coldpac_utils.network.state import digest, listed, registered
from coldpac_utils.posteriors.probe import form_of, made_up_inputs, probed_outputs
from coldpac_utils.posteriors.provenance import (
    FITTED_VARIANCES,
    SHARED_PRIOR,
    Provenance,
    hub_names,
    unlike_prior,
)
from coldpac_utils.weights.gaussian import Block

FORMAT_VERSION = 3
_BLOCK_TENSORS = ("curvature", "prior_var", "left", "right")


def _checksum(description: str, tensors: Mapping[str, Tensor]) -> str:
    found = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        found.update(name.encode())
        found.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return found.hexdigest()


def _as_plain(tensor: Tensor) -> dict[str, Tensor]:
    """A tensor as the dense, real ones that safetensors can hold, by the suffix of their names."""
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse().to_sparse_coo().coalesce()
        parts = {"/indices": tensor.indices(), "/shape": torch.tensor(tensor.shape)}
        return parts | _as_plain(tensor.values())
    if tensor.is_complex():
        return {"/complex": torch.view_as_real(tensor.resolve_conj())}
    return {"": tensor}


def _from_plain(tensors: Mapping[str, Tensor], name: str) -> Tensor:
    values = tensors[name] if name in tensors else torch.view_as_complex(tensors[f"{name}/complex"])
    if (indices := tensors.get(f"{name}/indices")) is None:
        return values
    shape = tensors[f"{name}/shape"].tolist()
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True).coalesce()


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
    tensors = {"mean": mean, "prior_mean": prior_mean}
    parameters = dict(network.model.named_parameters())
    left_out = [] if include_frozen else [n for n in parameters if n not in network.names]
    fixed = {name: t for name, t in network.fixed_state().items() if name not in left_out}
    for name, tensor in fixed.items():
        tensors |= {f"fixed/{name}{suffix}": part for suffix, part in _as_plain(tensor).items()}
    for index, block in enumerate(blocks):
        for field in _BLOCK_TENSORS:
            if getattr(block, field) is not None:
                tensors[f"block/{index}/{field}"] = getattr(block, field)
    form = form_of(network)
    if (outputs := probed_outputs(network, form)) is not None:
        tensors["probe"] = outputs
    facts = dict(vars(provenance))
    if (tuned_on := facts.pop("tuned_on")) is not None:
        tensors["tuned_on"] = torch.from_numpy(tuned_on)
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    weights = network.weights()
    description = json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "likelihood": network.likelihood.name,
            "noise_var": getattr(network.likelihood, "noise_var", None),
            "parameters": [[name, weight.shape] for name, weight in weights.items()],
            "dtypes": {name: str(w.dtype).removeprefix("torch.") for name, w in weights.items()},
            "fixed": list(fixed),
            "left_out": {
                name: [parameters[name].shape, digest(parameters[name])] for name in left_out
            },
            "inputs": form,
            "needs_output": network.output is not None,
            "blocks": [{"names": block.names, "shape": block.shape} for block in blocks],
            "tempering": blocks[0].tempering,
            "provenance": facts,
            **scalars,
        }
    )
    metadata = {"coldpac_posterior": description, "sha256": _checksum(description, tensors)}
    atomic_write(path, safetensors.torch.save(tensors, metadata))


def _checked_contents(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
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


def _restore(model: nn.Module, name: str, saved: Tensor, device: torch.device) -> None:
    """Put a frozen weight or a buffer into the model, in the form that the model keeps it."""
    owner, _, attribute = name.rpartition(".")
    module = dict(model.named_modules())[owner]
    own = getattr(module, attribute)
    saved = saved.to(device if own is None else own.device)
    if own is not None and own.is_quantized:
        saved = torch.quantize_per_tensor(saved, own.q_scale(), own.q_zero_point(), own.dtype)
    elif own is not None and own.layout == torch.sparse_csr:
        saved = saved.to_sparse_csr()
    if own is not None and own.layout == saved.layout == torch.strided:
        own.data = saved  # Whatever else refers to this tensor then sees the new values too.
    else:
        is_parameter = isinstance(own, nn.Parameter)
        setattr(module, attribute, nn.Parameter(saved, False) if is_parameter else saved)


def _check_architecture(model: nn.Module, saved: Mapping[str, torch.Size], path: Path) -> None:
    """A buffer may have grown or been filled as the model ran, and so only has to exist."""
    found = registered(model)
    slots = {
        f"{prefix}.{name}".lstrip(".")
        for prefix, module in model.named_modules()
        for name in module._buffers.keys()  # noqa: SIM118 (TorchScript's is no dictionary.)
    }
    for name in sorted(saved.keys() | found.keys()):
        if name in saved and name in slots:
            continue
        here = tuple(found[name].shape) if name in found else "absent"
        if here != (there := tuple(saved[name]) if name in saved else "absent"):
            raise ValueError(
                f"model does not match {path}: {name!r} is {here} in the model and {there} in the "
                "file. Give the same architecture."
            )


def _check_left_out(model: nn.Module, left_out: Mapping[str, Any], path: Path) -> None:
    parameters = dict(model.named_parameters())
    if wrong := [
        name for name, (_, saved) in left_out.items() if digest(parameters[name]) != saved
    ]:
        raise ValueError(
            f"{path} was saved without its frozen weights, and those of model differ in "
            f"{listed(wrong)}. Give the model that the posterior was fitted with. A new layer that "
            "was frozen at random values needs the same seed."
        )


def _check_computes_the_same(network: Network, form: Any, saved: Tensor, path: Path) -> None:
    found = probed_outputs(network, form)
    if found is None or not all(map(agree, found.to(saved), saved)):
        raise ValueError(
            f"With the weights in {path}, model computes something else than the saved one did. "
            "Build it with the same code and settings, such as lora_alpha or the activation, and "
            "give the same output= if there was one."
        )


def _provenance(description: dict[str, Any], tuned_on: Tensor | None, net: Network) -> Provenance:
    facts = description.get("provenance") or _from_history(description["history"], net)
    facts = {key: tuple(fact) if isinstance(fact, list) else fact for key, fact in facts.items()}
    return Provenance(**facts, tuned_on=None if tuned_on is None else tuned_on.numpy())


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


def read(path: Path, model: nn.Module, output: Output | None) -> dict[str, Any]:
    """Return the fields of the saved posterior, around a copy of `model`."""
    description, tensors = _checked_contents(path)
    if description.get("needs_output") and output is None:
        raise ValueError(f"{path} was fitted with output=. Give load the same function.")
    # Version 1 does not list the types or the fixed tensors. Its names may be a compiled model's.
    unlisted = [name.removeprefix("fixed/") for name in tensors if name.startswith("fixed/")]
    fixed = {
        plain_name(name): _from_plain(tensors, f"fixed/{name}")
        for name in description.get("fixed", unlisted)
    }
    shapes = {plain_name(name): torch.Size(shape) for name, shape in description["parameters"]}
    dtypes = {name: getattr(torch, kind) for name, kind in description.get("dtypes", {}).items()}
    twin = private_copy(model)
    left_out = description.get("left_out", {})
    others = {name: t.shape for name, t in fixed.items()} | {n: s for n, (s, _) in left_out.items()}
    _check_architecture(twin, shapes | others, path)
    _check_left_out(twin, left_out, path)
    parameters = dict(twin.named_parameters())
    device = parameters[next(iter(shapes))].device
    mean = tensors["mean"].to(device)
    for name, tensor in fixed.items():
        _restore(twin, name, tensor, device)
    for name, weight in parameters.items():
        if name in shapes:
            weight.data = weight.data.to(dtypes.get(name, mean.dtype))
        weight.requires_grad_(name in shapes)
    network = Network(
        twin, likelihood_named(description["likelihood"], description["noise_var"]), shapes, output
    )
    network.hold(mean)
    if "probe" in tensors:
        _check_computes_the_same(network, description["inputs"], tensors["probe"], path)
        network.no_rows = made_up_inputs(description["inputs"], device)[:0]
    blocks = []
    for index, block in enumerate(description["blocks"]):
        curvature, prior_var, *bases = (tensors.get(f"block/{index}/{f}") for f in _BLOCK_TENSORS)
        assert curvature is not None and prior_var is not None
        names = tuple(map(plain_name, block["names"]))
        left, right = (None if basis is None else basis.to(device) for basis in bases)
        shape, tempering = tuple(block["shape"]), description.get("tempering", "likelihood")
        blocks.append(Block(names, shape, curvature, prior_var, left, right, tempering))
    return {
        "network": network,
        "blocks": tuple(blocks),
        "mean": mean,
        "prior_mean": tensors["prior_mean"].to(device),
        "provenance": _provenance(description, tensors.get("tuned_on"), network),
        "linearised": description.get("linearised", False),
        **{name: description[name] for name in ("structure", "summed_nll", "lam", "mc_samples")},
    }
