"""A posterior's metrics across temperatures."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import pandas as pd

from coldpac_utils.checks import limited, one_of, positive, positive_grid, whole
from coldpac_utils.evaluation.chains import score_chains
from coldpac_utils.evaluation.own_metrics import Metrics, checked_metrics, own_scores
from coldpac_utils.evaluation.ranking import next_draws, outdrawn, resolved
from coldpac_utils.evaluation.scorer import Scorer, is_within, on_features, scores_of_outputs
from coldpac_utils.guest import warn
from coldpac_utils.network.batches.reading import Reading
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.isolation import isolated
from coldpac_utils.posteriors.chains.mixing import warn_unless_mixed
from coldpac_utils.posteriors.chains.samples import Samples
from coldpac_utils.posteriors.posterior import Posterior, require_posterior
from coldpac_utils.predictives.cpu.two_threads import overlapped
from coldpac_utils.predictives.predict import check_options, overflow_error
from coldpac_utils.progress import progress

_FIRST_DRAWS, _MOST_AUTOMATIC, _MOST_DRAWS = 100, 128, 4096


def sweep(
    posterior: Posterior | Samples,
    data: Any,
    lams: Iterable[float],
    draws: int | str | None = None,
    predictive: str = "sampled",
    seed: int = 0,
    *,
    tolerance: float = 0.02,
    max_draws: int | None = None,
    batch_size: int | None = None,
    precision: str = "exact",
    tempering: str | None = None,
    metrics: Mapping[str, Callable[[Any, Any], float]] | None = None,
) -> pd.DataFrame:
    """Evaluate the posterior on `data` at each λ. The same noise serves every λ.

    Args:
        posterior: A :class:`Posterior`, or :class:`Samples`. Samples are scored with all their
            draws, at values of λ that they have, and take no option but `batch_size` and `metrics`.
        data: Examples in any form that :func:`fit` takes.
        lams: Positive values of λ; larger is colder.
        draws: Weight draws per λ. By default it takes 100, and then more at each λ that is
            :ref:`not resolved <sweep-ranking>`. A number takes just that many. ``"auto"`` replaces
            the first 100: it draws until the model average's NLL and error (or RMSE) each have
            \\|bias\\| + 2 standard errors within `tolerance`, or one example, or until `max_draws`
            (here 128 by default). Where costly layers feed a head of two or more dense ones, each
            automatic draw averages eight draws of the head.
        predictive: ``"sampled"`` runs the network on each draw. ``"linearised"`` runs its
            first-order expansion; for regression that has a closed form, and ``draws`` is 0.
        seed: Fixes the draws.
        tolerance: Two NLLs tie if they differ by less than this share. For a regression, whose
            NLL has an arbitrary zero, it is in nats.
        max_draws: The most draws for one λ, unless `draws` is a number. By default 4,096.
        batch_size: Rows per pass, by default chosen to fit the device. It changes only rounding.
        precision: ``"exact"`` is the model's own float32 or float64. ``"mixed"`` lets the sampled
            predictive use half precision on a CUDA device, at each λ where a probe shows that the
            scores stay the same. It adds the column ``precision``, which names the format used.
        tempering: ``"likelihood"`` or ``"posterior"``, as in :meth:`Posterior.at`. By default it
            is the posterior's own, which for a new one is ``"likelihood"``.
        metrics: Further columns, each a function ``f(prediction, y)`` that returns a number. The
            prediction has the form that :meth:`Posterior.predict` returns.

    Returns:
        A DataFrame with a row per λ, whose columns are :ref:`listed below <sweep-columns>`. For a
        posterior, ``table.attrs["map"]`` holds the scores of the trained weights alone, the MAP,
        and ``table.attrs["unresolved"]`` lists the λ that have too few draws to be ranked.
    """
    lams, tolerance = positive_grid("lams", lams), positive("tolerance", tolerance)
    batch_size, own = check_options(predictive, batch_size), checked_metrics(metrics)
    if isinstance(posterior, Samples):
        _refuse_options(posterior, draws, predictive, precision, tempering)
        return _of_samples(posterior, data, lams, tolerance, batch_size, own)
    require_posterior(posterior)
    automatic = isinstance(draws, str) and draws == "auto"
    limit = _MOST_DRAWS if max_draws is None else limited("max_draws", max_draws, "draws")
    if automatic:
        first = _MOST_AUTOMATIC if max_draws is None else limit
    elif draws is None:
        first = min(_FIRST_DRAWS, limit)
    else:
        first = limit = limited('draws, if not "auto",', draws, "draws")
    whole("seed", seed, least=0)
    one_of("precision", precision, ("exact", "mixed"))
    gaussian = posterior.at(posterior.lam, tempering=tempering)

    def measure(lam: float, more: int | None = None) -> dict[str, Any]:
        stop_at = tolerance if automatic and not more else None
        scores = scorer.score(tempered := gaussian.at(lam), more or first, seed, stop_at)
        if not scores.finite:
            raise overflow_error(f"At lam={lam:g}: ")
        row = {"lam": lam, "draws": scores.draws, "kl": tempered.kl()}
        row |= scores.metrics() | own_scores(own, scores, batches.y)
        if automatic:
            row["converged"] = is_within(scores.estimates, tolerance, len(batches))
        return row if precision == "exact" else row | {"precision": scores.precision}

    with isolated():
        batches = checked_examples(gaussian.network, Reading.of(data, "data").kept())
        gaussian, batches = on_features(gaussian, batches, batch_size)
        scorer = Scorer(
            gaussian,
            batches,
            precision,
            predictive,
            lams,
            batch_size,
            share_trunk=automatic,
            keep_moments=bool(own),
        )
        # The MAP goes first, so that a faulty metric fails before the long work.
        centre = scores_of_outputs(gaussian.network.likelihood, scorer.mean_outputs(), batches.y)
        of_map = {name: estimate.value for name, estimate in centre.estimates.items()}
        of_map |= own_scores(own, centre, batches.y) if centre.finite else {}
        steps = iter(progress(lams, "sweep", "λ"))
        paired = len(lams) // 2 * 2  # An odd one out gets all the cores.
        shared = paired and not own and scorer.suits_two_threads
        rows = overlapped(measure, islice(steps, paired)) if shared else []
        rows += map(measure, steps)
        while True:
            table = pd.DataFrame(rows)
            settled = resolved(table, batches.y, tolerance)
            wanted = next_draws(table, ~settled | outdrawn(table, settled, tolerance), limit)
            if not wanted:
                break
            for at, more in progress(wanted.items(), "more draws", "λ"):
                rows[at] = measure(lams[at], more)
    table.attrs |= {"map": of_map, "unresolved": table.lam[~settled].tolist()}
    if draws is not None and not automatic:
        return table
    if not settled.all():
        warn(
            f"After {limit:,} draws, lam = {', '.join(f'{lam:g}' for lam in table.lam[~settled])} "
            "is unresolved: its NLL is still too high to be ranked, so this table has no best λ. "
            'Raise max_draws, or use predictive="linearised".'
        )
    return table.assign(resolved=settled)


def _of_samples(
    samples: Samples,
    data: Any,
    lams: list[float],
    tolerance: float,
    batch_size: int | None,
    own: Metrics,
) -> pd.DataFrame:
    lams, rows = [samples.at(lam).lam for lam in lams], []
    with isolated():
        batches = checked_examples(samples.network, Reading.of(data, "data").kept())
        if not any(draws.also for draws in samples.by_lam.values()):
            samples, batches = on_features(samples, batches, batch_size)
        for lam in progress(lams, "sweep", "λ"):
            scorer = Scorer(samples.at(lam), batches, batch_size=batch_size, keep_moments=bool(own))
            scores, more = score_chains(scorer, samples.at(lam), batches.y)
            if not scores.finite:
                raise overflow_error(f"At lam={lam:g}: ")
            row = {"lam": lam, "draws": scores.draws, "kl": math.nan} | scores.metrics()
            rows.append(row | own_scores(own, scores, batches.y) | more)
    warn_unless_mixed(table := pd.DataFrame(rows))
    return table.assign(resolved=resolved(table, batches.y, tolerance))


def _refuse_options(
    samples: Samples, draws: Any, predictive: str, precision: str, tempering: str | None
) -> None:
    changed = {
        "draws": draws is not None,
        "predictive": predictive != "sampled",
        "precision": precision != "exact",
        "tempering": tempering not in (None, samples.tempering),
    }
    if given := [name for name, differs in changed.items() if differs]:
        raise ValueError(
            "Samples are scored as they were drawn, with all their draws on the real network. "
            f"Leave out {' and '.join(given)}."
        )
