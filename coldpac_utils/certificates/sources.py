"""Asks which source accounts for each tensor that the KL does not pay for.

Those tensors are the prior's mean and the model's state. Their sources are a checkpoint,
`prior_data`, and no data at all. Each check returns the assumptions that it leaves to the user.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils.certificates.chance import beats_chance
from coldpac_utils.certificates.checkpoints import Checkpoint
from coldpac_utils.certificates.iid_sample import Rows
from coldpac_utils.certificates.overlap import check_disjoint, check_tuned_apart
from coldpac_utils.certificates.prior_data import read_prior_data
from coldpac_utils.certificates.unpaid_state import Observed
from coldpac_utils.guest import package_of
from coldpac_utils.models.pretrained import library
from coldpac_utils.models.seeding import PrivateGenerator
from coldpac_utils.network.state import listed
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.posteriors.provenance import Provenance

_NAME_THE_DATA = "pass the data behind it as prior_data, and certify on other rows"
_NO_CHECKPOINT = (
    "pretrained_on needs a checkpoint to compare {} with, and the model names none on the hub. "
    "Give checkpoint=, the file or the torchvision weights that it was first loaded from."
)
_CHANGED = (
    "The values of {} have changed since the checkpoint, and the KL does not pay for that. Load "
    f"the model again, and let only the posterior learn; or {_NAME_THE_DATA}."
)
_UNACCOUNTED = (
    "The KL does not pay for {}, {}. Make a new layer random too; or, if it was trained, "
    f"{_NAME_THE_DATA}; or, if it came with a download, give pretrained_on and its checkpoint; "
    "or, if no data shaped it, declare data_free=True."
)
_AT_THE_MAP = (
    "The prior mean is at the trained weights: it equals the model that fit was given. Fit with "
    f'prior_mean="zero", or a deepcopy from before training; or {_NAME_THE_DATA}; or give an '
    "untrained model to fit_for_bound; or, for an untouched download, give pretrained_on."
)
_PREDICTS = (
    "The prior predicts the sample clearly better than chance, through {}, which no source "
    f"accounts for. If it was trained, start from a copy made before that; or {_NAME_THE_DATA}; "
    "or give pretrained_on and its checkpoint. If it is only lucky, as 1 start in 300 is, take "
    "another seed, and count it in choices."
)


@dataclass(frozen=True)
class Sources:
    """What the user has declared, in :func:`certify`'s arguments of these names."""

    prior_data: Any
    row_ids: Any
    data_free: bool
    pretrained_on: str | None
    checkpoint: Any

    def __post_init__(self) -> None:
        outside = self.pretrained_on
        if not isinstance(self.data_free, bool):
            raise TypeError(f"data_free must be True or False, got {self.data_free!r}")
        if outside is not None and not (isinstance(outside, str) and outside.strip()):
            raise TypeError(
                'pretrained_on must be the name of the outside data, such as "ImageNet-1k". Data '
                "that you have at hand belongs in prior_data."
            )
        if self.checkpoint is not None and not outside:
            raise ValueError("checkpoint needs pretrained_on, the name of the data behind it.")
        if self.row_ids is not None and self.prior_data is None:
            raise ValueError("row_ids compares data with prior_data, so it needs prior_data.")

    def checkpoints(self, provenance: Provenance) -> list[Checkpoint]:
        """The user's, or else the model's own. Beside `prior_data`, its own are not needed."""
        named = self.checkpoint
        if named is None:
            named = provenance.hub_names if self.pretrained_on and self.prior_data is None else ()
        return [Checkpoint.read(n) for n in (named if isinstance(named, list | tuple) else [named])]

    def check_rows(self, provenance: Provenance, sample: Rows) -> list[str]:
        """The checks that need no pass of the model, and so come before the long work."""
        if provenance.leak:
            raise ValueError(provenance.leak)
        prior = None if self.prior_data is None else read_prior_data(self.prior_data, sample)
        assumed = []
        if provenance.tuned_on is not None:
            assumed.append(check_tuned_apart(provenance.tuned_on, prior, sample))
        if prior is not None:
            outside = f"{self.pretrained_on} and on " if self.pretrained_on else ""
            assumed.append(
                f"the prior and all else that the KL does not pay for depend only on {outside}the "
                f"{len(prior):,} rows of prior_data, which are not in the sample "
                f"({check_disjoint(sample, prior, self.row_ids)})"
            )
        if self.pretrained_on:
            assumed.append(
                f"the sample is independent of {self.pretrained_on} (as declared; this cannot be "
                "checked)"
            )
        return assumed

    def check_tensors(
        self, posterior: Posterior, observed: Observed, read: list[Checkpoint]
    ) -> list[str]:
        """Raise unless a source accounts for every tensor that the KL does not pay for."""
        assumed = [f"no data but {self.pretrained_on} shaped the checkpoint {c}" for c in read]
        if self.prior_data is not None:
            return assumed
        means = posterior.network.unflatten(posterior.prior_mean)
        variances = {f"the prior variances of {b.names[0]}": b.prior_var for b in posterior.blocks}
        unpaid = observed.state | means | {name: v for name, v in variances.items() if v.ndim}
        left = unexplained(posterior.network.model, unpaid, read)
        names = [*left, *observed.outside_torch()]
        if self.pretrained_on and names and not read:
            raise ValueError(_NO_CHECKPOINT.format(listed(names)))
        if changed := [name for name in left if any(c.is_origin_of(left[name]) for c in read)]:
            raise ValueError(_CHANGED.format(listed(changed)))
        if (state := [name for name in names if name not in means]) and not self.data_free:
            source = "whose values the checkpoint lacks" if read else "which no source accounts for"
            raise ValueError(_UNACCOUNTED.format(listed(state), source))
        if posterior.provenance.prior_is_map and not read and left.keys() & means.keys():
            raise ValueError(_AT_THE_MAP)
        if not posterior.provenance.untrained and beats_chance(
            observed, posterior.prior_mean, left
        ):
            raise ValueError(_PREDICTS.format(listed(left)))
        rest = f"the unpaid values of {listed(names)}, " if names else ""
        return [*assumed, f"no data shaped {rest}the prior's variance or any input scaling"]


def unexplained(
    model: nn.Module, tensors: dict[str, Tensor], read: list[Checkpoint]
) -> dict[str, Tensor]:
    """Those that are no constant, in no checkpoint, and no part of the architecture."""
    left = {name: tensor for name, tensor in tensors.items() if not _is_constant(tensor)}
    for checkpoint in read:
        left = checkpoint.lacking(left)
    return _not_as_built(model, left)


def _is_constant(tensor: Tensor) -> bool:
    """A single number could have been learned, so it counts only if it is 0 or 1."""
    if tensor.layout != torch.strided or tensor.is_quantized:
        return False
    flat = tensor.flatten()
    return bool((flat == flat[:1]).all()) and (len(flat) != 1 or flat.item() in (0, 1))


def _not_as_built(model: nn.Module, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Leave out the buffers that a library computes from the architecture, such as positions."""
    for module in model.modules():
        if not tensors.keys() & dict(model.named_buffers()).keys():
            break
        with PrivateGenerator(0):
            if package_of(module) == "transformers" and hasattr(module, "from_pretrained"):
                built = type(module)(copy.deepcopy(module.config))
            elif name := (vars(module).get("pretrained_cfg") or {}).get("architecture"):
                built = library("timm").create_model(name)
            else:
                continue
        tensors = Checkpoint("", list(built.buffers())).lacking(tensors)
    return tensors
