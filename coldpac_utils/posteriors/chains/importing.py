"""Takes draws that were made elsewhere, such as by SGLD or by training an ensemble."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.checks import one_of, positive
from coldpac_utils.likelihoods import likelihood_named
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.copying import plain_name
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.network.state import listed, registered
from coldpac_utils.posteriors.chains.samples import Draws, Samples, diagnosed
from coldpac_utils.posteriors.problem import Examples, network_of
from coldpac_utils.weights.gaussian import TEMPERINGS

_FORMS = "a (draws, d) or (chains, draws, d) array, or a list of modules or of state dicts"


def from_samples(
    model: nn.Module,
    draws: Mapping[float, Any],
    likelihood: str = "classification",
    *,
    noise_var: float = 1.0,
    tempering: str = "likelihood",
    data: Any = None,
    subset: str | Iterable[str] | None = None,
    output: Callable[[Any], Tensor] | None = None,
) -> Samples:
    """Wrap your own draws, so that they can be swept, plotted and used to predict.

    Args:
        model: Gives the architecture, the device, and whatever the draws leave out.
        draws: For each λ, its draws in the order in which they were made. Give a (draws, d) or
            (chains, draws, d) array, whose d runs over the random weights in the order of
            ``model.parameters()``. Or give a list of modules or of state dicts, which may differ in
            their buffers too, as the members of an ensemble with BatchNorm do. They are copied.
        likelihood: As in :func:`fit`.
        noise_var: The variance of a regression's targets around the model's output.
        tempering: What your λ multiplied: ``"likelihood"`` or ``"posterior"``.
        data: The training examples. With them, :attr:`Samples.diagnostics` says whether the chains
            have mixed, and under a tempered likelihood :func:`sweep` gives ``nll_slope``. That
            column assumes that the draws follow the exact posterior, which an ensemble does not.
        subset: The weights that are random, as in :func:`fit`.
        output: Picks the predictions from what the model returns, as in :func:`fit`.

    >>> import torch
    >>> import coldpac_utils as cp
    >>> ensemble = [torch.nn.Linear(3, 2) for _ in range(5)]
    >>> cp.from_samples(ensemble[0], {1.0: ensemble}).predict(torch.zeros(4, 3)).shape
    torch.Size([4, 2])
    """
    scoring, read = likelihood_named(likelihood, noise_var), Examples(data)
    one_of("tempering", tempering, TEMPERINGS)
    if not isinstance(draws, Mapping) or not draws or any(isinstance(key, str) for key in draws):
        raise TypeError(f"draws must map each λ to {_FORMS}, as in {{1.0: draws}}.")

    def examples() -> Batches:
        if data is None:
            raise ValueError('subset="last_layer" needs data, to see which layer runs last.')
        return read()

    with isolated():
        network = network_of(model, scoring, subset, output, examples)
        by_lam = {
            positive("Every λ in draws", lam): _read(network, given, f"draws[{lam}]")
            for lam, given in draws.items()
        }
        if data is not None:
            by_lam = diagnosed(network, checked_examples(network, examples()), by_lam)
        if (
            tempering != "likelihood"
        ):  # Without the prior, we know only a part of what λ multiplies.
            by_lam = {lam: replace(own, tempered=None) for lam, own in by_lam.items()}
    return Samples.of(network, by_lam, tempering, *([] if data is None else [read.hashes]))


def _read(network: Network, given: Any, name: str) -> Draws:
    like = flatten(network.weights().values())
    is_list = isinstance(given, Sequence | nn.ModuleList) and len(given) > 0
    if is_list and all(isinstance(member, nn.Module | Mapping) for member in given):
        found = _of_members(network, given, name)
    else:
        found = Draws(_of_array(given, like, name))
    if not found.weights.isfinite().all():
        raise ValueError(f"{name} has NaN or infinite values. Leave out the chain that blew up.")
    return found


def _of_array(given: Any, like: Tensor, name: str) -> Tensor:
    try:
        if isinstance(given, Sequence) and all(isinstance(part, Tensor) for part in given):
            given = torch.stack(list(given))
        values = given if isinstance(given, Tensor) else torch.tensor(np.array(given, float))
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be {_FORMS}, with chains of equal length.") from None
    if values.ndim not in (2, 3) or values.shape[-1] != len(like) or not values.numel():
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}, but model has d = {len(like):,} random "
            f"weights. Give {_FORMS}."
        )
    values = values.detach().to(like, copy=True)
    return values.reshape(-1, *values.shape[-2:])


def _of_members(network: Network, members: Any, name: str) -> Draws:
    own, saved = registered(network.model), network.model.state_dict()
    states = []
    for at, member in enumerate(members):
        given = member.state_dict() if isinstance(member, nn.Module) else member
        state = {plain_name(str(key)): value for key, value in given.items()}
        wrong = [key for key in state if key not in saved]
        wrong += [
            key
            for key in {*network.names, *(own.keys() & state.keys())}
            if getattr(state.get(key), "shape", None) != own[key].shape
        ]
        if wrong:
            raise ValueError(
                f"{name}[{at}] does not fit model: {listed(sorted(wrong))} is missing, unknown or "
                "of another shape. Give modules or state dicts of the same architecture."
            )
        states.append(state)

    def stacked(key: str) -> Tensor:
        return torch.stack([torch.as_tensor(s.get(key, own[key])).to(own[key]) for s in states])

    weights = torch.cat([stacked(key).reshape(len(states), -1) for key in network.names], 1)
    if len(states) > 1 and (weights == weights[0]).all():
        raise ValueError(
            f"All of {name} have the same weights. A state dict shares its tensors with its model, "
            "so keep copy.deepcopy(model.state_dict()) at each step."
        )
    also = tuple(
        key
        for key, fixed in network.fixed_state().items()
        if any(
            key in s and not torch.equal(torch.as_tensor(s[key]).to(fixed), fixed) for s in states
        )
    )
    others = (stacked(key).reshape(len(states), -1).to(weights) for key in also)
    return Draws(torch.cat([weights, *others], 1)[None], also)
