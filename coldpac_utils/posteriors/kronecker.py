"""Kronecker factors, computed by curvlinops for the layers where they are defined.

A layer that is applied along a sequence counts each position as a row, as a convolution does. That
is the "expand" form of Eschenhagen et al. (2023). Positions that have no effect on the output, such
as padding, are left out.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from coldpac_utils.guest import import_quietly
from coldpac_utils.network.batches import Batches, first_rows, with_progress
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.gradients import Directions, first_directions
from coldpac_utils.network.layers import Layer, Layers, along_sequences, covered_names, run_watching
from coldpac_utils.network.network import Network, widened
from coldpac_utils.network.unfused import Unfused

_MOST_ROWS = 2048  # A larger batch saves no time, and a narrow network would take all the data.
_MOST_ROOT_FLOATS = 2**26
# curvlinops' work for each direction grows with their number, so it gets a few at a time.
_DIRECTIONS_AT_ONCE = 32


def widest_factor(device: torch.device) -> int:
    """The side of the largest factor. Its eigenvectors need about 8 GB on a CPU, 32 on a GPU."""
    return 2**15 if device.type == "cuda" else 2**14


def factor_width(layer: Layer) -> int:
    """The side of the larger of a layer's two factors."""
    return max(len(layer.weight), layer.weight.numel() // len(layer.weight))


def _live_positions(
    network: Network,
    layers: Layers,
    sequential: set[str],
    x: Inputs,
    root_of: Callable[[Tensor], Tensor],
) -> tuple[Tensor, dict[str, Tensor]]:
    """The Hessian's root, and the positions of each `sequential` layer that the loss depends on."""
    edges: dict[str, GradientEdge] = {}

    def visit(prefix: str, _inputs: Tensor, outputs: Tensor) -> None:
        if prefix in sequential:
            edges[prefix] = get_gradient_edge(outputs)

    if not sequential:
        return root_of(run_watching(network, layers, x)), {}
    with torch.enable_grad(), Unfused():
        outputs = run_watching(network, layers, x, visit)
    root = root_of(outputs.detach())
    mixture = torch.arange(outputs.shape[1]).to(outputs).cos() * root.ne(0).any(1)
    gradients = torch.autograd.grad(outputs, list(edges.values()), mixture)
    live = (gradient.ne(0).any(-1, keepdim=True) for gradient in gradients)
    return root, dict(zip(edges, live, strict=True))


def _at(directions: Directions, rows: slice, outputs: Tensor) -> Tensor:
    return directions(outputs, rows)


class _Whitened(nn.Module):
    """The outputs on one batch, times a fixed root of the loss's Hessian.

    Unit-noise regression on these has the network's Gauss–Newton matrix, so one call serves all
    likelihoods, exact or sampled, with randomness that we control.
    """

    def __init__(self, network: Network, x: Inputs, live: dict[Layer, Tensor]) -> None:
        super().__init__()
        self.network, self._x, self._live = network, x, live

    def forward(self, root: Tensor) -> Tensor:
        # curvlinops reads a layer's input in a hook. We mask it before that, and restore it after.
        given: dict[nn.Module, tuple[Tensor]] = {}

        def mask(live: Tensor, layer: nn.Module, args: tuple[Tensor]) -> Tensor:
            given[layer] = args
            return args[0].detach().where(live, 0)

        with ExitStack() as stack:
            for layer, live in self._live.items():
                hook = layer.register_forward_pre_hook
                stack.enter_context(hook(partial(mask, live), prepend=True))
                stack.enter_context(hook(lambda layer, _: given.pop(layer)))
            return (root @ self.network(self._x)[:, :, None])[:, :, 0]


def _of_batch(model: _Whitened, layers: Layers, root: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
    """For each layer, the sum of its output gradients' squares, and the mean of its inputs'."""
    curvlinops = import_quietly("curvlinops")  # That takes seconds, so it is not at the top.
    found: dict[str, tuple[Tensor, Tensor]] = {}
    for part in root.split(_DIRECTIONS_AT_ONCE, 1):
        with torch.enable_grad(), Unfused():
            operator = curvlinops.KFACLinearOperator(
                model,
                nn.MSELoss(reduction="sum"),
                [layer.weight for layer in layers.values()],
                [(part, torch.zeros_like(part[:, :, 0]))],
                check_deterministic=False,
                fisher_type="type-2",
                num_per_example_loss_terms=1,
                num_data=len(part),
            )
            operator.compute_kronecker_factors()
        state = operator.state_dict()
        for prefix in layers:
            path = f"network.model.{prefix}".rstrip(".")
            # The squared error has twice the Hessian of a unit Gaussian's NLL.
            outputs = widened(state["gradient_covariances"][path].detach()) / 2
            if prefix in found:
                found[prefix][0].add_(outputs)  # The other does not depend on the directions.
            else:
                found[prefix] = outputs, widened(state["input_covariances"][path].detach())
    return found


def kronecker_factors(
    network: Network,
    layers: Layers,
    batches: Batches,
    directions: Directions,
    batch_size: int | None,
) -> dict[str, list[Tensor]]:
    """[output factor, input factor] for each weight, and [output factor] for each bias."""
    # A single weight is its own diagonal block.
    layers = {prefix: layer for prefix, layer in layers.items() if layer.weight.numel() > 1}
    if not layers:
        return {}
    x = first_rows(batches.probe, 2)
    sequential = along_sequences(network, layers, x)
    if batch_size is None:
        by_root = _MOST_ROOT_FLOATS // first_directions(network, batches, directions).numel()
        by_memory = network.batch_size(x) * (1 if sequential else 4)
        batch_size = max(1, min(by_memory, _MOST_ROWS, by_root))
    batch_size = network.without_lone_row(batch_size, len(batches))
    totals: dict[str, list[Tensor]] = {}
    rows, counts = slice(0, 0), Counter[str]()
    for x, _ in with_progress(batches, batch_size, "curvature"):
        rows = slice(rows.stop, rows.stop + len(x))
        root, live = _live_positions(network, layers, sequential, x, partial(_at, directions, rows))
        model = _Whitened(network, x, {layers[prefix]: mask for prefix, mask in live.items()})
        found = _of_batch(model, layers, root)
        for prefix, (of_outputs, of_inputs) in found.items():
            seen = live[prefix].numel() if prefix in live else len(x)
            counts[prefix] += int(live[prefix].sum()) if prefix in live else seen
            if prefix in totals:
                totals[prefix][0].add_(of_outputs)
                totals[prefix][1].add_(of_inputs, alpha=seen)
            else:
                totals[prefix] = [of_outputs, of_inputs * seen]
    for prefix, (_, of_inputs) in totals.items():
        of_inputs.div_(max(counts[prefix], 1))
    return {
        name: totals[prefix] if kind == "weight" else totals[prefix][:1]
        for name, (prefix, kind) in covered_names(network, layers).items()
    }
