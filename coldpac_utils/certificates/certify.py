"""From a posterior and a sample to a PAC-Bayes certificate."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from coldpac_utils.certificates.certificate import Budget, Certificate, ledger
from coldpac_utils.certificates.gibbs_risk import affordable_draws, gibbs_risk
from coldpac_utils.certificates.iid_sample import Rows, read_sample
from coldpac_utils.certificates.independence import check_independence, declared
from coldpac_utils.certificates.losses import bounded_loss
from coldpac_utils.certificates.overlap import MOST_SHARED
from coldpac_utils.certificates.unpaid_state import watch
from coldpac_utils.checks import failure_probability, limited, one_of, positive_grid, whole
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.isolation import isolated
from coldpac_utils.posteriors.chains.samples import Samples
from coldpac_utils.posteriors.posterior import Posterior, require_posterior
from coldpac_utils.progress import progress

_SEARCH_DRAWS = 4_000  # Candidates share their noise, so this many can rank them.
_UNPADDED = "the model ignores padding, so that no example's output depends on its batch"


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
    tempering: str | None = None,
) -> Certificate:
    """Bound the posterior's risk on new data, with probability at least 1 − `delta`.

    The posterior may depend on `data` in any way. The prior may not, and the call is refused
    where it can tell that it does.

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
        row_ids: (ids of `data`, ids of `prior_data`), to settle overlap where rows repeat.
        data_free: With ``prior_data=None``, declares that no data shaped the model's frozen
            weights, buffers and other tensors.
        pretrained_on: Names outside data behind the frozen weights or the prior's mean, such as
            ``"ImageNet-1k"``. The certificate prints it as an assumption that cannot be checked.
            If you have trained those weights further, give that data as `prior_data` too.
        tempering: As in :meth:`Posterior.at`.
    """
    if isinstance(posterior, Samples):
        raise TypeError(
            "Samples cannot be certified. The bound needs the KL from the prior to a known "
            "distribution, and independent draws from just that one. A chain gives neither, and a "
            "finite set of weights has an infinite KL. Certify what fit or fit_for_bound returns."
        )
    require_posterior(posterior)
    one_of("method", method, ("maurer", "catoni"))
    whole("seed", seed, least=0)
    if not isinstance(data_free, bool):
        raise TypeError(f"data_free must be True or False, got {data_free!r}")
    if pretrained_on is not None and not (isinstance(pretrained_on, str) and pretrained_on.strip()):
        raise TypeError(
            'pretrained_on must be the name of the outside data, such as "ImageNet-1k". Data that '
            "you have at hand belongs in prior_data."
        )
    if pretrained_on and data_free:
        raise ValueError("data_free=True contradicts pretrained_on. Leave out data_free.")
    lams = [posterior.lam] if lams is None else sorted(set(positive_grid("lams", lams)))
    variances: list[Any] = [None]
    if prior_vars is not None:
        variances = sorted(set(positive_grid("prior_vars", prior_vars)))
    # The chosen posterior remembers the search, so certifying it again pays again.
    history = posterior.history
    history = replace(
        history,
        priors_searched=history.priors_searched * len(variances),
        lams_searched=history.lams_searched * len(lams),
    )
    posterior = replace(posterior, history=history)
    searched = history.priors_searched * (history.lams_searched if method == "catoni" else 1)
    budget = _budget(delta, mc_delta, whole("choices", choices) * searched)
    if draws is not None:
        draws = limited("draws", draws, "certificate draws")
    candidates = [
        posterior.at(lam, prior_var=v, tempering=tempering) for v in variances for lam in lams
    ]

    with isolated():
        sample, given = read_sample(data)
        batches, n = checked_examples(posterior.network, given), len(given)
        width = posterior.network.holding().width(batches.probe)
        scored = bounded_loss(
            loss, posterior.network.likelihood, width, smoothing=smoothing, clip=clip
        )
        most_informed = max(candidates, key=lambda c: c.history.tuned_on is not None).history
        independence = check_independence(
            most_informed, sample, prior_data, row_ids, data_free, pretrained_on
        )
        has_source = prior_data is not None or pretrained_on is not None
        unpaid, shared, short, features = watch(posterior, batches, sample, has_source=has_source)
        independence += declared(unpaid, prior_data is not None, data_free, pretrained_on)
        least = draws or affordable_draws(replace(posterior, network=short), features.probe)

        def risk_of(candidate: Posterior, least_draws: int, purpose: str) -> tuple[float, int]:
            candidate = replace(candidate, network=short)
            return gibbs_risk(
                candidate,
                features,
                scored,
                least_draws=least_draws,
                seed=seed,
                purpose=purpose,
                shared=shared,
            )

        chosen = _tightest(
            candidates,
            lambda c, risk: budget.bound(method, risk, c.kl(), n=n, lam=c.lam),
            lambda c: risk_of(c, min(least, _SEARCH_DRAWS), "search")[0],
        )
        # The posterior is now fixed, and no search or sweep has touched this stream.
        risk, used = risk_of(chosen, least, "certificate")

    terms, running = zip(*ledger(budget, method, risk, chosen, n=n, draws=used), strict=True)
    costs = [scored.scale * (after - before) for before, after in pairwise((0.0, *running))]
    bound = scored.scale * running[-1]
    fixed_first = ["the architecture", "the prior"]
    fixed_first += ["λ"] if method == "catoni" else []
    fixed_first += [scored.chosen_blindly] if scored.chosen_blindly else []
    return Certificate(
        bound=bound,
        empirical=scored.scale * risk,
        kl=chosen.kl(),
        n=n,
        draws=used,
        delta=budget.delta,
        mc_delta=budget.mc_delta,
        choices=budget.choices,
        vacuous=bound >= scored.trivial,
        loss=loss,
        method=method,
        posterior=chosen,
        ledger=tuple(zip(terms, costs, strict=True)),
        subject=scored.subject,
        assumptions=(
            _sampling_assumption(sample),
            *[_UNPADDED] * (len(sample.layouts) > 1),
            *independence,
            f"{', '.join(fixed_first[:-1])} and {fixed_first[-1]} were fixed, or listed among the "
            "choices, before the sample was seen",
        ),
    )


def _sampling_assumption(sample: Rows) -> str:
    text = "the sample and all future examples are independent draws from one distribution"
    distinct, n = len(set(sample.hashes.tolist())), len(sample.hashes)
    if distinct < (1 - MOST_SHARED) * n:
        text += f" (only {distinct:,} of its {n:,} inputs are distinct: copies would break this)"
    return text


def _budget(delta: float, mc_delta: float | None, choices: int) -> Budget:
    delta = failure_probability(delta)
    mc_delta = delta / 5 if mc_delta is None else failure_probability(mc_delta, "mc_delta")
    if mc_delta >= delta:
        raise ValueError(
            f"mc_delta is a part of delta, so it must be below {delta}, got {mc_delta}"
        )
    return Budget(delta, mc_delta, choices)


def _tightest(
    candidates: list[Posterior],
    bound_at: Callable[[Posterior, float], float],
    risk_of: Callable[[Posterior], float],
) -> Posterior:
    """The candidate with the least estimated bound. One that loses at zero risk is not run."""
    if len(candidates) == 1:
        return candidates[0]
    floors = sorted((bound_at(c, 0.0), index) for index, c in enumerate(candidates))
    best, least = candidates[floors[0][1]], float("inf")
    for floor, index in progress(floors, "search", "candidate"):
        if floor >= least:
            break
        bound = bound_at(candidates[index], risk_of(candidates[index]))
        if bound < least:
            best, least = candidates[index], bound
    return best
