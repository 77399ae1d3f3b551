"""The figure of one sweep."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coldpac_utils.plots import style

_LABELS = {"nll": "NLL", "error": "Error", "rmse": "RMSE", "ece": "ECE"}


def plot(table: pd.DataFrame) -> Figure:
    """Draw what :func:`sweep` returns: a panel per metric, and the KL, against λ.

    Bands span two Monte Carlo standard errors, and a dot marks the model average's lowest value.
    The figure shows itself in a notebook; elsewhere, call its ``savefig``.
    """
    needed = {"lam", "kl", "nll"}
    if not isinstance(table, pd.DataFrame) or table.empty or not needed <= set(table.columns):
        raise ValueError("table must be what sweep returns, with the columns lam, kl and nll.")
    table = table.sort_values("lam")
    metrics = [name for name in _LABELS if name in table]
    shape = (2, 2) if len(metrics) == 3 else (1, len(metrics) + 1)
    figure, grid = style.panels(*shape, height=2.5, sharex=True)
    *axes, kl_axis = grid.flat
    for ax, name in zip(axes, metrics, strict=True):
        _curve(ax, table, name, "Model average", style.TEST)
        if f"gibbs_{name}" in table:
            _curve(ax, table, f"gibbs_{name}", "One draw (Gibbs)", style.RISK)
        best = table.iloc[table[name].argmin()]
        ax.plot(best["lam"], best[name], "o", color=style.TEST["color"], markersize=5)
        ax.set_ylabel(_LABELS[name])
    kl_axis.plot(table["lam"], table["kl"], marker=".", **style.KL)
    kl_axis.set_ylabel("KL to the prior (nats)")
    for ax in grid.flat:
        style.lam_axis(ax, label=ax in grid[-1])
        low, high = ax.dataLim.intervaly
        if low > 0 and high > 20 * low:
            ax.set_yscale("log")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    return figure


def _curve(ax: Axes, table: pd.DataFrame, column: str, label: str, look: dict) -> None:
    values = table[column]
    ax.plot(table["lam"], values, label=label, marker=".", markersize=3, **look)
    if f"{column}_se" in table:
        margin = 2 * table[f"{column}_se"]
        lower = (values - margin).clip(lower=values.min() / 2 if values.min() > 0 else None)
        ax.fill_between(table["lam"], lower, values + margin, color=look["color"], alpha=0.2, lw=0)
