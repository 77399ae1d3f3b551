"""Figures of the classification sweeps, from the tables of `experiments.classification_summary`.

Thin lines are seeds and thick lines their medians.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coldpac_utils.plots import classification_layout as layout
from coldpac_utils.plots import style
from coldpac_utils.plots.classification_layout import LOOKS, METRICS, POSTERIORS
from coldpac_utils.plots.seeds import GIBBS, SECOND_BASELINE, Line, draw, with_legend

STANDARD = ("isotropic", "kfac")
LINEARISED: dict[str, Any] = style.BOUND
_DOTTED: dict[str, Any] = {"linestyle": (0, (1, 1.5)), "linewidth": 1.3}
FEWEST_IN_BIN = 20


def of(table: pd.DataFrame, posterior: str, predictive: str = "sampled") -> pd.DataFrame:
    """Return the rows of one posterior and predictive."""
    return table[(table["posterior"] == posterior) & (table["predictive"] == predictive)]


def standard_posteriors(curves: pd.DataFrame, metric: str) -> Figure:
    """Our Figures 2 (its lower rows), 3 and 4: one metric on test and validation images."""
    figure, cells = layout.study_panels(curves, METRICS[metric])
    for ax, rows in cells:
        for posterior in STANDARD:
            name, look, own = POSTERIORS[posterior], LOOKS[posterior], of(rows, posterior)
            draw(ax, own, [(f"test_{metric}", f"{name}, test", look)])
            validation = (f"validation_{metric}", f"{name}, validation", look | _DOTTED)
            draw(ax, own, [validation], seeds=False)
        _baselines(ax, rows, metric)
    return layout.finished(figure)


def predictors(curves: pd.DataFrame, metric: str) -> Figure:
    """The KFAC posterior, sampled and linearised, as a model average and as one draw."""
    figure, cells = layout.study_panels(curves, f"test {METRICS[metric]}")
    looks = {
        "sampled": (LOOKS["kfac"], GIBBS),
        "linearised": (LINEARISED, GIBBS | {"color": style.SKY}),
    }
    for ax, rows in cells:
        for predictive, (average, gibbs) in looks.items():
            lines: list[Line] = [(f"test_{metric}", f"{predictive}, average", average)]
            if metric != "ece":
                lines.append((f"test_gibbs_{metric}", f"{predictive}, Gibbs", gibbs))
            draw(ax, of(rows, "kfac", predictive), lines, seeds=False)
        _baselines(ax, rows, metric)
    return layout.finished(figure)


def _baselines(ax: Axes, rows: pd.DataFrame, metric: str) -> None:
    lines = [(f"map_{metric}", "MAP", style.BASELINE | {"zorder": 1})]
    if metric != "error":  # rescaling the logits changes no decision
        lines.append((f"scaled_{metric}", "temperature scaling", SECOND_BASELINE))
    draw(ax, of(rows, "kfac"), lines, seeds=False)
    layout.metric_axis(ax, metric)


def best_lams(chosen: Mapping[str, pd.DataFrame]) -> Figure:
    """Each seed's best λ and the range that ties with it, from `choose` for each metric."""
    studies = list(next(iter(chosen.values()))["study"].unique())
    height = 1.3 + min(len(studies), 5)
    figure, axes = style.panels(1, len(chosen), width=8.2, height=height, sharey=True)
    for ax, (metric, table) in zip(axes[0], chosen.items(), strict=True):
        for place, (posterior, name) in enumerate(POSTERIORS.items()):
            rows, colour = of(table, posterior), LOOKS[posterior]["color"]
            groups = rows.groupby("study")["seed"]
            within = (groups.cumcount() + 0.5) / groups.transform("size")
            y = rows["study"].map(studies.index) + 0.28 * (place - 1.5 + within)
            ax.hlines(y, rows["warmest_tie"], rows["coldest_tie"], colour, linewidth=1, alpha=0.6)
            ax.plot(rows["best_lam"], y, "^so"[place], color=colour, markersize=3, label=name)
        for boundary in np.arange(len(studies) - 1) + 0.5:
            ax.axhline(boundary, color="0.85", linewidth=0.6)
        layout.lam_ticks(ax)
        ax.grid(False, axis="y")
        ax.set_xlabel(layout.LAM_LABEL)
        ax.set_title(f"by validation {METRICS[metric]}", fontsize="medium")
    axes[0, 0].set_yticks(range(len(studies)), [layout.TITLES[study] for study in studies])
    axes[0, 0].set_ylim(len(studies) - 0.5, -0.5)
    return with_legend(figure)


