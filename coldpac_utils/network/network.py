"""A private copy of the user's model, with outputs of one shape."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils.likelihoods.interface import Likelihood
from coldpac_utils.network.batches import Batches, first_rows, with_progress
from coldpac_utils.network.batches.inputs import Inputs, call_model, row_size
from coldpac_utils.network.copying import private_copy
from coldpac_utils.network.kernels import CACHE_FLOATS, collected
from coldpac_utils.network.prepared import Prepared
from coldpac_utils.network.state import registered

ACCELERATOR_FLOATS = 2**27
_MOST_FLOATS = 2**26  # A language model's logits for 32 rows can be far more than this.
Output = Callable[[Any], Tensor]


def working_floats(device: torch.device) -> int:
    """How many numbers the largest temporary tensor should hold."""
    return CACHE_FLOATS if device.type == "cpu" else ACCELERATOR_FLOATS


def widened(values: Tensor) -> Tensor:
    """In float64 for long sums, on every device that has it."""
    return values if values.is_mps else values.double()


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


class Network(nn.Module):
    """Maps a batch to (examples, width). `names` are the parameters that are random.

    A posterior's own network is a template that is never run. Each call runs a copy, which is new
    or `borrowed`. So threads can share a posterior, and no pass can leave anything in it.

    Attributes:
        output: The user's function that picks the predictions from what the model returns.
        probed: The checks of its behaviour that it has passed, which need not run again.
        needs_two_rows: Whether it mishandles a lone row, as a bare ``squeeze()`` makes it do.
        no_rows: An empty batch, in the form of the first inputs that it took.
    """

    def __init__(
        self,
        model: nn.Module,
        likelihood: Likelihood,
        names: Iterable[str],
        output: Output | None = None,
    ) -> None:
        super().__init__()
        if output is not None and (not callable(output) or isinstance(output, nn.Module)):
            raise TypeError("output must be a plain function, such as lambda out: out.scores.")
        self.output = output
        self.model = model
        self.likelihood = likelihood
        self.names = tuple(names)
        self.probed: set[str] = set()
        self.needs_two_rows = False
        self.prepared = Prepared()
        self.no_rows: Inputs | None = None

    def raw_output(self, x: Inputs) -> Any:
        """The model's predictions, in its own shape."""
        # The clone protects the data from a model that works in place on its input.
        return self.picked(call_model(self.model, x.clone()))

    def picked(self, result: Any) -> Any:
        if self.output is not None:
            return self.output(result)
        if isinstance(result, Mapping):
            return result.get("logits", result)
        return getattr(result, "logits", result)

    def forward(self, x: Inputs) -> Tensor:
        if self.needs_two_rows and len(x) == 1:
            return self.forward(first_rows(x, 2))[:1]
        return self.likelihood.flattened(self.raw_output(x))

    def on_all(self, batches: Batches, batch_size: int | None = None) -> Tensor:
        """The outputs for every example."""
        rows = batch_size or self.batch_size(batches.probe)
        each = ([self(x)] for x, _ in with_progress(batches, rows, "outputs"))
        return collected(each, len(batches))[0]

    def weights(self) -> dict[str, Tensor]:
        parameters = dict(self.model.named_parameters())
        return {
            n: parameters[n] if n in parameters else self.model.get_buffer(n) for n in self.names
        }

    def flat_weights(self) -> Tensor:
        return flatten(self.weights().values())

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        """Split (..., d) into a tensor per parameter."""
        weights = self.weights()
        parts = flat.split([weight.numel() for weight in weights.values()], dim=-1)
        return {
            name: part.reshape((*flat.shape[:-1], *weight.shape)).to(weight.dtype)
            for (name, weight), part in zip(weights.items(), parts, strict=True)
        }

    def fixed_state(self) -> dict[str, Tensor]:
        """The frozen weights and the buffers."""
        return {n: tensor for n, tensor in registered(self.model).items() if n not in self.names}

    def set_weights(self, flat: Tensor) -> None:
        """Overwrite the random weights."""
        values = self.unflatten(flat)
        for name, weight in self.weights().items():
            weight.data.copy_(values[name])

    def with_model(self, model: nn.Module, names: Iterable[str] | None = None) -> "Network":
        """Another model of the same function, with what is known of this one's behaviour."""
        twin = Network(model, self.likelihood, self.names if names is None else names, self.output)
        twin.probed, twin.needs_two_rows = self.probed, self.needs_two_rows
        return twin

    def copy_with_weights(self, flat: Tensor | None = None) -> "Network":
        """A copy, by default with the same weights, which the caller may run and change."""
        twin = self.with_model(private_copy(self.model))
        if flat is not None:
            twin.set_weights(flat)
        return twin

    @contextmanager
    def borrowed(self, flat: Tensor | None = None) -> Iterator["Network"]:
        """A copy that later calls will use again, so the caller may change only its random weights.

        Without `flat`, those may have any values.
        """
        twin = None
        with suppress(IndexError):
            twin = self.prepared.idle.pop()
        twin = self.copy_with_weights() if twin is None else twin
        twin.likelihood, twin.needs_two_rows = self.likelihood, self.needs_two_rows
        if flat is not None:
            twin.set_weights(flat)
        yield twin
        self.prepared.idle.append(twin)  # After an error the copy may be spoilt, and is dropped.

    def random_direction(self, seed: int = 0) -> Tensor:
        """Noise for every random weight, as large as that parameter's typical entry."""
        weights, parts = self.weights().values(), []
        generator = torch.Generator(next(iter(weights)).device).manual_seed(seed)
        for weight in weights:
            # The floor moves a parameter that starts at zero too.
            size = weight.detach().square().mean().sqrt().clamp_min(0.01)
            parts.append(size * weight.new_empty(weight.numel()).normal_(generator=generator))
        return torch.cat(parts)

    def other_weights(self) -> Tensor:
        """Weights to probe with: none is as it was or zero, and the outputs stay moderate."""
        return flatten(self.weights().values()) + 0.3 * self.random_direction()

    def output_at(self, weights: dict[str, Tensor], x: Inputs) -> Tensor:
        """The outputs as a pure function of some weights, for torch.func."""
        renamed = {f"model.{name}": weight for name, weight in weights.items()}
        return torch.func.functional_call(self, renamed, (x,))

    def width(self, x: Inputs) -> int:
        """How many outputs an example has."""
        return self(first_rows(x, 2)).shape[1]

    def output_sizes(self, x: Inputs) -> list[tuple[nn.Module, int]]:
        """Each call of a module, with how many numbers it returns for one example."""
        sizes = []

        def record(module: nn.Module, _inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor):
                sizes.append((module, output.numel() // 2))

        modules = [m for m in self.modules() if not isinstance(m, torch.jit.ScriptModule)]
        handles = [module.register_forward_hook(record) for module in modules]
        try:
            self(first_rows(x, 2))
        finally:
            for handle in handles:
                handle.remove()
        return sizes

    def activations(self, x: Inputs) -> list[int]:
        """How many numbers the input, and the output of each module, hold for one example."""
        return [row_size(x), *(size for _, size in self.output_sizes(x))]

    def batch_size(self, x: Inputs) -> int:
        """A batch that suits forward passes. Under 32 rows, overheads outweigh the cache."""
        widest = max(self.activations(x))
        return max(min(32, max(2, _MOST_FLOATS // widest)), working_floats(x.device) // widest)

    def without_lone_row(self, batch_size: int, examples: int) -> int:
        """The least batch size from this one up that leaves no lone row, if the model minds.

        `forward` copes with a lone row, but then its layers no longer see each example once.
        """
        while self.needs_two_rows and examples > 1 and 1 in (batch_size, examples % batch_size):
            batch_size += 1
        return batch_size
