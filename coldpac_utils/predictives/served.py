"""The model average of fixed draws, as a module that needs nothing else of coldpac to run."""

import threading
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from coldpac_utils.guest import silenced
from coldpac_utils.likelihoods.interface import Prediction
from coldpac_utils.network.network import Network

_TOGETHER = 10  # Where the draws share no layer, this many at once limit the memory.


class _Lock(threading.Semaphore):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Lock, ()  # A copy or a pickle of the module gets a lock of its own.


class _TrunkOutsideVmap(TorchFunctionMode):
    """Hides from vmap each step that reads no draw."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
        drawn = any(map(torch._C._functorch.is_batchedtensor, tensors))
        is_vmaps_own = getattr(func, "__module__", None) == "torch._functorch.predispatch"
        with nullcontext() if drawn or is_vmaps_own else torch._C._DisableFuncTorch():
            return func(*args, **(kwargs or {}))


class Served(nn.Module):
    """Takes the inputs that the model takes, and averages its predictions over fixed draws.

    Under vmap, whatever depends on no random weight is computed once for all the draws.

    Attributes:
        shaped_by: A hash of each row that fitted or chose the posterior, for `certify` to refuse.
    """

    def __init__(
        self,
        network: Network,
        draws: Tensor,
        shaped_by: np.ndarray,
        *,
        vectorised: bool,
        is_head: bool,
    ) -> None:
        super().__init__()
        frozen = any(name not in network.names for name, _ in network.model.named_parameters())
        self._together = len(draws) if frozen else _TOGETHER
        self.network, self.shaped_by = network.requires_grad_(False), shaped_by
        self._vectorised, self._is_head, self._lock = vectorised, is_head, _Lock()
        self.draws = nn.Module()
        for at, values in enumerate(network.unflatten(draws).values()):
            self.draws.register_buffer(f"of_{at}", values.clone())
        self.train(False)

    def train(self, mode: bool = True) -> "Served":
        """The draws were made for the model in eval mode, so it stays there."""
        self.training = False
        return self

    def _at(self, args: Any, kwargs: Any, weights: list[Tensor]) -> Tensor:
        by_name = dict(zip(self.network.names, weights, strict=True))
        result = torch.func.functional_call(self.network.model, by_name, args, kwargs)
        return self.network.picked(result)

    def forward(self, x: Any = None, *more: Any, **named: Any) -> Prediction:
        of_one = partial(self._at, () if x is None else (x, *more), named)
        draws, parts = list(self.draws.buffers()), []
        # vmap fixes the batch's size in most layers but a head's, which an export may not want.
        sizes = (n for t in tree_leaves((x, more, named)) for n in getattr(t, "shape", ()))
        is_dynamic = any(isinstance(size, torch.SymInt) for size in sizes)
        vectorised = self._vectorised and (self._is_head or not is_dynamic)
        # functional_call swaps the model's weights while it runs, so threads take turns.
        with self._lock, _TrunkOutsideVmap() if is_dynamic and vectorised else nullcontext():
            for start in range(0, len(draws[0]), self._together if vectorised else 1):
                if vectorised:
                    with silenced():  # vmap warns of each operation that it has to loop over.
                        parts.append(
                            torch.vmap(of_one)([d[start:][: self._together] for d in draws])
                        )
                else:
                    parts.append(of_one([values[start] for values in draws])[None])
        outputs, likelihood = torch.cat(parts), self.network.likelihood
        flat = likelihood.flattened(outputs.flatten(0, 1))
        return likelihood.served(flat.unflatten(0, (outputs.shape[0], -1)))
