"""The book's three figures with sliders."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from coldpac_utils import bounds
from coldpac_utils.plots import style
from coldpac_utils.plots.classification import of
from coldpac_utils.plots.classification_layout import POSTERIORS, power
from coldpac_utils.plots.sliders import INK, Control, Frame, Line, Sliders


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
    """The classification sweeps, from `classification_summary.median_curves`."""
    metrics = {"NLL": "nll", "error": "error", "ECE": "ece"}

    def frame(study: str, case: tuple[str, str], metric: str) -> Frame:
        rows = of(medians[medians.study == study], *case)
        if rows.empty:
            return Frame("This run has no such sweep.")
        looks = {
            f"test_{metric}": ("test, model average", style.VERMILION, "none"),
            f"validation_{metric}": ("validation, model average", style.BLUE, "2 3"),
            f"test_gibbs_{metric}": ("test, one draw", style.ORANGE, "8 3"),
            f"map_{metric}": ("test, MAP", INK, "1 3"),
        }
        shown = rows[[name for name in looks if name in rows]].clip(lower=1e-4)
        lines = [Line(looks[name][0], shown[name].to_numpy(), *looks[name][1:]) for name in shown]
        low, high = shown.min(axis=None), shown.max(axis=None)
        best = rows.iloc[int(rows[f"validation_{metric}"].argmin())]
        note = f"Validation picks λ = {power(best.lam)}: {best[f'test_{metric}']:.3g} on test,"
        note += f" against the MAP's {best[f'map_{metric}']:.3g}."
        lams, label = rows.lam.to_numpy(), next(k for k, v in metrics.items() if v == metric)
        return Frame(
            note, label, lams, lines, lams[[0, -1]], (low / 1.2, min(1.2 * high, 300 * low)), True
        )

    cases = {name: (posterior, "sampled") for posterior, name in POSTERIORS.items()}
    controls = [
        Control("data set", {titles[study]: study for study in medians.study.unique()}, menu=True),
        Control("posterior", cases | {"KFAC, linearised": ("kfac", "linearised")}, 1, menu=True),
        Control("metric", metrics, menu=True),
    ]
    return Sliders(controls, frame, "A test score against lambda, which falls toward the MAP's.")