def pareto(fronts: pd.DataFrame) -> Figure:
    """Our Figure 5: test ECE against test error along λ, with each front's points filled."""
    figure, cells = layout.study_panels(fronts, "test ECE", "test error")
    for ax, rows in cells:
        for posterior, marker in zip(STANDARD, "so", strict=True):
            own, name = of(rows, posterior), POSTERIORS[posterior]
            look = {"color": LOOKS[posterior]["color"], "marker": marker, "markersize": 3.5}
            path = own["test_error"], own["test_ece"]
            ax.plot(*path, linewidth=0.6, alpha=0.6, mfc="white", label=f"{name}, each λ", **look)
            front = own[own["front"]].sort_values("test_error")
            ax.plot(front["test_error"], front["test_ece"], label=f"{name}, front", **look)
        first = rows.iloc[0]
        for baseline, marker, name in (("map", "+", "MAP"), ("scaled", "x", "temperature scaling")):
            point = first[f"{baseline}_error"], first[f"{baseline}_ece"]
            ax.plot(*point, marker, color="black", markersize=8, label=name)
        layout.metric_axis(ax, "ece")
        ax.set_xscale("log")
        low = rows["test_error"].min()
        ticks = [0.01, 0.1, 1] if low < 0.03 else [0.1, 0.3, 1] if low < 0.3 else [0.4, 0.6, 1]
        ax.set_xticks(ticks, [f"{tick:.0%}" for tick in ticks])
        ax.set_xticks([], minor=True)
    return layout.finished(figure)


def reliability(bins: pd.DataFrame) -> Figure:
    """Accuracy against confidence, for the baselines and the sampled KFAC posterior."""
    figure, cells = layout.study_panels(bins, "test accuracy", "confidence")
    lines: list[tuple[str, str, str, dict[str, Any]]] = [
        ("map", "none", "MAP", style.BASELINE | {"marker": "+"}),
        ("temperature_scaling", "none", "temperature scaling", style.BOUND | {"marker": "x"}),
        ("kfac", "bayes", "KFAC, λ = 1", GIBBS | {"marker": "s"}),
        ("kfac", "best", "KFAC, best λ", LOOKS["kfac"] | {"marker": "o"}),
    ]
    for ax, rows in cells:
        ax.plot([0, 1], [0, 1], color="0.8", linewidth=2.5, label="calibrated")
        rows = rows[(rows["predictive"] != "linearised") & (rows["count"] >= FEWEST_IN_BIN)]
        for predictor, choice, label, look in lines:
            own = rows[(rows["predictor"] == predictor) & (rows["choice"] == choice)]
            own, look = own.sort_values("bin"), {"linewidth": 1.1, "markersize": 3} | look
            ax.plot(own["confidence"], own["accuracy"], label=label, **look)
        ax.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    return layout.finished(figure)


def augmentation(curves: pd.DataFrame) -> Figure:
    """Our Figure 6: the errors with augmentation, beside those without where the run has them."""
    augmented = [study for study in curves["study"].unique() if study.endswith("_augmented")]
    if not augmented:
        raise ValueError("No study has augmentation. Run cifar10_augmented or cifar100_augmented.")
    figure, axes = style.panels(len(STANDARD), len(augmented), height=2.3, sharex=True)
    for (row, column), ax in np.ndenumerate(axes):
        posterior, study = STANDARD[row], augmented[column]
        rows, plain = of(curves, posterior), study.removesuffix("_augmented")
        own, twin = rows[rows["study"] == study], rows[rows["study"] == plain]
        draw(ax, own, [("test_error", "augmented, test", style.TEST)])
        validation = ("validation_error", "augmented, validation", style.TEST | _DOTTED)
        draw(ax, own, [validation, ("map_error", "augmented MAP", style.BASELINE)], seeds=False)
        if len(twin):
            draw(ax, twin, [("test_error", "not augmented, test", style.BOUND)])
        layout.lam_ticks(ax)
        layout.percent_axis(ax, 1.02)
        ax.set_title(f"{layout.TITLES[plain]}, {POSTERIORS[posterior]}", fontsize="medium")
        ax.set(xlabel=layout.LAM_LABEL if row else "", ylabel="" if column else "error")
    return with_legend(figure)
