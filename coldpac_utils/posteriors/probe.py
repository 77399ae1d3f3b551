"""A model's outputs on made-up inputs, by which `load` knows that it computes the same thing."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.network.batches.inputs import MASK, Arguments, Bundle, Inputs, parts_of
from coldpac_utils.network.network import Network, flatten

Form = dict[str, Any]  # The shapes and types of a model's inputs, and how they are passed.
_ROWS = 3


def described_inputs(network: Network) -> Form:
    """A posterior from laplace-torch may have met no data yet, so its first layer must tell."""
    if (x := network.no_rows) is None:
        first = next(m for m in network.model.modules() if list(m.parameters(recurse=False)))
        weight = next(first.parameters())
        shape = (*weight.shape[1:2], *[32] * (weight.ndim - 2))
        x = torch.empty(0, 8).long() if isinstance(first, nn.Embedding) else weight.new(0, *shape)
    parts = [[part.shape[1:], str(part.dtype).removeprefix("torch.")] for part in parts_of(x)]
    return {"parts": parts, "call": vars(x.call) if isinstance(x, Bundle) else None}


def made_up_inputs(form: Form, device: torch.device) -> Inputs:
    """Real numbers lie in (0, 1), and whole ones are 0 or 1, which nearly every model takes."""
    generator, parts = np.random.RandomState(0), []  # NumPy promises to keep this stream.
    names = tuple(form["call"]["names"]) if form["call"] else ()
    for at, (shape, kind) in enumerate(form["parts"]):
        values, dtype = torch.tensor(generator.rand(_ROWS, *shape)), getattr(torch, kind)
        if not dtype.is_floating_point:
            values = values > (0 if names[at : at + 1] == (MASK,) else 0.3)
            values.view(_ROWS, -1)[:, 0] = True  # A mask or a length must not be empty.
        parts.append(values.to(device, dtype))
    if form["call"] is None:
        return parts[0]
    return Bundle(tuple(parts), Arguments(names, form["call"]["together"]))


def _size(weight: Tensor) -> Tensor:
    """Its typical entry, and at least that of a newly made layer of its shape."""
    fan_in = weight.shape[1:].numel() if weight.ndim > 1 else weight.numel()
    return weight.square().mean().sqrt().clamp_min(fan_in**-0.5)


def probed_outputs(template: Network, mean: Tensor, form: Form) -> Tensor | None:
    """At the mean, and at others that wake an adapter of zeros. None if it cannot run."""
    network, generator = template.copy_with_weights(mean), np.random.RandomState(1)
    weights = network.weights().values()
    own = flatten(weights)
    sizes = torch.cat([_size(weight).expand(weight.numel()) for weight in weights])
    x, outputs = made_up_inputs(form, own.device), []
    for flat in (own, own + 0.4 * sizes * torch.tensor(generator.randn(len(own))).to(own)):
        network.set_weights(flat)
        try:
            outputs.append(network(x).cpu())
        except Exception:  # The user's code may reject made-up inputs in any way.
            return None
    return torch.stack(outputs)
