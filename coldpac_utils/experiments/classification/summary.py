"""What the classification tables say, in a few numbers. No torch.

A curve is one network with one posterior and one convention, across λ. Its best λ is chosen on the
validation images, and the test images only score that choice.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from coldpac_utils import bounds
from coldpac_utils.experiments.classification.protocol import PAPER_MAP_ERRORS
from coldpac_utils.runs.results import Results

NETWORK = ["study", "seed"]
CASE = ["study", "posterior", "convention"]
SMALL, RESIDUAL = ["mnist", "fashion_mnist"], ["cifar10", "cifar100", "svhn"]
METRICS = ("error", "nll", "ece")
# Smaller differences are ties even without Monte Carlo error. On a plateau that error vanishes,
# and a few images that change class or bin would otherwise name a winner.
# Two errors can differ by exactly 0.005. The 1e-12 makes that a tie however the floats round.
RESOLUTION = {"error": 0.005 + 1e-12, "nll": 0.01, "ece": 0.005}
# A posterior near chance has a huge standard error, which must not let it tie with a good one.
WIDEST_TIE = 5  # times the resolution


def margin(metric: str, *errors: Any) -> Any:
    """Return the largest difference that counts as a tie, given both sides' standard errors.

    >>> [float(margin("nll", se, 0.0)) for se in (0.001, 0.02, 20.0)]
    [0.01, 0.04, 0.05]
    """
    noise = 2 * np.sqrt(sum(np.square(se) for se in errors))
    return np.clip(noise, RESOLUTION[metric], WIDEST_TIE * RESOLUTION[metric])


def _by_split(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Put a λ's two rows side by side. A score that overflowed counts as the worst."""
    table = table.drop(columns="dataset").fillna(dict.fromkeys(METRICS, np.inf))
    parts = [
        table[table.split == split].drop(columns="split").set_index(keys).add_prefix(f"{split}_")
        for split in ("validation", "test")
    ]
    return pd.concat(parts, axis=1).reset_index()


def curves(results: Results) -> pd.DataFrame:
    """Return a row per curve and λ, with each metric as ``validation_NAME`` and ``test_NAME``.

    ``map_METRIC`` and ``scaled_METRIC`` are the test values, on the same images, of the MAP and of
    its temperature scaling.
    """
    if results["networks"].diverged.all():
        raise ValueError("Every training diverged, so there is nothing to show. Try other seeds.")
    table = _by_split(results["sweeps"], [*CASE, "seed", "lam", "kl", "prior_var", "posterior_var"])
    baselines = results["baselines"].query("scope == 'swept' and split == 'test'")
    for predictor, prefix in (("map", "map_"), ("temperature_scaling", "scaled_")):
        scores = baselines[baselines.predictor == predictor].set_index(NETWORK)[list(METRICS)]
        table = table.join(scores.add_prefix(prefix), on=NETWORK)
    return table


