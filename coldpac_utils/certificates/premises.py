"""What every PAC-Bayes bound needs before it holds, for the Gibbs risk and for one draw alike."""

from dataclasses import dataclass, replace
from typing import Any, Self

from coldpac_utils.certificates.checkpoints import Checkpoint
from coldpac_utils.certificates.iid_sample import Rows
from coldpac_utils.certificates.sources import Sources
from coldpac_utils.certificates.unpaid_state import Observed, observe
from coldpac_utils.checks import positive_grid
from coldpac_utils.network.batches import Batches
from coldpac_utils.posteriors.posterior import Posterior


def candidates_of(
    posterior: Posterior, lams: Any, prior_vars: Any, tempering: Any
) -> list[Posterior]:
    """Each remembers the search, so that certifying the chosen one again pays again."""
    lams = [posterior.lam] if lams is None else sorted(set(positive_grid("lams", lams)))
    priors = [None] if prior_vars is None else sorted(set(positive_grid("prior_vars", prior_vars)))
    provenance = posterior.provenance.searched(priors=len(priors), lams=len(lams))
    searched = replace(posterior, provenance=provenance)
    return [searched.at(lam, prior_var=v, tempering=tempering) for v in priors for lam in lams]


@dataclass(frozen=True)
class Premises:
    """The evidence that all which the KL does not pay for is independent of the sample."""

    observed: Observed
    checkpoints: list[Checkpoint]
    assumptions: list[str]

    @classmethod
    def check(
        cls,
        posterior: Posterior,
        candidates: list[Posterior],
        sample: Rows,
        batches: Batches,
        sources: Sources,
    ) -> Self:
        provenance = max((c.provenance for c in candidates), key=lambda p: p.tuned_on is not None)
        assumed = sample.assumptions() + sources.check_rows(provenance, sample)
        checkpoints = sources.checkpoints(provenance)
        observed = observe(posterior, batches)
        assumed += sources.check_tensors(posterior, observed, checkpoints)
        return cls(observed, checkpoints, assumed)
