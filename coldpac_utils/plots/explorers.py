"""The book's figures with sliders."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from coldpac_utils import bounds
from coldpac_utils.plots import style
from coldpac_utils.plots.classification import of
from coldpac_utils.plots.classification_layout import CONVENTIONS, POSTERIORS, power
from coldpac_utils.plots.sliders import INK, Control, Frame, Line, Sliders
from coldpac_utils.theory.tempered_linear import TemperedLinear


def _slider(label: str, start: float, factors: Sequence[float]) -> Control:
    values = [type(start)(start * factor) for factor in factors]
    return Control(label, {f"{value:,g}": value for value in values}, factors.index(1))


def proposition(example: Mapping[str, Any]) -> Sliders:
    """Proposition 1's terms around `example`, the arguments of `bounds.approximate`."""

    def frame(n: int, d: int, h: float, prior_var: float) -> Frame:
        given: dict[str, Any] = dict(
            example, n=n, d=d, h=h, prior_var=prior_var, rss=example["rss"] * n / example["n"]
        )
        limit = bounds.approximate_lam_limit(
            **{k: given[k] for k in ("n", "prior_var", "grad_var", "noise_var")}
        )
        # The points crowd near the pole, where the curve is steep.
        lams = limit / (1 + np.geomspace(limit / 1e-3, 1e-3, 36))
        terms = bounds.approximate(lams, **given)
        fine = limit / (1 + np.geomspace(1e4, 1e-3, 2000))
        totals = np.asarray(bounds.approximate(fine, **given).total)
        lines = [
            Line("the bound", terms.total, style.BLUE),
            Line("empirical risk", terms.risk, style.ORANGE, "8 2"),
            Line("moment term", terms.moment, style.PURPLE, "2 2"),
            Line("KL term", terms.kl_term, style.GREEN, "8 3 2 3"),
        ]
        note = f"The bound is least, {totals.min():.3g}, at λ = {fine[totals.argmin()]:.2g}."
        note += f" It ends at λ = {limit:.3g}."
        return Frame(note, "nats per example", lams, lines, (1e-3, 1e3), (0.03, 100), log=True)

    controls = [
        _slider("examples n", example["n"], (0.3, 1, 3, 10)),
        _slider("weights d", example["d"], (0.1, 1, 10, 100)),
        _slider("curvature h", example["h"], (0.1, 1, 10, 100)),
        _slider("prior variance", example["prior_var"], (0.1, 0.3, 1, 3, 10)),
    ]
    alt = "The bound is U-shaped in lambda, between a falling KL term and a diverging moment term."
    return Sliders(controls, frame, alt)


def assumptions(right: TemperedLinear) -> Sliders:
    """The linear model's test losses, as its assumed noise and prior move from the right ones."""
    lams = np.geomspace(0.01, 100, 41)

    def frame(noise: float, prior: float) -> Frame:
        assumed = replace(right, noise_var=noise * right.noise_var, prior_var=prior)
        table, floor = assumed.losses(lams), right.losses([1.0]).nll.item()
        lines = [
            Line("model average", table.nll, style.VERMILION),
            Line("one draw (Gibbs)", table.gibbs_nll, style.GREEN, "8 3"),
            Line("the right model at λ = 1", np.full(len(lams), floor), INK, "1 3"),
        ]
        best = lams[table.nll.argmin()]
        regime = "Bayes' rule" if np.isclose(best, 1) else "cold" if best > 1 else "warm"
        note = f"The average is best at λ = {best:.3g}: {regime}."
        lines.append(Line("the best λ", [table.nll.min()], style.VERMILION, x=[best]))
        # The axis stays still while it can. It grows to keep the higher curve's minimum in view.
        height = max(1.1, 1.6 * (table.gibbs_nll.min() - floor))
        heights = floor - height / 11, floor + height
        return Frame(note, "test NLL", lams, lines, lams[[0, -1]], heights)

    factors = (0.1, 0.3, 1, 3, 10)
    controls = [
        _slider(f"assumed {name} variance ÷ true", 1.0, factors) for name in ("noise", "prior")
    ]
    return Sliders(controls, frame, "Two test losses against lambda, with the Gibbs loss above.")