def as_the_paper_ran(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the authors' convention. For the Catoni posterior, that would only relabel λ."""
    return table[(table.convention == "authors") | (table.posterior == "catoni")]


def linearised_curves(results: Results) -> pd.DataFrame:
    """Return the linearised KFAC sweeps, with the MAP's scores on their own test images."""
    table = _by_split(results["linearised"], [*NETWORK, "lam", "kl"])
    return table.rename(columns={f"test_map_{name}": f"map_{name}" for name in METRICS})


def without_bias(table: pd.DataFrame) -> pd.DataFrame:
    """Take from each NLL the estimated part that more draws would remove, but at most half.

    Near chance the estimate breaks down, and can exceed the NLL itself.
    """
    corrected = {
        name: table[name] - table[f"{name}_bias"].clip(upper=table[name] / 2)
        for name in ("validation_nll", "test_nll")
    }
    return table.assign(**corrected)


def choose(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return a row per curve of `curves`, for the λ with the least validation `metric`.

    Columns:
        best_lam: That λ; the warmest, if several give the very same value.
        warmest_tie, coldest_tie: The extremes of the λ that tie with it, by `margin`.
        regime: "warm" or "cold" if all those λ lie on one side of 1, else "bayes".
        coldest_ties: Whether the coldest λ of the grid is among them.
        best_NAME, bayes_NAME, coldest_NAME: Each test metric there, at λ = 1 and at the coldest λ.
        gain, gain_margin: By how much the choice beats the coldest λ in the test `metric`, and
            the most that would be a tie.
    """
    cases = table.groupby(CASE, sort=False)  # each may have its own grid
    return pd.concat((_choose(rows, metric) for _, rows in cases), ignore_index=True)


def _choose(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    index = [*CASE, "seed"]
    wide = table.pivot(index=index, columns="lam")
    wide = wide.loc[pd.MultiIndex.from_frame(table[index].drop_duplicates())]
    lams, each = wide["kl"].columns.to_numpy(), np.arange(len(wide))
    values, errors = (wide[f"validation_{metric}{end}"].to_numpy() for end in ("", "_se"))
    best = values.argmin(axis=1)
    least, its_error = values[each, best, None], errors[each, best, None]
    tied = values - least <= margin(metric, np.nan_to_num(errors), its_error)
    warmest, coldest = np.where(tied, lams, np.inf).min(axis=1), (tied * lams).max(axis=1)
    found = {
        "best_lam": lams[best],
        "warmest_tie": warmest,
        "coldest_tie": coldest,
        "regime": np.select([warmest > 1, coldest < 1], ["cold", "warm"], "bayes"),
        "coldest_ties": tied[:, -1],
    }
    for name in METRICS:
        test = wide[f"test_{name}"].to_numpy()
        for place, column in (("best", best), ("bayes", list(lams).index(1)), ("coldest", -1)):
            found[f"{place}_{name}"] = test[each, column]
        found |= {f"{b}_{name}": wide[f"{b}_{name}"].iloc[:, 0] for b in ("map", "scaled")}
    test_errors = wide[f"test_{metric}_se"].to_numpy()
    found["gain"] = found[f"coldest_{metric}"] - found[f"best_{metric}"]
    found["gain_margin"] = margin(metric, test_errors[each, best], test_errors[:, -1])
    return pd.DataFrame(found, index=wide.index).reset_index()


def over_seeds(chosen: pd.DataFrame) -> pd.DataFrame:
    """Reduce `choose` to a row per case: means of the metrics, and lower medians of the λ.

    `least_lam` and `most_lam` give the spread of the best λ. `regime` is the one that most seeds
    show, or "mixed" if none has a majority. `beats_coldest` compares the mean gain with the mean
    margin.
    """
    groups = chosen.drop(columns="seed").groupby(CASE, sort=False)
    table, lams = groups.mean(numeric_only=True), ["best_lam", "warmest_tie", "coldest_tie"]
    table[lams] = groups[lams].quantile(0.5, interpolation="lower")
    return table.assign(
        least_lam=groups.best_lam.min(),
        most_lam=groups.best_lam.max(),
        regime=groups.regime.agg(_majority),
        beats_coldest=table.gain > table.gain_margin,
    )


def _majority(regimes: pd.Series) -> str:
    shares = regimes.value_counts(normalize=True)
    return str(shares.index[0]) if shares.iloc[0] > 0.5 else "mixed"


def median_curves(table: pd.DataFrame, by: Sequence[str] = CASE) -> pd.DataFrame:
    """Return the median over seeds at each λ, which the figures draw as thick lines."""
    groups = table.drop(columns="seed").groupby([*by, "lam"], sort=False)
    return groups.median(numeric_only=True).reset_index()


def map_errors(results: Results) -> pd.DataFrame:
    """Our Table 2: by study, the MAP's error on the whole test split, beside the paper's."""
    networks = results["networks"].groupby("study", sort=False)
    scores = results["baselines"].query("scope == 'all' and split == 'test' and predictor == 'map'")
    errors = scores.groupby("study").error.agg(error="mean", least="min", most="max")
    table = networks[["weights", "epochs", "train_rows", "validation_rows", "test_rows"]].max()
    table = table.assign(seeds=networks.size(), diverged=networks.diverged.sum()).join(errors)
    return table.assign(paper=table.index.map(PAPER_MAP_ERRORS))


def bound_curves(results: Results, prior_var: float) -> pd.DataFrame:
    """Return the Catoni posterior's bounds across λ, at one of the two swept prior variances.

    `authors_catoni` is Catoni's curve with the λ that the authors' code gives to that posterior.
    """
    grid = results["certificates"].query("kind == 'grid'")
    grid = grid[np.isclose(grid.prior_var, prior_var, rtol=1e-3, atol=0)]
    theirs = [
        bounds.catoni(
            row["empirical"], row["kl"], n=row["n"], lam=row["lam"] / row["n"], delta=row["delta"]
        )
        for row in grid.to_dict("records")
    ]
    return grid.assign(authors_catoni=theirs)


def bounds_by_prior(results: Results) -> pd.DataFrame:
    """Return the Catoni posterior's bounds at λ = 1, across prior variances."""
    grid = results["certificates"].query("kind == 'grid' and lam == 1")
    parts = [rows.sort_values("prior_var") for _, rows in grid.groupby(NETWORK, sort=False)]
    return pd.concat(parts)


def final_certificates(results: Results) -> pd.DataFrame:
    """Return each network's final certificate, with the `test_error` of what it certifies."""
    final = results["certificates"].query("kind == 'final'")
    tested = results["certified_test"].set_index(NETWORK).gibbs_error.rename("test_error")
    return final.join(tested, on=NETWORK)


def pooled_reliability(results: Results) -> pd.DataFrame:
    """Return the reliability bins, with the test images of all seeds pooled in each."""
    bins = results["reliability"]
    keys, means = ["study", "predictor", "convention", "choice", "bin"], ["confidence", "accuracy"]
    totals = bins.assign(**{name: bins[name] * bins["count"] for name in means})
    sums = totals.groupby(keys, sort=False)[[*means, "count"]].sum()
    return sums.assign(**{name: sums[name] / sums["count"] for name in means}).reset_index()


def why_uncertified(results: Results) -> list[str]:
    """Return the reasons why a reader's network has no certificate on some seed."""
    if all(entry.unit.stage != "certificates" for entry in results.entries):
        return [
            "Some of the network's tensors are the same for every seed, so they may depend on your "
            "validation images. If they are random, do not fix the seed in your file. If they are "
            "pretrained or constants, call cp.certify yourself."
        ]
    return list(results["refusals"].reason.unique()) if "refusals" in results else []
