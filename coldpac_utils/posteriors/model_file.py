"""A model and its draws or its Gaussian, as one safetensors file with JSON in its metadata."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from coldpac_utils.files import drafted
from coldpac_utils.likelihoods import likelihood_named, suited_to
from coldpac_utils.network.behaviour import agree
from coldpac_utils.network.copying import plain_name, private_copy
from coldpac_utils.network.network import Network, Output
from coldpac_utils.network.state import digest, listed, registered
from coldpac_utils.posteriors.probe import described_inputs, made_up_inputs, probed_outputs

_MOST_COPIED = 2**28  # Draws of more bytes than this stay in the file, and are read as needed.


class Format(NamedTuple):
    key: str  # The description stands under this key of the metadata.
    version: int


@dataclass(frozen=True)
class ModelFile:
    path: Path
    format: Format
    description: dict[str, Any]
    tensors: dict[str, Tensor]

    def write(self, network: Network, *, include_frozen: bool) -> None:
        """Add what restores the network, and save. The tensor ``mean`` has its random weights."""
        parameters, weights = dict(network.model.named_parameters()), network.weights()
        left_out = [] if include_frozen else [n for n in parameters if n not in network.names]
        fixed = {name: t for name, t in network.fixed_state().items() if name not in left_out}
        tensors, form = dict(self.tensors), described_inputs(network)
        for name, tensor in fixed.items():
            tensors |= {f"fixed/{name}{suffix}": part for suffix, part in _as_plain(tensor).items()}
        if (outputs := probed_outputs(network, tensors["mean"], form)) is not None:
            tensors["probe"] = outputs
        tensors = _unshared(tensors)
        description = json.dumps(
            {
                "format_version": self.format.version,
                "likelihood": network.likelihood.name,
                "noise_var": network.likelihood.noise_var,
                "parameters": [[name, weight.shape] for name, weight in weights.items()],
                "dtypes": {
                    name: str(w.dtype).removeprefix("torch.") for name, w in weights.items()
                },
                "fixed": list(fixed),
                "left_out": {n: [parameters[n].shape, digest(parameters[n])] for n in left_out},
                "inputs": form,
                "needs_output": network.output is not None,
                **self.description,
            }
        )
        metadata = {self.format.key: description, "sha256": _checksum(description, tensors)}
        with drafted(self.path) as draft:
            try:
                safetensors.torch.save_file(tensors, draft, metadata)
            except safetensors.SafetensorError as error:
                raise OSError(f"{self.path} cannot be written: {error}") from error

    @classmethod
    def read(cls, path: Path, *formats: Format) -> Self:
        damaged = f"{path} is not a whole posterior file. Write it again with save."
        if not path.is_file():
            raise FileNotFoundError(f"path names no file: {path}")
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                mapped = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            [found] = (each for each in formats if each.key in metadata)
            description = json.loads(metadata[found.key])
            version = description["format_version"]
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise ValueError(damaged) from error
        if version > found.version:
            raise ValueError(
                f"{path} has format version {version}, and this coldpac reads up to "
                f"{found.version}. Upgrade coldpac."
            )
        large = sum(t.nbytes for n, t in mapped.items() if n.startswith("draws/")) > _MOST_COPIED
        tensors = {
            n: t if large and n.startswith("draws/") else t.clone() for n, t in mapped.items()
        }
        if metadata.get("sha256") != _checksum(metadata[found.key], tensors):
            raise ValueError(damaged)
        return cls(path, found, description, tensors)

    def network(self, model: nn.Module, output: Output | None) -> Network:
        """The saved network, around a copy of `model`."""
        path, description, tensors = self.path, self.description, self.tensors
        if description.get("needs_output") and output is None:
            raise ValueError(f"{path} was fitted with output=. Give load the same function.")
        # Version 1 lists neither types nor fixed tensors. Its names may be a compiled model's.
        unlisted = [name.removeprefix("fixed/") for name in tensors if name.startswith("fixed/")]
        fixed = {
            plain_name(name): _from_plain(tensors, f"fixed/{name}")
            for name in description.get("fixed", unlisted)
        }
        shapes = {plain_name(name): torch.Size(shape) for name, shape in description["parameters"]}
        dtypes = {
            name: getattr(torch, kind) for name, kind in description.get("dtypes", {}).items()
        }
        twin = private_copy(model)
        left_out = description.get("left_out", {})
        others = {name: t.shape for name, t in fixed.items()} | {
            n: s for n, (s, _) in left_out.items()
        }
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
            twin,
            likelihood_named(description["likelihood"], description["noise_var"]),
            shapes,
            output,
        )
        network.set_weights(mean)
        if "probe" in tensors:
            self._check_computes_the_same(network, mean)
        return network

    def _check_computes_the_same(self, network: Network, mean: Tensor) -> None:
        form, saved = self.description["inputs"], self.tensors["probe"]
        found = probed_outputs(network, mean, form)
        if found is None or not all(map(agree, found.to(saved), saved)):
            raise ValueError(
                f"With the weights in {self.path}, model computes something else than the saved "
                "one did. Build it with the same code and settings, such as lora_alpha or the "
                "activation, and give the same output= if there was one."
            )
        x = made_up_inputs(form, mean.device)
        with network.borrowed() as working:
            network.likelihood = suited_to(network.likelihood, working.raw_output(x))
        network.no_rows = x[:0]


def _unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses shared memory. Nothing else is copied, since draws may not fit in it."""
    found, seen = {}, set()
    for name, given in tensors.items():
        tensor = given.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        found[name] = tensor.clone() if storage in seen else tensor
        seen.add(storage)
    return found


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
