"""A private copy of the user's model, with outputs of one shape."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils.network.batches import read_examples
from coldpac_utils.network.behaviour import check_behaviour
from coldpac_utils.network.kernels import CACHE_FLOATS
from coldpac_utils.network.likelihoods import Categorical, Likelihood

ACCELERATOR_FLOATS = 2**27


def working_floats(device: torch.device) -> int:
    """How many numbers the largest temporary tensor should hold."""
    return CACHE_FLOATS if device.type == "cpu" else ACCELERATOR_FLOATS


def widened(values: Tensor) -> Tensor:
    """In float64 for long sums, on every device that has it."""
    return values if values.is_mps else values.double()


def private_copy(model: nn.Module) -> nn.Module:
    """A deep copy in eval mode and at least float32, without gradients."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}.")
    # deepcopy refuses tensors with a history, such as activations that a module has kept.
    kept = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    twin = copy.deepcopy(model, kept).eval()
    twin.zero_grad()
    for original, parameter in zip(model.parameters(), twin.parameters(), strict=True):
        parameter.requires_grad_(original.requires_grad)  # TorchScript's copies forget it
    if any(p.dtype in (torch.float16, torch.bfloat16) for p in twin.parameters()):
        twin.float()
    for module in twin.modules():
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()  # cuDNN wants them in one piece, which a copy undoes
    return twin


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


class Network(nn.Module):
    """Maps a batch to (examples, width). `names` are the parameters that are random."""

    def __init__(self, model: nn.Module, likelihood: Likelihood, names: Iterable[str]) -> None:
        super().__init__()
        self.model = model
        self.likelihood = likelihood
        self.names = tuple(names)
        self._probed = False

    def forward(self, x: Tensor) -> Tensor:
        # The clone protects the data from a model that works in place on its input.
        outputs = self.model(x.clone()).reshape(len(x), -1)
        if outputs.shape[1] == 1 and isinstance(self.likelihood, Categorical):
            return nn.functional.pad(outputs, (1, 0))  # one logit z means the logits (0, z)
        return outputs

    def weights(self) -> dict[str, Tensor]:
        parameters = dict(self.model.named_parameters())
        return {name: parameters[name] for name in self.names}

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        """Split (..., d) into a tensor per parameter."""
        weights = self.weights()
        parts = flat.split([weight.numel() for weight in weights.values()], dim=-1)
        return {
            name: part.reshape((*flat.shape[:-1], *weight.shape))
            for (name, weight), part in zip(weights.items(), parts, strict=True)
        }

    def fixed_state(self) -> dict[str, Tensor]:
        """All that shapes the outputs besides the random weights: frozen weights and buffers."""
        state = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        return {name: tensor for name, tensor in state.items() if name not in self.names}

    def hold(self, flat: Tensor) -> None:
        """Overwrite the random weights."""
        values = self.unflatten(flat)
        for name, weight in self.weights().items():
            weight.data.copy_(values[name])

    def holding(self, flat: Tensor) -> "Network":
        """A copy with these weights, which the caller may change at will."""
        twin = Network(private_copy(self.model), self.likelihood, self.names)
        twin.hold(flat)
        return twin

    def called_with(self, weights: dict[str, Tensor], x: Tensor) -> Tensor:
        """The outputs as a pure function of some weights, for torch.func."""
        renamed = {f"model.{name}": weight for name, weight in weights.items()}
        return torch.func.functional_call(self, renamed, (x,))

    def inputs(self, x: Tensor, argument: str) -> Tensor:
        """Return `x` on the model's device, in the first form that the model accepts."""
        weight = next(iter(self.weights().values()))
        dtypes = [weight.dtype] if x.is_floating_point() else [x.dtype, torch.int64, weight.dtype]
        failures = []
        for shaped in [x, x[:, None]] if x.ndim == 1 else [x]:
            for dtype in dtypes:
                try:
                    rows = first_rows(shaped, 3).to(weight.device, dtype)
                    outputs = self.model(rows.clone())
                except (RuntimeError, IndexError, ValueError) as error:
                    failures.append(error)
                    continue
                self._check_outputs(outputs)
                accepted = shaped.to(weight.device, dtype)
                if not self._probed:  # here, since a loaded posterior comes without data
                    check_behaviour(self, first_rows(accepted, 16))
                    self._probed = True
                return accepted
        raise ValueError(
            f"The model cannot take the inputs in {argument}, of shape {tuple(x.shape)}: "
            f"{failures[-1]}. Give them as the model saw them in training, an example per row."
        ) from failures[-1]

    def examples(self, data: Any, argument: str = "data") -> tuple[Tensor, Tensor]:
        """Read `data`, check it against the model, and move it to the model's device."""
        return self.checked(*read_examples(data, argument), argument)

    def checked(self, x: Tensor, y: Tensor, argument: str = "data") -> tuple[Tensor, Tensor]:
        x = self.inputs(x, argument)
        return x, self.likelihood.targets(y, self(first_rows(x, 2)), argument)

    def _check_outputs(self, outputs: Any) -> None:
        if not isinstance(outputs, Tensor) or outputs.ndim == 0 or len(outputs) != 3:
            raise ValueError(
                "model must return one tensor with a row per example. Wrap it in a module "
                "that picks the logits or the predictions."
            )
        if isinstance(self.likelihood, Categorical) and sum(s > 1 for s in outputs.shape[1:]) > 1:
            raise ValueError(
                f"model returns {tuple(outputs.shape[1:])} values per example, but classification "
                "needs one vector of logits. Pool or select the position to classify."
            )

    def activations(self, x: Tensor) -> list[int]:
        """How many numbers the input, and the output of each module, hold for one example."""
        sizes = [x[0].numel()]

        def record(_module: nn.Module, _inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor):
                sizes.append(output.numel() // 2)

        modules = [m for m in self.modules() if not isinstance(m, torch.jit.ScriptModule)]
        handles = [module.register_forward_hook(record) for module in modules]
        try:
            self(first_rows(x, 2))
        finally:
            for handle in handles:
                handle.remove()
        return sizes

    def batch_size(self, x: Tensor) -> int:
        """A batch that suits forward passes. Under 32 rows, overheads outweigh the cache."""
        return max(32, working_floats(x.device) // max(self.activations(x)))


def first_rows(x: Tensor, count: int) -> Tensor:
    """Exactly `count` rows to probe a model with, repeating some if the data are fewer."""
    return x[torch.arange(count, device=x.device) % len(x)]
