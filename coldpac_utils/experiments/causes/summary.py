"""What the tables of the study of causes say, as means over tasks with intervals. No torch."""

import numpy as np
import pandas as pd
from scipy.stats import t as student

from coldpac_utils import bounds
from coldpac_utils.experiments.causes.protocol import REAL
from coldpac_utils.runs.results import Results
from coldpac_utils.theory.tempered_linear import kl_along_ladder

TASK = ["seed", "task"]
METHOD = ["study", "structure", "predictive"]
EXACT = "hmc"
_RESAMPLES = 1_000
_WARMEST_RUNG = 0.03  # A ladder that starts colder than this misses too much of the KL.


def sweeps(results: Results, tempering: str | None = None) -> pd.DataFrame:
    """Return the chains' rows and any Laplace posteriors', told apart by `structure`.

    They are of one tempering: by default the likelihood's, unless the run has only the other.
    """
    sampled = results["chains"].assign(structure=EXACT, predictive="sampled")
    usual = "likelihood" if (sampled.tempering == "likelihood").any() else "posterior"
    # The set-ups keep their order, and each one's λ rise, as its ladder needs.
    parts = [rows.sort_values("lam") for _, rows in sampled.groupby("study", sort=False)]
    if "laplace" in results:
        parts.append(results["laplace"].assign(mixed=True, tempering=usual))
    rows = pd.concat(parts, ignore_index=True).astype({"mixed": bool})
    return rows[rows.tempering == (tempering or usual)]


def chains(results: Results, *, real: bool | None, tempering: str | None = None) -> pd.DataFrame:
    """Return the exact posteriors' sweeps: on real data, on a teacher's, or on both."""
    rows = sweeps(results, tempering).query("structure == @EXACT")
    return rows if real is None else rows[rows.study.isin(REAL) == real]


def both_temperings(results: Results) -> pd.DataFrame:
    """Return the exact posteriors' `mean_curves`, under each tempering that the run has."""
    return mean_curves(results["chains"], ["tempering", "study"])


def with_laplace(results: Results) -> pd.DataFrame:
    """Return all the sweeps of the set-ups that have Laplace posteriors too, on their one grid."""
    rows, laplace = sweeps(results), results["laplace"]
    return rows[rows.study.isin(laplace.study) & rows.lam.isin(laplace.lam)]


def half_width(values: pd.Series | pd.DataFrame) -> float | pd.Series:
    """Half of the 95% interval for the mean over tasks."""
    return student.ppf(0.975, len(values) - 1) * values.sem()


def mean_curves(table: pd.DataFrame, by: list[str], metric: str = "nll") -> pd.DataFrame:
    """Return the mean `change` in a metric from λ = 1, its `margin`, and the share `mixed`."""
    parts = []
    for names, rows in table.groupby(by, sort=False):
        wide = rows.pivot(index=TASK, columns="lam", values=metric)
        change = wide.sub(wide[1.0], axis=0)
        found = {"value": wide.mean(), "change": change.mean(), "margin": half_width(change)}
        curve = pd.DataFrame(found).assign(mixed=rows.groupby("lam").mixed.mean())
        parts.append(curve.reset_index().assign(**dict(zip(by, names, strict=True))))
    return pd.concat(parts, ignore_index=True)


def best_of(rows: pd.DataFrame, metric: str = "nll") -> pd.Series:
    """Sum up one set-up's sweeps. Every interval is at 95%, over the tasks.

    Entries:
        best_lam, least_lam, most_lam: Where the mean curve is lowest, with a bootstrap interval.
        at_one: The mean at λ = 1.
        gain, gain_margin: What a task gains on λ = 1, at the λ that is best for the other tasks.
        slope, slope_margin: The one-chain test: the NLL's derivative in ln λ, at λ = 1.
        mixed_at_one, mixed_at_best: The share of tasks whose chains have mixed there.
    """
    wide = rows.pivot(index=TASK, columns="lam", values=metric)
    lams, values, tasks = wide.columns.to_numpy(), wide.to_numpy(), np.arange(len(wide))
    resamples = np.random.RandomState(0).choice(tasks, (_RESAMPLES, len(tasks)))
    resampled = lams[values[resamples].mean(1).argmin(1)]
    least, most = np.quantile(resampled, [0.025, 0.975], method="nearest")
    gains = wide[1.0] - values[tasks, (values.sum(0) - values).argmin(1)]
    at_one, mixed = rows[rows.lam == 1], rows.groupby("lam").mixed.mean()
    return pd.Series(
        {
            "tasks": len(wide),
            "best_lam": wide.mean().idxmin(),
            "least_lam": least,
            "most_lam": most,
            "at_one": wide[1.0].mean(),
            "gain": gains.mean(),
            "gain_margin": half_width(gains),
            "slope": at_one.nll_slope.mean(),
            "slope_margin": half_width(at_one.nll_slope),
            "mixed_at_one": mixed[1.0],
            "mixed_at_best": mixed[wide.mean().idxmin()],
        }
    )


def best_lams(table: pd.DataFrame, by: list[str], metric: str = "nll") -> pd.DataFrame:
    """Return `best_of` for each group."""
    groups = table.groupby(by, sort=False)[list(table)]
    return groups.apply(best_of, metric)


def agreement_of_the_test(chains: pd.DataFrame) -> tuple[int, int]:
    """Count the tasks whose slope at λ = 1 is clear, and those where the sweep has its sign."""
    nll = chains.pivot(index=["study", *TASK], columns="lam", values="nll")
    at = nll.columns.get_loc(1.0)
    assert isinstance(at, int)
    rise = nll.iloc[:, at + 1] - nll.iloc[:, at - 1]
    at_one = chains[chains.lam == 1].set_index(["study", *TASK])
    clear = at_one[at_one.nll_slope.abs() > 2 * at_one.nll_slope_se]
    return len(clear), int((np.sign(rise[clear.index]) == np.sign(clear.nll_slope)).sum())


def estimates(table: pd.DataFrame, delta: float) -> pd.DataFrame:
    """Return the classifiers' rows with a `kl` and Maurer's `bound` on the Gibbs error.

    A chain's KL comes from the ladder, and nothing pays for Monte Carlo error: these are estimates.
    """
    if "train_gibbs_error" not in table:
        return table.iloc[:0]
    rows = table[table.train_gibbs_error.notna() & (table.predictive == "sampled")].copy()
    chains = rows[(rows.structure == EXACT) & (rows.tempering == "likelihood")]
    for _, ladder in chains.groupby(["study", *TASK]):
        if ladder.lam.min() <= _WARMEST_RUNG:
            rows.loc[ladder.index, "kl"] = kl_along_ladder(ladder.lam, ladder.log_likelihood_var)
            # The KL at each λ rests on all the warmer chains.
            rows.loc[ladder.index, "mixed"] = ladder.mixed.cummin()
    rows = rows[rows.kl.notna()]
    each = zip(rows.train_gibbs_error, rows.kl, rows.n, strict=True)
    return rows.assign(bound=[bounds.maurer(risk, kl, n=n, delta=delta) for risk, kl, n in each])


def mean_estimates(rows: pd.DataFrame) -> pd.DataFrame:
    """Average `estimates` over the tasks, for each set-up, structure and λ."""
    groups = rows.groupby(["study", "structure", "lam"], sort=False)
    return groups[["kl", "bound", "gibbs_error", "nll", "mixed"]].mean()
