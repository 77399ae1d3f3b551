"""The sampled predictive of a small problem, whose time would otherwise go to Python."""

from collections.abc import Iterator

import torch
from torch import Tensor

from coldpac_utils.guest import silenced
from coldpac_utils.network.batches import Batches, first_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.behaviour import agree
from coldpac_utils.network.kernels import joined
from coldpac_utils.network.network import Network
from coldpac_utils.network.unfused import KeepsData
from coldpac_utils.weights import Weights

MOST_ACTIVATIONS = 2**17  # This is for all the examples together, in the widest layer.


def at_each(network: Network, weights: Tensor, x: Inputs, *, vectorised: bool) -> Tensor:
    """The (draws, examples, width) outputs at (draws, d) weights."""

    def of_one(flat: Tensor) -> Tensor:
        return network.output_at(network.unflatten(flat), x)

    if not vectorised:
        return torch.stack([of_one(flat) for flat in weights])
    with silenced():  # vmap warns of each operation that it has to loop over.
        return torch.vmap(of_one)(weights)


def vmap_agrees(template: Network, probe: Inputs) -> bool:
    """vmap refuses control flow and some layers, and has been wrong without a word."""
    if "vmap" not in (kept := template.prepared.kept):
        network, x = template.copy_with_weights(), first_rows(probe, 2)
        weights = torch.stack([network.other_weights(), network.flat_weights()])
        try:
            with KeepsData():
                found = at_each(network, weights, x, vectorised=True)
            kept["vmap"] = all(map(agree, found, at_each(network, weights, x, vectorised=False)))
        except Exception:  # The user's code may fail under vmap in any way.
            kept["vmap"] = False
    return bool(kept["vmap"])


class VectorisedPredictive:
    """Runs many draws in one pass."""

    suits_two_threads = False

    def __init__(self, template: Network, batches: Batches) -> None:
        self._template, self._parts = template, [x for x, _ in batches.split(len(batches))]

    def outputs(self, weights: Weights, seed: int) -> Iterator[Tensor]:
        for draws in weights.draws(seed):
            with self._template.borrowed() as network:
                parts = [at_each(network, draws, x, vectorised=True) for x in self._parts]
            yield from joined([part.movedim(0, 2) for part in parts]).movedim(2, 0)
