"""Per-example gradients of chosen directions in output space, factored where that is exact."""

import warnings
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from coldpac_utils.network.isolation import unfused
from coldpac_utils.network.kernels import batched_product
from coldpac_utils.network.layers import (
    Layers,
    by_position,
    covered_names,
    patches,
    run_watching,
)
from coldpac_utils.network.network import Network, first_rows, working_floats
from coldpac_utils.network.pooled import Picked, poolings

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
        products = batched_product(self.upstream.mT.flatten(1, 2), self.inputs)
        return products.reshape(*self.upstream.shape[:2], -1)

    def pieces(self, floats: int | None = None) -> Iterator["Factored"]:
        """Runs of examples small enough to work on, at `floats` each or else as dense gradients."""
        floats = floats or self.upstream[0, :, 0].numel() * self.inputs.shape[2]
        count = max(1, working_floats(self.inputs.device) // floats)
        return map(Factored, self.upstream.split(count), self.inputs.split(count))

    def picked(self) -> Picked:
        """The same gradients, with a term for every position."""
        everywhere = torch.arange(self.positions).expand(len(self.inputs), self.shape[0], -1)
        return Picked(self.upstream.mT, everywhere, self.inputs)


Gradient = Factored | Picked | Tensor  # a tensor is (examples, directions, weights)


def densely(gradient: Gradient) -> Tensor:
    """(examples, directions, weights)."""
    assert not isinstance(gradient, Picked)
    return gradient.dense() if isinstance(gradient, Factored) else gradient


def _factored(
    network: Network,
    layers: Layers,
    x: Tensor,
    directions: Callable[[Tensor], Tensor],
    pickable: Container[str],
) -> tuple[Tensor, Tensor, dict[str, Gradient]]:
    inputs: dict[str, Tensor] = {}
    edges: dict[str, GradientEdge] = {}

    def visit(prefix: str, layer_inputs: Tensor, layer_outputs: Tensor) -> None:
        inputs[prefix] = patches(layers[prefix], layer_inputs.detach())
        # An edge keeps pointing at the layer after an in-place activation overwrites its output.
        edges[prefix] = get_gradient_edge(layer_outputs)

    with torch.set_grad_enabled(bool(layers)), unfused(network):
        outputs = run_watching(network, layers, x, visit)
    vectors = directions(outputs.detach())
    wanted = {prefix: edge for prefix, edge in edges.items() if prefix + "weight" in pickable}
    pooled = poolings(outputs, wanted, inputs)
    # With more positions than columns, the gradient is smaller than its factors.
    multiplied = {prefix for prefix, seen in inputs.items() if seen.shape[1] > seen.shape[2]}
    weights, biases = {}, {}
    for prefix, seen in inputs.items():
        rows = len(layers[prefix].weight)
        shape: tuple[int, ...] = (min(seen.shape[1:]), rows)
        if prefix in pooled:
            edges[prefix], maxima = pooled[prefix]
            shape = maxima.shape[1:]
        weights[prefix] = seen.new_empty(*vectors.shape[:2], *shape)
        biases[prefix] = seen.new_empty(*vectors.shape[:2], rows)
    for k, vector in enumerate(vectors.unbind(1) if layers else ()):
        found = torch.autograd.grad(outputs, list(edges.values()), vector, retain_graph=True)
        for prefix, upstream in zip(edges, map(by_position, found), strict=True):
            biases[prefix][:, k] = upstream.sum(1)
            if prefix in pooled:
                upstream = upstream.mT
            elif prefix in multiplied:
                upstream = inputs[prefix].mT @ upstream
            weights[prefix][:, k] = upstream
    gradients: dict[str, Gradient] = {}
    for name, (prefix, kind) in covered_names(network, layers).items():
        if kind == "bias":
            gradients[name] = biases[prefix]
        elif prefix in pooled:
            gradients[name] = Picked(weights[prefix], pooled[prefix][1], inputs[prefix])
        elif prefix in multiplied:
            gradients[name] = weights[prefix].mT.flatten(2)
        else:
            gradients[name] = Factored(weights[prefix], inputs[prefix])
    return outputs.detach(), vectors, gradients


def _vectorised(network: Network, names: list[str], x: Tensor, vectors: Tensor) -> list[Tensor]:
    weights = network.weights()
    chosen = {name: weights[name].detach() for name in names}

    def of_example(row: Tensor, row_vectors: Tensor) -> dict[str, Tensor]:
        pull_back = torch.func.vjp(lambda w: network.called_with(w, row[None])[0], chosen)[1]
        return torch.func.vmap(pull_back)(row_vectors)[0]

    # vmap warns of each operation that it has to loop over.
    with warnings.catch_warnings(action="ignore"), unfused(network):
        found = torch.func.vmap(of_example)(x, vectors)
    return [found[name].reshape(*vectors.shape[:2], -1) for name in names]


def _looped(network: Network, names: list[str], x: Tensor, vectors: Tensor) -> list[Tensor]:
    weights = network.weights()
    chosen = [weights[name] for name in names]
    found = [weight.new_zeros(*vectors.shape[:2], weight.numel()) for weight in chosen]
    for i, row in enumerate(x):
        with torch.enable_grad(), unfused(network):
            outputs = network(row[None])[0]
        for k, vector in enumerate(vectors[i] if outputs.requires_grad else ()):
            gradients = torch.autograd.grad(
                outputs, chosen, vector, retain_graph=True, materialize_grads=True
            )
            for table, gradient in zip(found, gradients, strict=True):
                table[i, k] = gradient.to_dense().reshape(-1)
    return found


def gradient_batch_size(network: Network, x: Tensor, directions: int, dense_weights: int) -> int:
    """As many rows as keep the widest gradient near the cache, and all of them within memory."""
    sizes, budget = network.activations(x), working_floats(x.device) // directions
    near, total = (8, 64) if x.is_cpu else (2, 4)
    rows = min(near * budget // (max(sizes) + dense_weights), total * budget // sum(sizes))
    return max(1, rows)


def each_batch(
    network: Network,
    layers: Layers,
    names: list[str],
    x: Tensor,
    directions: Directions,
    batch_size: int | None = None,
    pickable: Container[str] = (),
) -> Iterator[tuple[Tensor, dict[str, Gradient]]]:
    """Yield the outputs of each batch, and the gradients of `names`.

    Parameters outside `layers` get one backward pass per example, which is always correct.
    Only the weights in `pickable` can come as `Picked`.
    """
    covered = covered_names(network, layers)
    others = [name for name in names if name not in covered]
    if batch_size is None:
        weights = network.weights()
        count = directions(network(first_rows(x, 2))[:1], slice(0, 1)).shape[1]
        batch_size = gradient_batch_size(network, x, count, sum(weights[n].numel() for n in others))
    general = _vectorised
    for start in range(0, len(x), batch_size):
        rows = slice(start, start + batch_size)
        outputs, vectors, gradients = _factored(
            network,
            layers,
            x[rows],
            lambda outputs, rows=rows: directions(outputs, rows),  # type: ignore[misc]
            pickable,
        )
        if others:
            try:
                found = general(network, others, x[rows], vectors)
            except (RuntimeError, AssertionError):  # vmap cannot follow every model
                general = _looped
                found = general(network, others, x[rows], vectors)
            gradients.update(zip(others, found, strict=True))
        yield outputs, gradients
