"""Finds a model's state: all that its output reads besides the random weights and the input."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from coldpac_utils.certificates.replacement import check_draws_replace
from coldpac_utils.guest import package_of
from coldpac_utils.network.batches import Batches, spread_rows, with_progress
from coldpac_utils.network.behaviour import agree, check_examples_are_independent
from coldpac_utils.network.frozen import cut_frozen_layers
from coldpac_utils.network.network import Network
from coldpac_utils.network.reads import Reads
from coldpac_utils.network.state import attributes, contents
from coldpac_utils.posteriors.posterior import Posterior

_PROBED_ROWS = 16
_SETTINGS = 100  # Fewer plain numbers than this in one attribute pass for the architecture.


@dataclass(frozen=True)
class Observed:
    """What a pass over the sample has shown.

    Attributes:
        whole: The network and the sample.
        short: The same with the frozen layers computed once, which gives the same outputs.
        shared: The random weights that were read outside the module that holds them.
    """

    whole: tuple[Network, Batches]
    short: tuple[Network, Batches]
    reads: Reads
    shared: frozenset[str]

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors that were read, and all buffers and attributes, which Python may read."""
        model = self.whole[0].model
        held = {path: vars(module)[name] for path, module, name in attributes(model)}
        found = held | dict(model.named_buffers()) | self.reads.state
        return {path: value for path, value in found.items() if isinstance(value, Tensor)}

    def outside_torch(self) -> list[str]:
        """The state that is no tensor, such as a lookup table or a scikit-learn model."""
        network, x = (
            self.whole[0].copy_with_weights(),
            spread_rows(self.whole[1].probe, _PROBED_ROWS),
        )
        found = [name for name, tensor in self.reads.state.items() if tensor is None]
        expected, modules = network(x), list(network.model.modules())
        for path, module, name in attributes(network.model):
            value = vars(module)[name]
            numbers = [item for _, item in contents(value, modules) if not isinstance(item, Tensor)]
            few = len(numbers) < _SETTINGS and not any(np.size(item) > 1 for item in numbers)
            if few or package_of(value) == "transformers":  # Its configuration numbers the labels.
                continue
            vars(module)[name] = type(value)() if type(value) in (list, dict, set) else None
            try:
                needed = not agree(network(x), expected)
            except Exception:  # The user's code may miss the attribute in any way.
                needed = True
            vars(module)[name] = value
            found += [path] * needed
        return found


def observe(posterior: Posterior, batches: Batches) -> Observed:
    """Run the model once on the sample, and record what it reads."""
    template, probe = posterior.network, spread_rows(batches.probe, _PROBED_ROWS)
    used = template.copy_with_weights(
        posterior.mean
    )  # No pass of this copy may come before the recording.
    reads = Reads(used)
    short, features = cut_frozen_layers(template, batches, running=used, watch=reads.recording)
    if features is batches:
        for x, _ in with_progress(
            batches, template.copy_with_weights().batch_size(probe), "checking"
        ):
            with reads.recording(x):
                used(x)
    check_draws_replace(posterior, used, reads, probe)
    check_examples_are_independent(used, probe)
    modules = dict(used.model.named_modules())
    # The recording also sees the uses inside TorchScript, which no hook of ours does.
    owners = {name: modules[name.rpartition(".")[0]] for name in used.names}
    shared = frozenset(n for n, owner in owners.items() if reads.readers.get(n, set()) - {owner})
    return Observed((template, batches), (short, features), reads, shared)
