"""The picture that opens the book."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from coldpac_utils.plots import style


def cooling(
    data: tuple[np.ndarray, np.ndarray],
    grid: np.ndarray,
    draws: Mapping[str, np.ndarray],
    curves: pd.DataFrame,
) -> Figure:
    """Above, networks drawn at each temperature; below, a regression study's curves against λ.

    Args:
        draws: By title, the outputs on `grid`, shaped (draws, points).
    """
    figure, axes = style.panels(2, len(draws), height=2.35, sharey="row")
    for ax, (title, outputs) in zip(axes[0], draws.items(), strict=True):
        ax.plot(grid, outputs.T, color=style.SKY, linewidth=0.7, alpha=0.6)
        ax.plot(*data, ".", color="black", markersize=4)
        ax.set(title=title, ylim=(-2.6, 2.6), xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
    for ax in axes[1]:
        ax.remove()
    ax = figure.add_subplot(axes[0, 0].get_gridspec()[1, :])
    ax.spines[["top", "right"]].set_visible(False)
    median = curves.groupby("lam")[["test_nll", "test_gibbs_nll"]].median()
    ax.plot(median["test_gibbs_nll"], label="one drawn network", **style.RISK)
    ax.plot(median["test_nll"], label="the average of 100", linewidth=2, **style.TEST)
    best, warmest = median["test_nll"].idxmin(), median["test_nll"].iloc[0]
    lowest = median["test_nll"].min()
    ax.plot(best, lowest, "o", color=style.TEST["color"])
    span = warmest - lowest
    ax.set(ylim=(lowest - 0.15 * span, warmest + 0.3 * span), ylabel="Test NLL on Diamonds")
    style.lam_axis(ax)
    ax.annotate(
        "Bayes",
        (1, 0.04),
        xycoords=("data", "axes fraction"),
        xytext=(-4, 0),
        textcoords="offset points",
        ha="right",
        color=style.GREY,
    )
    ax.legend(frameon=False)
    return figure
