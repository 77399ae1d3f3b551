"""A bound for one network drawn from the posterior, with nothing held out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from coldpac_utils.certificates.iid_sample import read_sample
from coldpac_utils.certificates.premises import Premises
from coldpac_utils.certificates.sources import Sources
from coldpac_utils.guarantees.certificate import Certificate, facts_of
from coldpac_utils.guarantees.density import Density, survives_rounding
from coldpac_utils.guarantees.digests import digests_of
from coldpac_utils.guarantees.fixed_model import FixedModel
from coldpac_utils.guarantees.holdout import AS_IT_IS
from coldpac_utils.guarantees.question import Question, Scoring
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.progress import progress
from coldpac_utils.records.arithmetic import SingleDraw
from coldpac_utils.records.record import Draw, Record

_MOST_DRAWS, _PRODUCTS = 100, 10**11  # By default, a search does about this much arithmetic.


@dataclass(frozen=True)
class _Drawn:
    posterior: Posterior
    weights: Tensor  # in float64, as is the log ratio at them
    log_ratio: float


def certify_single_draw(
    posterior: Posterior,
    candidates: list[Posterior],
    data: Any,
    sources: Sources,
    question: Question,
    *,
    delta: float,
    choices: int,
    draws: int | None,
    seed: int,
) -> Certificate:
    template, provenance = posterior.network, candidates[0].provenance
    paid = {"declared": choices, "priors": provenance.priors_searched}
    if not (usable := list(filter(survives_rounding, candidates))):
        raise ValueError(
            "Rounding to the model's type would swallow this posterior's noise, or overflow, so "
            "its weights would be no draw from it. Choose a smaller λ or a more moderate "
            "prior_var, or fit the model in float64."
        )
    # The sample is n independent draws, and the loss lies in [0, 1].
    sample, given = read_sample(data)
    batches = checked_examples(template, given)
    scoring = Scoring.of_posterior(question, posterior, sample, given, batches.probe, fixed=True)
    # All that the density ratio does not pay for is independent of the sample.
    premises = Premises.check(posterior, candidates, sample, batches, sources)
    # So the bound holds for all the draws at once, if δ is shared among them.
    short, features = premises.observed.short
    draws = draws or _affordable_draws(short, len(sample) * len(usable))
    scored = provenance.draws_scored + draws * len(usable)
    union = math.prod(paid.values()) * len(scoring.groups.labels)
    bounds = [SingleDraw(n, delta, union, scored) if n else None for n in scoring.groups.sizes]
    rivals = progress(_draws(usable, draws, seed), "search", "draw", draws * len(usable))
    best = _tightest(iter(rivals), short.copy_with_weights(), features, scoring, bounds)
    # The numbers that count are measured on the whole model, with the weights as it holds them.
    drawn = template.copy_with_weights(best.weights)
    log_ratio = Density(best.posterior).log_ratio(flatten(drawn.weights().values()))
    fixed = FixedModel(drawn.model, template.output, given)
    scores = torch.cat([scoring(*batch) for batch in fixed.on_sample(scoring.y)], 1)
    record = Record(
        method="single_draw",
        loss=scoring.facts,
        delta=delta,
        choices=paid,
        by=scoring.groups.by,
        groups=scoring.groups.measured(scores),
        posterior=facts_of(best.posterior),
        # The theorem is about the draw before rounding, so rounding may never lower the bound.
        draw=Draw(log_ratio, max(best.log_ratio - log_ratio, 0.0), scored),
        assumptions=(
            *premises.assumptions,
            *scoring.assumptions("the architecture", "the number of looks", "the prior"),
            AS_IT_IS,
        ),
        digests=digests_of(drawn.model, sample, given.y, scoring.groups, premises.checkpoints),
    )
    remembering = replace(best.posterior.provenance.shaped(sample.hashes), draws_scored=scored)
    drawn.model.shaped_by = remembering.shaped_by  # type: ignore[assignment]
    return Certificate.of(
        record, model=drawn.model, posterior=replace(best.posterior, provenance=remembering)
    )


def _affordable_draws(network: Network, rows: int) -> int:
    """It depends on sizes only, never on a loss."""
    weights = sum(weight.numel() for weight in network.parameters())
    return min(max(_PRODUCTS // (weights * rows), 1), _MOST_DRAWS)


def _draws(candidates: list[Posterior], each: int, seed: int) -> Iterator[_Drawn]:
    for candidate in candidates:
        for weights, log_ratio in islice(Density(candidate).draws(seed), each):
            yield _Drawn(candidate, weights, log_ratio)


def _tightest(
    rivals: Iterator[_Drawn],
    network: Network,
    features: Batches,
    scoring: Scoring,
    bounds: list[SingleDraw | None],
) -> _Drawn:
    """The draw whose worst group has the least bound. One that loses at zero risk is not run."""

    def worst(losses: list[float], log_ratio: float) -> float:
        each = zip(bounds, losses, strict=True)
        return max(bound(min(loss / bound.n, 1), log_ratio) for bound, loss in each if bound)

    best, least, rows = None, math.inf, network.batch_size(features.probe)
    for drawn in rivals:
        if best and worst([0.0] * len(bounds), drawn.log_ratio) >= least:
            continue
        network.set_weights(drawn.weights)
        losses = torch.cat([scoring.loss(network(x), y) for x, y in features.split(rows)])
        if (found := worst(scoring.groups.sums(losses).tolist(), drawn.log_ratio)) < least:
            best, least = drawn, found
    assert best is not None
    return best
