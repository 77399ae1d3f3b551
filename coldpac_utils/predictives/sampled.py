"""The sampled predictive: the network itself, run on draws of its weights."""

import copy
import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import torch
from torch import Tensor

from coldpac_utils.network.batches import Batches, first_rows
from coldpac_utils.network.network import Network
from coldpac_utils.predictives.cpu.dense_chain import DenseChain
from coldpac_utils.predictives.cpu.fused import even_batch_size, fused, runs_no_user_code
from coldpac_utils.predictives.passes import outputs_of
from coldpac_utils.weights import Weights

# With fewer examples × weights than this, two threads only contend for Python.
_WORTH_OVERLAPPING = 2**24
_WORTH_COPYING = 2**24  # Each thread holds a copy of the weights, so there is a limit.


class SampledPredictive:
    """Runs the network on every draw."""

    def __init__(
        self,
        network: Network,
        batches: Batches,
        batch_size: int | None = None,
        also: tuple[str, ...] = (),
    ) -> None:
        x = first_rows(batches.probe, 5)
        most = network.batch_size(x)  # The rewrite may leave the network unable to run by itself.
        # A rewrite is checked at perturbed weights, which a buffer's values may not allow.
        network = network.with_model(network.model, (*network.names, *also))
        self._forward = network if also else fused(network, x)
        self._batches = batches
        self._batch_size = batch_size or even_batch_size(most, self._forward, x, len(batches))
        self._weights = list(network.weights().values())
        self._of_thread = threading.local()
        self._of_thread.network = self._forward, self._weights
        self._chain = DenseChain.if_suited(self._forward, network, batches, batch_size)

    @cached_property
    def suits_two_threads(self) -> bool:
        size = sum(weight.numel() for weight in self._weights)
        large = len(self._batches) * size >= _WORTH_OVERLAPPING
        worthwhile = self._weights[0].is_cpu and large and size <= _WORTH_COPYING
        return worthwhile and self._batches.in_memory and runs_no_user_code(self._forward.model)

    def outputs(self, weights: Weights, seed: int) -> Iterator[Tensor]:
        if self._chain:
            return chain.from_iterable(map(self._chain.outputs, weights.draws(seed)))
        draws = chain.from_iterable(weights.draws(seed))
        return outputs_of(draws, self._holding, self._batches, self._batch_size)

    def _holding(self, draw: Tensor) -> Network:
        if not hasattr(self._of_thread, "network"):
            self._of_thread.network = copy.deepcopy((self._forward, self._weights))
        forward, weights = self._of_thread.network
        parts = draw.split([weight.numel() for weight in weights])
        values = [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]
        torch._foreach_copy_([weight.data for weight in weights], values)
        return forward
