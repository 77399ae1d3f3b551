"""The gradients of a convolution that only a max-pooling reads.

They vanish except where a window has its maximum, so they are taken after the pooling.
"""

from collections import defaultdict
from dataclasses import dataclass

from torch import Tensor
from torch.autograd.graph import GradientEdge, Node

_LEAST_SHRINKAGE = 4  # with more windows to a position, a dense product is quicker


@dataclass(frozen=True)
class Picked:
    """A weight's gradients: for each row, Σ over its terms of upstream × a position's inputs."""

    upstream: Tensor  # (examples, directions, rows, terms)
    positions: Tensor  # (examples, rows, terms)
    inputs: Tensor  # (examples, positions, columns)


def poolings(
    outputs: Tensor, edges: dict[str, GradientEdge], inputs: dict[str, Tensor]
) -> dict[str, tuple[GradientEdge, Tensor]]:
    """For the layers that suit: the edge after the pooling, and the positions of its maxima."""
    readers, found = _readers(outputs) if edges else {}, {}
    for prefix, edge in edges.items():
        match readers.get(edge.node):
            case [node] if node.name() == "MaxPool2DWithIndicesBackward0":
                maxima = node._saved_result1.flatten(2)  # type: ignore[attr-defined]
                if _LEAST_SHRINKAGE * maxima.shape[2] <= inputs[prefix].shape[1]:
                    found[prefix] = GradientEdge(node, 0), maxima
    return found


def _readers(outputs: Tensor) -> dict[Node, list[Node]]:
    """The operations that take each operation's result, on the way to `outputs`."""
    readers: dict[Node, list[Node]] = defaultdict(list)
    pending = [outputs.grad_fn] if outputs.grad_fn else []
    while pending:
        node = pending.pop()
        for source, _ in node.next_functions:
            if source is not None:
                if source not in readers:
                    pending.append(source)
                readers[source].append(node)
    return readers
