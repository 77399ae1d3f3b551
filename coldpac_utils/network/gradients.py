"""Per-example gradients of chosen directions in output space, factored where that is exact."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from coldpac_utils.guest import silenced
from coldpac_utils.network.batches import Batches, first_rows, with_progress
from coldpac_utils.network.batches.inputs import Inputs, parts_of, with_parts
from coldpac_utils.network.behaviour import REJECTIONS
from coldpac_utils.network.layers import (
    Layers,
    by_position,
    covered_names,
    patches,
    run_watching,
)
from coldpac_utils.network.network import Network, working_floats
from coldpac_utils.network.unfused import Transformable, Unfused

# (outputs of a batch, its rows in the data) -> (examples, directions, width)
Directions = Callable[[Tensor, slice], Tensor]


@dataclass(frozen=True)
class Factored:
    """A weight's gradients, Σ over positions of upstream ⊗ inputs, not yet multiplied out."""

    upstream: Tensor  # (examples, directions, positions, rows)
    inputs: Tensor  # (examples, positions, columns)

    @property
    def positions(self) -> int:
        return self.inputs.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.upstream.shape[3], self.inputs.shape[2]

    def dense(self) -> Tensor:
        """(examples, directions, weights)."""
        products = self.upstream.mT.flatten(1, 2) @ self.inputs
        return products.reshape(*self.upstream.shape[:2], -1)

    def pieces(self, floats: int | None = None) -> Iterator["Factored"]:
        """Runs of examples small enough to work on, at `floats` each or else as dense gradients."""
        floats = floats or self.upstream[0, :, 0].numel() * self.inputs.shape[2]
        count = max(1, working_floats(self.inputs.device) // floats)
        return map(Factored, self.upstream.split(count), self.inputs.split(count))


Gradient = Factored | Tensor  # A tensor is (examples, directions, weights).


def densely(gradient: Gradient) -> Tensor:
    """(examples, directions, weights)."""
    return gradient.dense() if isinstance(gradient, Factored) else gradient


def _factored(
    network: Network,
    layers: Layers,
    x: Inputs,
    directions: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor, dict[str, Gradient]]:
    inputs: dict[str, Tensor] = {}
    edges: dict[str, GradientEdge] = {}

    def visit(prefix: str, layer_inputs: Tensor, layer_outputs: Tensor) -> None:
        inputs[prefix] = patches(layers[prefix], layer_inputs.detach())
        # An edge keeps pointing at the layer after an in-place activation overwrites its output.
        edges[prefix] = get_gradient_edge(layer_outputs)

    with torch.set_grad_enabled(bool(layers)), Unfused():
        outputs = run_watching(network, layers, x, visit)
    vectors = directions(outputs.detach())
    # With more positions than columns, the gradient is smaller than its factors.
    multiplied = {prefix for prefix, seen in inputs.items() if seen.shape[1] > seen.shape[2]}
    weights, biases = {}, {}
    for prefix, seen in inputs.items():
        rows = len(layers[prefix].weight)
        weights[prefix] = seen.new_empty(*vectors.shape[:2], min(seen.shape[1:]), rows)
        biases[prefix] = seen.new_empty(*vectors.shape[:2], rows)
    for k, vector in enumerate(vectors.unbind(1) if layers else ()):
        found = torch.autograd.grad(outputs, list(edges.values()), vector, retain_graph=True)
        for prefix, gradient in zip(edges, found, strict=True):
            upstream = by_position(layers[prefix], gradient)
            biases[prefix][:, k] = upstream.sum(1)
            if prefix in multiplied:
                upstream = inputs[prefix].mT @ upstream
            weights[prefix][:, k] = upstream
    gradients: dict[str, Gradient] = {}
    for name, (prefix, kind) in covered_names(network, layers).items():
        if kind == "bias":
            gradients[name] = biases[prefix]
        elif prefix in multiplied:
            gradients[name] = weights[prefix].mT.flatten(2)
        else:
            gradients[name] = Factored(weights[prefix], inputs[prefix])
    return outputs.detach(), vectors, gradients


def _vectorised(network: Network, names: list[str], x: Inputs, vectors: Tensor) -> list[Tensor]:
    weights = network.weights()
    chosen = {name: weights[name].detach() for name in names}

    def of_example(parts: tuple[Tensor, ...], row_vectors: Tensor) -> dict[str, Tensor]:
        row = with_parts(x, parts)[None]
        pull_back = torch.func.vjp(lambda w: network.output_at(w, row)[0], chosen)[1]
        return torch.func.vmap(pull_back)(row_vectors)[0]

    # vmap warns of each operation that it has to loop over.
    with silenced(), Transformable():
        found = torch.func.vmap(of_example)(parts_of(x), vectors)
    return [found[name].reshape(*vectors.shape[:2], -1) for name in names]


def _looped(network: Network, names: list[str], x: Inputs, vectors: Tensor) -> list[Tensor]:
    weights = network.weights()
    chosen = [weights[name] for name in names]
    found = [weight.new_zeros(*vectors.shape[:2], weight.numel()) for weight in chosen]
    for i, row in enumerate(x.split(1)):
        with torch.enable_grad(), Unfused():
            outputs = network(row)[0]
        for k, vector in enumerate(vectors[i] if outputs.requires_grad else ()):
            gradients = torch.autograd.grad(
                outputs, chosen, vector, retain_graph=True, materialize_grads=True
            )
            for table, gradient in zip(found, gradients, strict=True):
                table[i, k] = gradient.to_dense().reshape(-1)
    return found


def _confirm(found: list[Tensor], last_row: list[Tensor]) -> None:
    rounding = 1e-4 * max(plain.norm() for plain in last_row)
    for ours, plain in zip(found, last_row, strict=True):
        # A wrong shape raises too.
        if (ours[-1, 0].view_as(plain) - plain).norm() > 0.01 * plain.norm() + rounding:
            raise RuntimeError("vmap does not give the gradients of a plain backward pass")


def first_directions(network: Network, batches: Batches, directions: Directions) -> Tensor:
    """Those of the first example, to show their size."""
    x, _ = next(batches.split(2))
    return directions(network(first_rows(x, 2))[:1], slice(0, 1))


def gradient_batch_size(network: Network, x: Inputs, directions: int, dense_weights: int) -> int:
    """As many rows as keep the widest gradient near the cache, and all of them within memory."""
    sizes, budget = network.activations(x), working_floats(x.device) // directions
    near, total = (8, 64) if x.is_cpu else (2, 4)
    rows = min(near * budget // (max(sizes) + dense_weights), total * budget // sum(sizes))
    return max(1, rows)


def each_batch(
    network: Network,
    layers: Layers,
    names: list[str],
    batches: Batches,
    directions: Directions,
    batch_size: int | None = None,
) -> Iterator[tuple[Tensor, Tensor, dict[str, Gradient]]]:
    """Yield the outputs and the targets of each batch, and the gradients of `names`.

    Parameters outside `layers` get one backward pass per example, which is always correct.
    """
    covered = covered_names(network, layers)
    others = [name for name in names if name not in covered]
    if batch_size is None:
        weights, x = network.weights(), first_rows(batches.probe, 2)
        count = first_directions(network, batches, directions).shape[1]
        batch_size = gradient_batch_size(network, x, count, sum(weights[n].numel() for n in others))
    general, rows = _vectorised, slice(0, 0)
    batch_size = network.without_lone_row(batch_size, len(batches))
    for x, y in with_progress(batches, batch_size, "gradients"):
        rows = slice(rows.stop, rows.stop + len(x))
        outputs, vectors, gradients = _factored(
            network,
            layers,
            x,
            lambda outputs, rows=rows: directions(outputs, rows),  # type: ignore[misc]
        )
        if others:
            try:
                found = general(network, others, x, vectors)
                if not rows.start:  # vmap has been wrong without a word, so one row tests it.
                    _confirm(found, _looped(network, others, x[-1:], vectors[-1:, :1]))
            except REJECTIONS:  # vmap cannot follow every model.
                general = _looped
                found = general(network, others, x, vectors)
            gradients.update(zip(others, found, strict=True))
        yield outputs, y, gradients
