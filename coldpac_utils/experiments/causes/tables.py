"""The tables of the study of causes, written out for a reader, and the panels of its figures."""

import pandas as pd

from coldpac_utils.experiments.causes import summary
from coldpac_utils.experiments.verdicts import span
from coldpac_utils.plots.causes import METHODS, TITLES

HEADLINE = {
    "The labels": ["control", "curated", "noisy"],
    "The prior": ["control", "tight_prior", "wide_prior"],
}
_PANELS = {
    "The labels": ["control", "curated", "curated_noisy", "noisy"],
    "The prior": ["control", "tight_prior", "wide_prior", "heavy_tails"],
    "The sample's size": ["curated", "curated_few", "curated_many"],
    "Augmentation": ["unaugmented", "augmented"],
    "A tiny trial": ["tiny"],
    "Abalone": ["abalone", "abalone_unit_noise"],
    "MNIST": ["mnist", "mnist_augmented"],
}


def panels(rows: pd.DataFrame) -> dict[str, list[str]]:
    """Return the title and the set-ups of each panel that these rows would not leave empty."""
    return {title: names for title, names in _PANELS.items() if rows.study.isin(names).any()}


def best_lams(chains: pd.DataFrame) -> pd.DataFrame:
    """Return each set-up's best λ, its gain, its slope at λ = 1, and the share that mixed."""
    rows = {}
    for study, best in summary.best_lams(chains, ["study"]).iterrows():
        mixed = min(best.mixed_at_one, best.mixed_at_best)
        rows[TITLES[str(study)]] = {
            "best λ": _best_lam(best),
            "gain": _gain(best),
            "slope at λ = 1": f"{best.slope:+.3f} ± {best.slope_margin:.3f}",
            "mixed": f"{mixed:.0%}{_cross(best)}",
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def by_tempering(chains: pd.DataFrame) -> pd.DataFrame:
    """Return each set-up's best λ and its gain, with the temperings side by side."""
    names = {"likelihood": "likelihood", "posterior": "whole posterior"}
    parts = {}
    for tempering, rows in chains.groupby("tempering"):
        cells = {
            TITLES[str(study)]: {"best λ": _best_lam(best), "gain": _gain(best) + _cross(best)}
            for study, best in summary.best_lams(rows, ["study"]).iterrows()
        }
        parts[names[str(tempering)]] = pd.DataFrame.from_dict(cells, orient="index")
    return pd.concat(parts, axis=1)


def gains(sweeps: pd.DataFrame) -> pd.DataFrame:
    """Return the gain of the best λ, with a row for each method and a column for each set-up."""
    best = summary.best_lams(sweeps, summary.METHOD)
    cells = pd.Series([f"{row.gain:.3f}{_cross(row)}" for _, row in best.iterrows()], best.index)
    table = cells.unstack("study", sort=False).rename(index=METHODS, columns=TITLES)
    return table.rename_axis([None, None]).rename_axis(None, axis=1)


def _best_lam(best: pd.Series) -> str:
    interval = f" ({span([best.least_lam, best.most_lam], 'g')})"
    return f"{best.best_lam:g}" + interval * bool(best.least_lam < best.most_lam)


def _gain(best: pd.Series) -> str:
    return f"{best.gain:.3f} ± {best.gain_margin:.3f}" if best.gain else "0"


def _cross(best: pd.Series) -> str:
    return " ✗" if min(best.mixed_at_one, best.mixed_at_best) < 0.5 else ""