def band(
    data: tuple[np.ndarray, np.ndarray],
    grid: np.ndarray,
    predictions: Mapping[float, tuple[np.ndarray, np.ndarray]],
) -> Sliders:
    """A regression's predictive band. `predictions` has the mean and variance on `grid`, by λ."""

    def frame(lam: float) -> Frame:
        mean, variance = predictions[lam]
        reach = 2 * np.sqrt(variance)
        lines = [
            Line("two standard deviations", mean + reach, style.SKY, lower=mean - reach),
            Line("the average prediction", mean, style.BLUE),
            Line("data", data[1], INK, x=data[0]),
        ]
        regime = "Warm" if lam < 1 else "Cold" if lam > 1 else "Bayes"
        note = f"{regime}: the band is {2 * reach.mean():.2f} wide on average."
        return Frame(note, "y", grid, lines, grid[[0, -1]], (-3, 3))

    control = Control("λ", {f"{lam:g}": lam for lam in predictions}, list(predictions).index(1))
    alt = (
        "A band around a fitted sine wave, which narrows to the noise in the data as lambda grows."
    )
    return Sliders([control], frame, alt, lam_axis=False)


def sweeps(medians: pd.DataFrame, titles: Mapping[str, str]) -> Sliders:
    """The classification sweeps, from `summary.median_curves`. Only those that ran are offered."""
    metrics = {"NLL, nats": "nll", "error, %": "error", "ECE, %": "ece"}

    def frame(study: str, case: tuple[str, str], metric: str) -> Frame:
        rows = of(medians[medians.study == study], *case)
        rows = rows[np.isfinite(rows[f"test_{metric}"])]
        looks = {
            f"test_{metric}": ("test, model average", style.VERMILION, "none"),
            f"validation_{metric}": ("validation, model average", style.BLUE, "2 3"),
            f"test_gibbs_{metric}": ("test, one draw", style.GREEN, "8 3"),
            f"map_{metric}": ("test, MAP", INK, "1 3"),
        }
        shown = rows[[name for name in looks if name in rows]].clip(1e-4, 1e30)
        shown = shown.fillna(1e30) * (1 if metric == "nll" else 100)
        lines = [Line(looks[name][0], shown[name].to_numpy(), *looks[name][1:]) for name in shown]
        low, high = shown.min(axis=None), shown.max(axis=None)
        lams, label = rows.lam.to_numpy(), next(k for k, v in metrics.items() if v == metric)
        best, test = shown[f"validation_{metric}"].argmin(), shown[f"test_{metric}"].to_numpy()
        lines.append(Line("the best λ", test[[best]], INK, x=lams[[best]]))
        note = (
            f"The validation curve is lowest at λ = {power(lams[best])}. On test, that λ scores "
            f"{test[best]:.3g}, the coldest {test[-1]:.3g}, and the MAP "
            f"{shown[f'map_{metric}'].iloc[0]:.3g}. "
            f"The prior's variance is {rows.prior_var.iloc[0]:.2g}."
        )
        heights = low / 1.2, min(max(1.2 * high, 3 * low), 300 * low)
        return Frame(note, label, lams, lines, lams[[0, -1]], heights, True)

    studies = medians.study.unique()
    cases = {
        f"{POSTERIORS[posterior]}, {CONVENTIONS[convention]}": (posterior, convention)
        for (posterior, convention), rows in medians.groupby(["posterior", "convention"])
        if rows.study.nunique() == len(studies)
    }
    controls = [
        Control("data set", {titles[study]: study for study in studies}, menu=True),
        Control("posterior and convention", cases, menu=True),
        Control("metric", metrics, menu=True),
    ]
    return Sliders(controls, frame, "A test score against lambda, beside the MAP's.")
