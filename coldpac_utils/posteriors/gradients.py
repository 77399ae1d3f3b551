"""Per-example gradients of chosen directions in output space, factored where that is exact."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn.functional import embedding_bag

from coldpac_utils.posteriors.isolation import unfused
from coldpac_utils.posteriors.kernels import batched_product
from coldpac_utils.posteriors.layers import (
    Layers,
    by_position,
    covered_names,
    patches,
    run_watching,
)
from coldpac_utils.posteriors.network import Network, first_rows, working_floats

# (outputs of a batch, its rows in the data) -> (examples, directions, width)
Directions = Callable[[Tensor, slice], Tensor]

# Max-pooling and ReLUs zero most of a convolution's upstream gradient. Skipping the zeros pays in
# a product of this many multiplications, up to this share of nonzero entries.
_LEAST_SPARSE_PRODUCT, _MOST_LIVE_SHARE = 2**23, 1 / 4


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

    def live(self) -> Tensor:
        """Which (example, position, row) have a gradient in any direction."""
        return (self.upstream.amax(1) != 0) | (self.upstream.amin(1) != 0)

    def dense_pieces(self, floats: int | None = None) -> Iterator[Tensor]:
        """`dense`, some examples at a time."""
        large = self.upstream[0].numel() * self.inputs.shape[2] >= _LEAST_SPARSE_PRODUCT
        if large and self.inputs.is_cpu:
            live = self.live()
            if live.count_nonzero() <= _MOST_LIVE_SHARE * live.numel():
                return self._each_from_live(live)
        return (piece.dense() for piece in self.pieces(floats))

    def _each_from_live(self, live: Tensor) -> Iterator[Tensor]:
        """Each row's gradient as a weighted sum of the inputs at its live positions."""
        _, directions, _, rows = self.upstream.shape
        _, row, position = live.mT.nonzero().unbind(1)
        counts = live.sum(1).repeat(1, directions)
        sizes = counts[:, :rows].sum(1).tolist()
        for upstream, inputs, at, terms, starts in zip(
            self.upstream.flatten(2),
            self.inputs,
            position.expand(directions, -1).split(sizes, 1),
            (position * rows + row).expand(directions, -1).split(sizes, 1),
            counts.cumsum(1) - counts,
            strict=True,
        ):
            weights = upstream.gather(1, terms).view(-1)
            yield embedding_bag(
                at.reshape(-1), inputs, starts, mode="sum", per_sample_weights=weights
            ).view(1, directions, -1)


Gradient = Factored | Tensor  # a tensor is (examples, directions, weights)


def _factored(
    network: Network, layers: Layers, x: Tensor, directions: Callable[[Tensor], Tensor]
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
    # With more positions than columns, the gradient is smaller than its factors.
    multiplied = {prefix for prefix, seen in inputs.items() if seen.shape[1] > seen.shape[2]}
    weights, biases = {}, {}
    for prefix, seen in inputs.items():
        rows = len(layers[prefix].weight)
        weights[prefix] = seen.new_empty(*vectors.shape[:2], min(seen.shape[1:]), rows)
        biases[prefix] = seen.new_empty(*vectors.shape[:2], rows)
    for k, vector in enumerate(vectors.unbind(1) if layers else ()):
        found = torch.autograd.grad(outputs, list(edges.values()), vector, retain_graph=True)
        for prefix, upstream in zip(edges, map(by_position, found), strict=True):
            biases[prefix][:, k] = upstream.sum(1)
            weights[prefix][:, k] = (
                inputs[prefix].mT @ upstream if prefix in multiplied else upstream
            )
    gradients: dict[str, Gradient] = {}
    for name, (prefix, kind) in covered_names(network, layers).items():
        if kind == "bias":
            gradients[name] = biases[prefix]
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
) -> Iterator[tuple[Tensor, dict[str, Gradient]]]:
    """Yield the outputs of each batch, and the gradients of `names`.

    Parameters outside `layers` get one backward pass per example, which is always correct.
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
        )
        if others:
            try:
                found = general(network, others, x[rows], vectors)
            except (RuntimeError, AssertionError):  # vmap cannot follow every model
                general = _looped
                found = general(network, others, x[rows], vectors)
            gradients.update(zip(others, found, strict=True))
        yield outputs, gradients
