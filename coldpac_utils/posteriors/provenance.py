"""What a posterior remembers of how it was made, so that a certificate can account for it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.network.batches import spread_rows
from coldpac_utils.network.batches.inputs import Inputs
from coldpac_utils.network.behaviour import REJECTIONS, agree
from coldpac_utils.network.copying import plain_name, private_copy
from coldpac_utils.network.network import Network
from coldpac_utils.network.state import differing, held_tensors, listed, memory, registered

_COMPARED_ROWS = 256
SHARED_PRIOR = (
    "prior_mean shares its tensors with the model, so training moved the prior too. Make it with "
    'copy.deepcopy before training; or, if the sample trained nothing, say prior_mean="map".'
)
FITTED_VARIANCES = (
    "This posterior's prior variances were optimised on the sample, so no bound holds for it. "
    "Give fit a prior_var that was chosen without the sample."
)


@dataclass(frozen=True, eq=False)
class Provenance:
    """The facts that `certify` needs, and that only the calls which made a posterior could see.

    Attributes:
        hub_names: The checkpoints that the model names as its own.
        prior_is_map: Whether the prior mean equals the trained weights.
        untrained: Whether the user has declared that no data shaped the prior mean.
        leak: Why no certificate can hold, and the cure, if that is already known.
        tuned_on: Hashes of the rows whose evidence set the prior variance.
        shaped_by: Hashes of the rows that fitted or chose the posterior.
    """

    hub_names: tuple[str, ...] = ()
    prior_is_map: bool = False
    untrained: bool = False
    leak: str = ""
    tuned_on: np.ndarray | None = None
    shaped_by: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    priors_searched: int = 1
    lams_searched: int = 1
    draws_scored: int = 0  # by single-draw certificates so far

    @classmethod
    def of(
        cls,
        given: nn.Module,
        network: Network,
        prior_mean: Tensor,
        prior: tuple[nn.Module, Inputs] | None = None,
    ) -> Self:
        """`network` is a copy of `given`. A `prior` module comes with some inputs to try it on."""
        weights, means = network.weights(), network.unflatten(prior_mean)
        held = {plain_name(path): tensor for path, tensor in held_tensors(given).items()}
        trained = {memory(held[name]) for name in weights}
        leak = unlike_prior(_differences(network, *prior)) if prior else ""
        if prior and trained & set(map(memory, prior[0].parameters())):
            leak = SHARED_PRIOR
        if views := [p for p, t in held.items() if p not in weights and memory(t) in trained]:
            leak = (
                f"The model keeps a view of its trained weights in {listed(views)}, which no draw "
                "would replace. Slice the parameter itself, in forward."
            )
        at_map = all(torch.equal(weights[name], means[name]) for name in weights)
        return cls(hub_names(given), at_map, leak=leak)

    def shaped(self, hashes: np.ndarray) -> Self:
        """The same, after these rows have shaped the posterior too."""
        return replace(self, shaped_by=np.union1d(self.shaped_by, hashes))

    def searched(self, *, priors: int = 1, lams: int = 1) -> Self:
        """The same, after a search over so many priors and values of λ."""
        counts = self.priors_searched * priors, self.lams_searched * lams
        return replace(self, priors_searched=counts[0], lams_searched=counts[1])


def hub_names(model: nn.Module) -> tuple[str, ...]:
    """timm and transformers keep these. A local folder may hold trained weights, and is none."""
    names = []
    for attributes in map(vars, model.modules()):
        names.append((attributes.get("pretrained_cfg") or {}).get("hf_hub_id"))
        names.append(getattr(attributes.get("config"), "name_or_path", None))
    return tuple(f"hf_hub:{n}" for n in dict.fromkeys(names) if n and not Path(n).exists())


def unlike_prior(differences: str) -> str:
    return differences and (
        f"The model and the module given as prior_mean differ in {differences}, and the KL pays "
        "only for the random weights. Train with everything else fixed, BatchNorm statistics too; "
        "or, if only prior_data changed it, copy it into prior_mean."
    )


def _differences(template: Network, prior: nn.Module, x: Inputs) -> str:
    """How the two would still differ if they had the same random weights."""
    ours, theirs = (
        template.copy_with_weights(),
        template.with_model(private_copy(prior).to(x.device)),
    )
    if unequal := differing(ours.fixed_state(), registered(theirs.model)):
        return listed(unequal)
    weights, rows = ours.other_weights(), spread_rows(x, min(len(x), _COMPARED_ROWS))
    for name, weight in theirs.weights().items():
        weight.data = weight.data.to(ours.weights()[name])
    ours.set_weights(weights)
    theirs.set_weights(weights)
    # Any other tensor may be a mere record, such as past losses, so the outputs decide.
    unequal = differing(held_tensors(ours.model), held_tensors(theirs.model))
    try:
        same = all(agree(theirs(part), ours(part)) for part in rows.split(32))
    except REJECTIONS:  # The module may be a bare holder of parameters, which cannot run.
        same = not unequal
    suspects = f" (see {listed(unequal)})" if unequal else ""
    return "" if same else f"what they compute from the same weights{suspects}"
