"""Turns the user's model and examples into the checked problem that a fit works on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.checks import one_of
from coldpac_utils.likelihoods.interface import Likelihood
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.batches.hashes import row_hashes
from coldpac_utils.network.batches.reading import Reading
from coldpac_utils.network.behaviour import check_weights, checked_examples
from coldpac_utils.network.copying import plain_name, private_copy
from coldpac_utils.network.frozen import cut_frozen_layers
from coldpac_utils.network.gradient_check import check_gradients
from coldpac_utils.network.network import Network, Output, flatten
from coldpac_utils.network.subset import Subset, check_draws_reach_the_output, choose_random
from coldpac_utils.posteriors.provenance import Provenance


class Examples:
    """The user's data, read when first called for, so that a bad model is refused before that."""

    def __init__(self, data: Any, name: str = "data") -> None:
        self._hashes: list[np.ndarray] = []
        self._batches: Batches | None = None
        self._data, self._name = data, name

    def __call__(self) -> Batches:
        if self._batches is None:
            reading = Reading.of(self._data, self._name)
            self._batches = reading.kept(lambda x, _: self._hashes.append(row_hashes(x)))
        return self._batches

    @property
    def hashes(self) -> np.ndarray:
        """One for each row that was read. A certificate must know what shaped a posterior."""
        return np.concatenate(self._hashes)


def network_of(
    model: nn.Module,
    likelihood: Likelihood,
    subset: Subset,
    output: Output | None,
    examples: Callable[[], Batches],
) -> Network:
    """A checked copy of the model, whose random weights are chosen."""
    network = Network(private_copy(model), likelihood, (), output)
    choose_random(network, subset, examples)
    check_weights(network)
    return network


@dataclass(frozen=True)
class Problem:
    """`short` gives the same outputs on `batches` as `network` does on the user's examples."""

    network: Network
    short: Network
    batches: Batches
    prior_mean: Tensor
    provenance: Provenance

    @classmethod
    def of(
        cls,
        model: nn.Module,
        network: Network,
        examples: Callable[[], Batches],
        prior_mean: str | nn.Module,
        batch_size: int | None = None,
    ) -> Self:
        """`network` must have been copied from `model`."""
        mean = flatten(network.weights().values())
        centre = _prior_mean(prior_mean, network, mean)
        batches = checked_examples(network, examples())
        check_draws_reach_the_output(network, batches)
        prior = (prior_mean, batches.probe) if isinstance(prior_mean, nn.Module) else None
        provenance = Provenance.of(model, network, centre, prior)
        short, batches = cut_frozen_layers(network, batches, batch_size)
        check_gradients(short, batches.probe)
        return cls(network, short, batches, centre, provenance)


def _prior_mean(prior_mean: Any, network: Network, mean: Tensor) -> Tensor:
    if not isinstance(prior_mean, nn.Module):
        one_of("prior_mean, if not a module,", prior_mean, ("zero", "map"))
        return mean if prior_mean == "map" else torch.zeros_like(mean)
    theirs = {plain_name(name): weight for name, weight in prior_mean.named_parameters()}
    for name, weight in network.weights().items():
        if name not in theirs or theirs[name].shape != weight.shape:
            raise ValueError(
                f"prior_mean has no parameter {name!r} of shape {tuple(weight.shape)}: give a "
                "module of the model's architecture."
            )
        if not theirs[name].isfinite().all():
            raise ValueError(f"prior_mean has NaN or infinite weights in {name!r}.")
    return flatten(theirs[name].to(mean) for name in network.names)
