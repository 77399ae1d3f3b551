"""A bound on the Gibbs risk: that of a network drawn afresh for each prediction."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from coldpac_utils.certificates.gibbs_risk import affordable_draws, gibbs_risk
from coldpac_utils.certificates.iid_sample import read_sample
from coldpac_utils.certificates.premises import Premises
from coldpac_utils.certificates.sources import Sources
from coldpac_utils.certificates.unpaid_state import Observed
from coldpac_utils.guarantees.certificate import Certificate, facts_of
from coldpac_utils.guarantees.digests import digests_of
from coldpac_utils.guarantees.question import Question, Scoring
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.progress import progress
from coldpac_utils.records.arithmetic import GIBBS_BOUNDS, Bound
from coldpac_utils.records.record import Group, Record

_SEARCH_DRAWS = 4_000  # Candidates share their noise, so this many can rank them.


def certify_gibbs(
    posterior: Posterior,
    candidates: list[Posterior],
    data: Any,
    sources: Sources,
    question: Question,
    *,
    method: str,
    delta: float,
    mc_delta: float,
    choices: int,
    draws: int | None,
    seed: int,
) -> Certificate:
    kind, template, provenance = GIBBS_BOUNDS[method], posterior.network, candidates[0].provenance
    paid = {"declared": choices, "priors": provenance.priors_searched}
    paid |= {"lams": provenance.lams_searched} if kind.fixes_lam else {}
    # The sample is n independent draws, and the loss lies in [0, 1].
    sample, given = read_sample(data)
    batches = checked_examples(template, given)
    scoring = Scoring.of_posterior(question, posterior, sample, given, batches.probe, fixed=False)
    # All that the KL does not pay for is independent of the sample.
    premises = Premises.check(posterior, candidates, sample, batches, sources)
    # So the bound holds for every candidate at once, and we may take the tightest.
    observed, groups = premises.observed, scoring.groups
    short, features = observed.short
    draws = draws or affordable_draws(replace(posterior, network=short), features.probe)
    union, few = math.prod(paid.values()) * len(groups.labels), min(draws, _SEARCH_DRAWS)
    bounds = [kind(n, delta, mc_delta, union) if n else None for n in groups.sizes]
    chosen = _tightest(
        candidates, bounds, lambda c: gibbs_risks(c, observed, scoring, few, seed, "search")
    )
    # The posterior is now fixed, and no search or sweep has touched this stream.
    measured = gibbs_risks(chosen, observed, scoring, draws, seed, "certificate")
    at_mean = template.copy_with_weights(posterior.mean).model
    record = Record(
        method=method,
        loss=scoring.facts,
        delta=delta,
        mc_delta=mc_delta,
        choices=paid,
        by=groups.by,
        groups=measured,
        posterior=facts_of(chosen),
        assumptions=(
            *premises.assumptions,
            *scoring.assumptions("the architecture", "λ" * kind.fixes_lam, "the prior"),
        ),
        digests=digests_of(at_mean, sample, given.y, groups, premises.checkpoints),
    )
    if len(candidates) > 1:
        chosen = replace(chosen, provenance=chosen.provenance.shaped(sample.hashes))
    return Certificate.of(record, posterior=chosen)


def gibbs_risks(
    posterior: Posterior, observed: Observed, scoring: Scoring, draws: int, seed: int, purpose: str
) -> tuple[Group, ...]:
    """Each group's estimate, from an equal share of the draws."""
    (short, features), groups = observed.short, scoring.groups
    shorter, share = replace(posterior, network=short), math.ceil(draws / len(groups.labels))
    options: Any = {"least_draws": share, "seed": seed, "shared": observed.shared}
    measured = []
    for index, (label, n) in enumerate(zip(groups.labels, groups.sizes, strict=True)):
        risk, taken = 0.0, 0
        if n:
            rows = features.subset(groups.rows(index)) if groups.by else features
            stream = f"{purpose} {index + 1}" if groups.by else purpose
            risk, taken = gibbs_risk(shorter, rows, scoring.loss, purpose=stream, **options)
        measured.append(Group(label, n, risk, n, taken))
    return tuple(measured)


def _tightest(
    candidates: list[Posterior],
    bounds: list[Bound | None],
    measure: Callable[[Posterior], tuple[Group, ...]],
) -> Posterior:
    """The candidate whose worst group has the least bound. One that loses at zero is not run."""
    if len(candidates) == 1:
        return candidates[0]

    def worst(candidate: Posterior, risks: list[float]) -> float:
        kl, each = candidate.kl(), zip(bounds, risks, strict=True)
        return max(bound(risk, kl, candidate.lam) for bound, risk in each if bound)

    floors = sorted((worst(c, [0.0] * len(bounds)), index) for index, c in enumerate(candidates))
    best, least = candidates[floors[0][1]], math.inf
    for floor, index in progress(floors, "search", "candidate"):
        if floor >= least:
            break
        candidate = candidates[index]
        if (found := worst(candidate, [group.empirical for group in measure(candidate)])) < least:
            best, least = candidate, found
    return best
