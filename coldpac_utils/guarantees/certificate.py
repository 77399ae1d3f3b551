"""What `certify` returns."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
from torch import nn

from coldpac_utils.files import temporary_sibling
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.posteriors.provenance import Provenance
from coldpac_utils.records import file
from coldpac_utils.records.record import PosteriorFacts, Record
from coldpac_utils.records.wording import account

_ONLY_FOR_CHECKING = (
    "This posterior was saved beside a certificate, only to check it, and has forgotten how it was "
    "made. Certify one that Posterior.save wrote."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate:
    """What :func:`certify` returns. Print it to see the guarantee and its ledger.

    Attributes:
        bound: The guaranteed ceiling on the risk; with `by`, the worst group's. It is not clipped.
        model: The module that the bound is about, in eval mode. It is None for a Gibbs risk.
        posterior: The posterior that is certified, or drawn from: after a search, the one that
            was chosen. It remembers the search. It is None for a hold-out bound.
        answered: The guaranteed floor under the share of new examples that the model answers;
            with `by`, the worst group's. It is 1 without `abstain_below`.
        empirical: The mean loss on the sample's answered rows, in the bound's units. For a Gibbs
            risk it is the Monte Carlo estimate, uncorrected.
        kl: KL(posterior ‖ prior) in nats, or 0 for a hold-out bound.
        log_ratio: For a single draw, ln ρ(w) − ln π(w), which the bound has in place of `kl`.
        n: Examples in the sample.
        draws: The independent weight draws behind `empirical`, or those that a single draw is
            the best of, earlier looks included.
        delta: The total probability that the bound fails.
        mc_delta: The part of `delta` spent on the Monte Carlo estimate.
        choices: The alternatives that the union bound pays for, searched ones included. The
            groups and a single draw's rivals are paid for besides.
        vacuous: Whether the bound promises no more than guessing does.
        loss: The name of the loss whose mean is bounded, or ``"function"``.
        method: ``"holdout"``, ``"single_draw"``, ``"maurer"`` or ``"catoni"``.
        ledger: (term, what it adds) pairs that sum to `bound`.
        subject: What is bounded, in words.
        assumptions: What must be true for the bound to hold, in words.
    """

    record: Record
    bound: float
    model: nn.Module | None = None
    posterior: Posterior | Any = None  # Callers who gave a posterior need not test for None.
    answered: float
    empirical: float
    kl: float
    log_ratio: float | None
    n: int
    draws: int
    delta: float
    mc_delta: float
    choices: int
    vacuous: bool
    loss: str
    method: str
    ledger: tuple[tuple[str, float], ...]
    subject: str
    assumptions: tuple[str, ...]

    @classmethod
    def of(cls, record: Record, **subjects: Any) -> Self:
        alike = "bound answered empirical n delta mc_delta vacuous method ledger assumptions"
        return cls(
            record=record,
            kl=record.posterior.kl if record.posterior else 0.0,
            log_ratio=record.draw.log_ratio if record.draw else None,
            draws=record.draw.scored if record.draw else sum(g.draws for g in record.groups),
            choices=math.prod(record.choices.values()),
            loss=record.loss.name,
            subject=record.loss.subject,
            **{name: getattr(record, name) for name in alike.split()},
            **subjects,
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row for each group: ``group``, ``n``, ``empirical`` and ``bound``.

        With `abstain_below`, ``answers`` counts the answered rows, and ``answered`` is the floor.
        """
        record, groups = self.record, self.record.groups
        columns: dict[str, list[Any]] = {
            "group": [g.label for g in groups],
            "n": [g.n for g in groups],
            "empirical": [
                record.loss.scale * g.empirical if g.answers else math.nan for g in groups
            ],
            "bound": record.bounds,
        }
        if record.abstain_below is not None:
            columns |= {"answers": [g.answers for g in groups], "answered": record.answered_shares}
        return pd.DataFrame(columns)

    def as_row(self) -> dict[str, float]:
        """The numbers from which Maurer's bound can be recomputed, and the bound, for a table."""
        names = ("n", "draws", "empirical", "kl", "delta", "mc_delta", "choices", "bound")
        return {name: getattr(self, name) for name in names}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the certificate as JSON, for ``coldpac check`` and :func:`load_certificate`.

        If it has a posterior, that goes beside ``NAME.json`` as ``NAME.posterior.safetensors``.
        Neither file holds a row of your data, or `model`: save its ``state_dict()`` yourself.
        """
        path = Path(path)
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Name a file, such as c.json.")
        if self.record.posterior is None:
            file.write(path, self.record, None)
            return
        # An earlier pair of files stays whole until both new ones can be written.
        draft = temporary_sibling(path)
        try:
            self._save_posterior(draft)
            file.write(path, self.record, file.file_digest(draft))
            draft.replace(file.posterior_path(path))
        finally:
            draft.unlink(missing_ok=True)

    def _save_posterior(self, path: Path) -> None:
        # Its provenance may hold hashes of rows, which would tell who is in the data.
        bare = replace(self.posterior, provenance=Provenance(leak=_ONLY_FOR_CHECKING))
        bare.save(path, include_frozen=False)

    def __repr__(self) -> str:
        return account(self.record)


def facts_of(posterior: Posterior) -> PosteriorFacts:
    return PosteriorFacts(
        structure=posterior.structure,
        lam=posterior.lam,
        tempering=posterior.tempering,
        prior_var=variance if isinstance(variance := posterior.prior_var, float) else None,
        kl=posterior.kl(),
        mean_kl=posterior.mean_kl(),
        sampled_curvature=posterior.mc_samples is not None,
    )
