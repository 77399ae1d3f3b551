"""The Gauss–Newton matrix Σᵢ Jᵢᵀ Hᵢ Jᵢ, reduced to each structure's blocks."""

import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils.guest import warn
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.gradients import Directions, Factored, Gradient, densely, each_batch
from coldpac_utils.network.layers import Layers, with_exact_layers
from coldpac_utils.network.network import Network, flatten, widened
from coldpac_utils.network.state import listed
from coldpac_utils.posteriors.kronecker import factor_width, kronecker_factors, widest_factor
from coldpac_utils.weights.eigenbasis import eigenbasis
from coldpac_utils.weights.gaussian import Block
from coldpac_utils.weights.noise import stream

STRUCTURES = ("isotropic", "diagonal", "kfac", "block")


def _squares(gradient: Gradient) -> Tensor:
    """Each weight's squared gradient, summed over examples and directions."""
    if not isinstance(gradient, Factored):
        return densely(gradient).square().sum((0, 1))
    if gradient.positions == 1:
        upstream = gradient.upstream.square().sum((1, 2))
        return (upstream.T @ gradient.inputs[:, 0].square()).reshape(-1)
    return reduce(Tensor.add_, (part.dense().square_().sum((0, 1)) for part in gradient.pieces()))


def _squared_norm(gradient: Gradient) -> Tensor:
    """The sum of `_squares`. With few positions, ‖Uᵀ A‖² = ⟨U Uᵀ, A Aᵀ⟩ is cheaper."""
    if isinstance(gradient, Factored):
        rows, columns = gradient.upstream[0, :, 0].numel(), gradient.inputs.shape[2]
        if gradient.positions * (rows + columns) < rows * columns:
            pieces = gradient.pieces(gradient.positions * (rows + columns))
            return torch.stack([_gram_product(piece) for piece in pieces]).sum()
    return _squares(gradient).sum()


def _gram_product(gradient: Factored) -> Tensor:
    upstream, inputs = gradient.upstream.transpose(1, 2).flatten(2), gradient.inputs
    return ((upstream @ upstream.mT) * (inputs @ inputs.mT)).sum()


def _directions(
    network: Network, batches: Batches, mc_samples: int | None, seed: int
) -> Directions:
    likelihood, y = network.likelihood, batches.y
    if mc_samples is None:
        return lambda outputs, rows: likelihood.hessian_root(outputs, y[rows])
    # They are drawn for all rows at once, so that the labels do not depend on the batches.
    uniforms = torch.rand(len(y), mc_samples, y[0].numel(), generator=stream(seed, "curvature"))
    uniforms = uniforms.to(batches.probe.device)

    def sampled(outputs: Tensor, rows: slice) -> Tensor:
        slopes = likelihood.sampled_root(outputs, y[rows], uniforms[rows].to(outputs))
        return slopes / math.sqrt(mc_samples)

    return sampled


def _kronecker_block(factors: list[Tensor], like: Tensor, rotate_rows: bool) -> dict[str, Any]:
    """A weight has the factors (output, input); a bias has the output factor alone."""
    if rotate_rows:
        row_values, left = eigenbasis(factors[0], like)
    else:
        row_values, left = factors[0].diagonal().mean().cpu().double().reshape(1), None
    if len(factors) == 1:
        return {"curvature": row_values[:, None], "left": left}
    column_values, right = eigenbasis(factors[1], like)
    return {"curvature": torch.outer(row_values, column_values), "left": left, "right": right}


def _narrow_enough(layers: Layers, widest: int) -> Layers:
    wide = [prefix for prefix, layer in layers.items() if factor_width(layer) > widest]
    if wide:
        warn(
            f"{listed([prefix + 'weight' for prefix in wide])} would need a Kronecker factor more "
            f"than {widest:,} wide, which is too large. Such a layer gets a diagonal block instead."
        )
    return {prefix: layer for prefix, layer in layers.items() if prefix not in wide}


def _warn_of_torchscript(model: nn.Module) -> None:
    scripts = (module for module in model.modules() if isinstance(module, torch.jit.ScriptModule))
    if any(weight.requires_grad for script in scripts for weight in script.parameters()):
        warn(
            "TorchScript hides a model's layers, so their weights get diagonal blocks. For "
            "Kronecker factors, pass the module from before torch.jit.script or torch.jit.trace."
        )


def matrix_shape(weight: Tensor) -> tuple[int, int]:
    rows = len(weight) if weight.ndim else 1
    return rows, weight.numel() // rows


def fit_blocks(
    network: Network,
    batches: Batches,
    structure: str,
    mc_samples: int | None,
    seed: int,
    batch_size: int | None,
) -> tuple[Block, ...]:
    """One block per parameter, each with a unit prior variance."""
    directions, weights = _directions(network, batches, mc_samples, seed), network.weights()
    like = flatten(weight.flatten()[:1] for weight in weights.values())  # Its type is the widest.
    summarise = _squared_norm if structure == "isotropic" else _squares

    def measure(layers: Layers) -> dict[str, dict[str, Any]]:
        fields: dict[str, dict[str, Any]] = {}
        if structure in ("kfac", "block"):
            narrow = _narrow_enough(layers, widest_factor(like.device))
            factors = kronecker_factors(network, narrow, batches, directions, batch_size)
            for name, pair in factors.items():
                _require_finite(*pair)
                fields[name] = _kronecker_block(pair, like, structure == "kfac")
            layers = {prefix: layer for prefix, layer in layers.items() if prefix not in narrow}
        totals: dict[str, Any] = {name: 0.0 for name in weights if name not in fields}
        if not totals:
            return fields
        for *_, found in each_batch(network, layers, list(totals), batches, directions, batch_size):
            for name in totals:
                totals[name] = totals[name] + widened(summarise(found[name]))
        totals = {name: total.cpu().double() for name, total in totals.items()}
        _require_finite(*totals.values())
        if structure == "isotropic":
            mean = sum(totals.values()) / sum(weight.numel() for weight in weights.values())
            return {name: {"curvature": mean} for name in weights}
        return fields | {
            name: {"curvature": total.reshape(matrix_shape(weights[name]))}
            for name, total in totals.items()
        }

    if structure in ("kfac", "block"):
        _warn_of_torchscript(network.model)
    try:
        fields = with_exact_layers(network, batches.probe, measure)
    except RuntimeError as error:
        # The CPU's allocator raises no error of its own kind.
        if not (isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error)):
            raise
        raise MemoryError(
            "The curvature does not fit in memory. Give a smaller batch_size, use "
            'structure="diagonal", or freeze the widest layers.'
        ) from error
    one = torch.ones((), dtype=torch.float64)
    return tuple(
        Block((name,), matrix_shape(weight), prior_var=one, **fields[name])
        for name, weight in weights.items()
    )


def _require_finite(*tensors: Tensor) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise ValueError(
            "The gradients of model are NaN or infinite on data. Scale the inputs as in "
            "training, or convert the model with model.double()."
        )
