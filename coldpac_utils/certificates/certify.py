"""From a posterior and a sample to a PAC-Bayes certificate."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from coldpac_utils.certificates.certificate import BOUNDS, Bound, Certificate
from coldpac_utils.certificates.gibbs_risk import affordable_draws, gibbs_risk
from coldpac_utils.certificates.iid_sample import read_sample
from coldpac_utils.certificates.sources import Sources
from coldpac_utils.certificates.unpaid_state import observe
from coldpac_utils.checks import failure_probability, limited, one_of, positive_grid, whole
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.isolation import isolated
from coldpac_utils.posteriors.chains.samples import Samples
from coldpac_utils.posteriors.posterior import Posterior, require_posterior
from coldpac_utils.progress import progress

_SEARCH_DRAWS = 4_000  # Candidates share their noise, so this many can rank them.


def certify(
    posterior: Posterior,
    data: Any,
    *,
    prior_data: Any,
    delta: float = 0.05,
    mc_delta: float | None = None,
    choices: int = 1,
    loss: str = "error",
    method: str = "maurer",
    draws: int | None = None,
    seed: int = 0,
    lams: Iterable[float] | None = None,
    prior_vars: Iterable[float] | None = None,
    smoothing: float = 1e-3,
    clip: float | None = None,
    row_ids: Any = None,
    data_free: bool = False,
    pretrained_on: str | None = None,
    checkpoint: Any = None,
    tempering: str | None = None,
) -> Certificate:
    """Bound the posterior's risk on new data, with probability at least 1 − `delta`.

    The posterior may depend on `data` in any way. The prior may not, nor may anything else that
    the KL does not pay for. The call is refused unless a source accounts for each such tensor.

    Args:
        posterior: A :class:`Posterior`. :class:`Samples` cannot be certified.
        data: The i.i.d. sample, each example once, in any form that :func:`fit` takes.
        prior_data: All data behind anything that the KL does not pay for (the prior, frozen
            weights, BatchNorm statistics, input scaling), or None if there is none. Give it in a
            form that `data` can have, or as one array of inputs.
        delta: The total probability of failure.
        mc_delta: The part of it spent on Monte Carlo error; by default a fifth.
        choices: How many alternatives you tried outside this call: priors, certificates of
            which you keep the least, and for Catoni's bound values of λ.
        loss: ``"error"`` (the Gibbs 0-1 risk), ``"average_error"`` (the softmax average's
            error), ``"nll"`` (its NLL after `smoothing`), or for regression ``"clipped"``:
            min(\\|y − f\\| / `clip`, 1), with \\|y − f\\| averaged over the outputs.
        method: ``"maurer"``, or ``"catoni"`` at the posterior's λ.
        draws: The fewest independent weight draws to take; rounded up to cover `data` equally.
            By default 100,000, or fewer for large networks.
        seed: Fixes the draws. The least of several seeds' certificates needs `choices`.
        lams: Values of λ to search for the tightest bound. Free under Maurer's bound.
        prior_vars: Prior variances to search, chosen without `data`. Each counts as a choice.
        smoothing: For ``"nll"``, the share of each prediction that is spread evenly over the
            classes, which keeps the loss finite. Choose it without `data`.
        clip: For ``"clipped"``, the miss that counts as a whole error, in the units of y. Choose
            it without `data`.
        row_ids: (ids of `data`, ids of `prior_data`), which show that equal rows of a coarse
            table are different records.
        data_free: Declares that no data shaped the frozen weights, buffers and other state for
            which nothing else accounts.
        pretrained_on: Names outside data behind a checkpoint, such as ``"ImageNet-1k"``. The
            certificate prints it as an assumption that cannot be checked. If you have trained
            the checkpoint's weights further, give that data as `prior_data` too.
        checkpoint: What the model was first loaded from: a file, a folder, a hub name, a
            torchvision weights object, or a list of those. Its values are compared with the
            model's. A hub model from timm, transformers or peft names its own.
        tempering: As in :meth:`Posterior.at`.
    """
    if isinstance(posterior, Samples):
        raise TypeError(
            "Samples cannot be certified. The bound needs the KL from the prior to a known "
            "distribution, and independent draws from just that one. A chain gives neither, and a "
            "finite set of weights has an infinite KL. Certify what fit or fit_for_bound returns."
        )
    require_posterior(posterior)
    kind = BOUNDS[one_of("method", method, BOUNDS)]
    seed, choices = whole("seed", seed, least=0), whole("choices", choices)
    draws = None if draws is None else limited("draws", draws, "certificate draws")
    deltas = _failure_probabilities(delta, mc_delta)
    sources = Sources(prior_data, row_ids, data_free, pretrained_on, checkpoint)
    candidates = _candidates(posterior, lams, prior_vars, tempering)
    provenance = max((c.provenance for c in candidates), key=lambda p: p.tuned_on is not None)
    choices *= provenance.priors_searched * (provenance.lams_searched if kind.fixes_lam else 1)

    with isolated():
        # The sample is n independent draws.
        sample, given = read_sample(data)
        batches = checked_examples(posterior.network, given)
        # The loss lies in [0, 1].
        with posterior.network.borrowed() as network:
            scored = network.likelihood.bounded_loss(
                loss, network.width(batches.probe), smoothing, clip
            )
        # All that the KL does not pay for is independent of the sample.
        assumed = sample.assumptions() + sources.check_rows(provenance, sample)
        checkpoints = sources.checkpoints(provenance)
        observed = observe(posterior, batches)
        assumed += sources.check_tensors(posterior, observed, checkpoints)
        # So the bound holds for every candidate at once, and we may take the tightest.
        bound, (short, features) = kind(len(sample), *deltas, choices), observed.short
        draws = draws or affordable_draws(replace(posterior, network=short), features.probe)

        def risk_of(candidate: Posterior, least: int, purpose: str) -> tuple[float, int]:
            options: Any = {"least_draws": least, "seed": seed, "purpose": purpose}
            shorter = replace(candidate, network=short)
            return gibbs_risk(shorter, features, scored, shared=observed.shared, **options)

        few = min(draws, _SEARCH_DRAWS)
        chosen = _tightest(candidates, bound, lambda c: risk_of(c, few, "search")[0])
        # The posterior is now fixed, and no search or sweep has touched this stream.
        risk, draws = risk_of(chosen, draws, "certificate")

    ledger = {term: scored.scale * sum_ for term, sum_ in bound.ledger(risk, draws, chosen).items()}
    *_, value = running = [0.0, *ledger.values()]
    blind = ["the architecture", "λ" * kind.fixes_lam, scored.chosen_blindly]
    assumed.append(
        f"{', '.join(filter(None, blind))} and the prior were fixed, or listed among the choices, "
        "before the sample was seen"
    )
    return Certificate(
        **vars(bound),
        bound=value,
        empirical=scored.scale * risk,
        kl=chosen.kl(),
        draws=draws,
        vacuous=value >= scored.trivial,
        loss=loss,
        method=method,
        posterior=replace(chosen, provenance=chosen.provenance.shaped(sample.hashes))
        if len(candidates) > 1
        else chosen,
        ledger=tuple(zip(ledger, (b - a for a, b in pairwise(running)), strict=True)),
        subject=scored.subject,
        assumptions=tuple(assumed),
    )


def _failure_probabilities(delta: float, mc_delta: float | None) -> tuple[float, float]:
    delta = failure_probability(delta)
    mc_delta = delta / 5 if mc_delta is None else failure_probability(mc_delta, "mc_delta")
    if mc_delta >= delta:
        raise ValueError(f"mc_delta is a part of delta, so it must be below {delta}: {mc_delta}")
    return delta, mc_delta


def _candidates(
    posterior: Posterior, lams: Any, prior_vars: Any, tempering: Any
) -> list[Posterior]:
    """Each remembers the search, so that certifying the chosen one again pays again."""
    lams = [posterior.lam] if lams is None else sorted(set(positive_grid("lams", lams)))
    priors = [None] if prior_vars is None else sorted(set(positive_grid("prior_vars", prior_vars)))
    provenance = posterior.provenance.searched(priors=len(priors), lams=len(lams))
    searched = replace(posterior, provenance=provenance)
    return [searched.at(lam, prior_var=v, tempering=tempering) for v in priors for lam in lams]


def _tightest(
    candidates: list[Posterior], bound: Bound, risk_of: Callable[[Posterior], float]
) -> Posterior:
    """The candidate with the least estimated bound. One that loses at zero risk is not run."""
    if len(candidates) == 1:
        return candidates[0]
    floors = sorted((bound(0.0, c.kl(), c.lam), index) for index, c in enumerate(candidates))
    best, least = candidates[floors[0][1]], float("inf")
    for floor, index in progress(floors, "search", "candidate"):
        if floor >= least:
            break
        candidate = candidates[index]
        if (found := bound(risk_of(candidate), candidate.kl(), candidate.lam)) < least:
            best, least = candidate, found
    return best
