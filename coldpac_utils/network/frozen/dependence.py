"""Follows a forward pass, and knows which of its tensors depend on no random weight."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from coldpac_utils.network.batches.inputs import Inputs, parts_of
from coldpac_utils.network.network import Network
from coldpac_utils.network.state import held_tensors, memory

# These tell Python of a tensor's shape or type, and nothing of its values.
_DESCRIPTIONS = {
    *("__get__", "__len__", "size", "dim", "ndimension", "numel", "stride"),
    *("is_contiguous", "is_floating_point", "is_complex"),
}


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


class Dependence(TorchFunctionMode):
    """A tensor is fixed only if we saw it made from the inputs and the model's state alone.

    So whatever comes from code that we cannot see into, such as TorchScript, counts as random.

    Attributes:
        random_steps: How many operations of this pass have read a tensor that is not fixed.
        escaped: Whether such a tensor's values have reached Python. Nothing is fixed after that.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.random_steps, self.escaped = network, 0, False
        self._fixed = WeakIdKeyDictionary()
        self._mark(list(held_tensors(network.model).values()), True)
        self._mark(list(network.weights().values()), False)

    def follow(self, x: Inputs) -> Any:
        """Run the network, and return its predictions."""
        self.random_steps, self.escaped = 0, False
        self._mark(list(parts_of(x)), True)
        with self:
            return self.network.raw_output(x)

    def is_fixed(self, tensor: Tensor) -> bool:
        return not self.escaped and self._fixed.get(memory(tensor), False)

    def random_step(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an operation that reads a tensor which is not fixed."""
        return func(*args, **kwargs)

    def _mark(self, tensors: list[Tensor], fixed: bool) -> None:
        for tensor in tensors:
            self._fixed[memory(tensor)] = fixed

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        fixed = not self.escaped and all(map(self.is_fixed, tensors_in((args, kwargs))))
        result = func(*args, **kwargs) if fixed else self.random_step(func, args, kwargs)
        made = tensors_in(result)
        self._mark(made, fixed)
        if not fixed and (made or getattr(func, "__name__", None) not in _DESCRIPTIONS):
            self.random_steps += 1
            self.escaped |= not made
        return result
