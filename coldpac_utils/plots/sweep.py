"""The figures of one sweep and of one diagnosis."""

import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from coldpac_utils.plots import style

_LABELS = {"nll": "NLL", "error": "Error", "rmse": "RMSE", "ece": "ECE"}
_DOUBTS: dict[str, dict] = {
    "mixed": {"label": "Not mixed"},
    "resolved": {"label": "Too few draws", "marker": "v", "fillstyle": "none"},
}
_TEMPERINGS = {
    "likelihood": ("Tempering the likelihood", style.TEST),
    "posterior": ("Tempering the whole posterior", style.BOUND),
}


def plot(table: pd.DataFrame) -> Figure:
    """Draw what :func:`sweep` returns: a panel per metric, and the KL, against λ.

    Bands span two Monte Carlo standard errors, and a grey line marks the MAP. A triangle marks each
    λ that is unresolved, and a cross each at which chains have not mixed. If there is neither, a
    dot marks the model average's lowest value of each built-in metric. Samples have no KL.
    The figure shows itself in a notebook; elsewhere, call its ``savefig``.
    """
    needed = {"lam", "kl", "nll"}
    if not isinstance(table, pd.DataFrame) or table.empty or not needed <= set(table.columns):
        raise ValueError("table must be what sweep returns, with the columns lam, kl and nll.")
    table = table.sort_values("lam")
    if unresolved := table.attrs.get("unresolved"):
        table["resolved"] = ~table["lam"].isin(unresolved)
    of_map = table.attrs.get("map", {})
    metrics = [name for name in _LABELS | of_map if name in table]
    has_kl = bool(table["kl"].notna().any())
    count = len(metrics) + has_kl
    shape = (1, count) if count < 4 else (math.ceil(count / 2), 2)
    figure, grid = style.panels(*shape, height=2.5, sharex=True)
    axes = grid.flat[: len(metrics)]
    for spare in grid.flat[count:]:
        spare.remove()
    for ax, name in zip(axes, metrics, strict=True):
        _curve(ax, table, name, "Model average", style.TEST)
        if f"gibbs_{name}" in table:
            _curve(
                ax, table, f"gibbs_{name}", "One draw (Gibbs)", style.RISK | {"color": style.BLUE}
            )
        if name in of_map:
            _level(ax, table, of_map[name], "MAP", style.BASELINE)
        # We cannot know whether the user's own metric should be low.
        if not _marked_doubts(ax, table, name) and name in _LABELS:
            best = table.iloc[table[name].argmin()]
            ax.plot(best["lam"], best[name], "o", color=style.TEST["color"], markersize=5)
        ax.set_ylabel(_LABELS.get(name, name), parse_math=False)
    if has_kl:
        grid.flat[count - 1].plot(table["lam"], table["kl"], marker=".", **style.KL)
        grid.flat[count - 1].set_ylabel("KL to the prior (nats)")
    for at, ax in enumerate(grid.flat[:count]):
        style.lam_axis(ax, label=(lowest := at >= count - shape[1]))
        ax.tick_params(labelbottom=lowest)
        low, high = ax.dataLim.intervaly
        if low > 0 and high > 20 * low:
            ax.set_yscale("log")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    return figure


def plot_diagnosis(table: pd.DataFrame) -> Figure:
    """A panel per predictive. A dot marks the chosen setting, unless another is unresolved."""
    figure, [axes] = style.panels(1, 2, height=3.3, sharex=True, sharey=True)
    grading = table[table.rows == "grading"]
    baselines = grading[grading.lam.isna()]
    for ax, predictive in zip(axes, ("sampled", "linearised"), strict=True):
        own = grading[grading.method == predictive]
        for tempering, (label, look) in _TEMPERINGS.items():
            _curve(ax, own[own.tempering == tempering], "nll", label, look)
        for row, look in zip(baselines.itertuples(), (style.BASELINE, style.MOMENT), strict=True):
            _level(ax, own, row.nll, row.method[0].upper() + row.method[1:], look)
        if not _marked_doubts(ax, own, "nll"):
            ax.plot(own.lam[own.chosen], own.nll[own.chosen], "o", color="black", markersize=5)
        ax.set_title(f"{predictive.capitalize()} predictive", fontsize="medium")
        style.lam_axis(ax)
    # Warm draws can be thousands of nats worse, which would flatten all that matters.
    low, high = grading.nll.min(), max(grading[grading.lam == 1].nll.max(), baselines.nll.max())
    if low > 0 and high > 5 * low:
        axes[0].set(yscale="log", ylim=(low / 1.3, 2 * high))
        axes[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes[0].yaxis.set_major_formatter("{x:g}")
        axes[0].yaxis.set_minor_formatter(NullFormatter())
    elif low < high < math.inf:
        axes[0].set_ylim(low - (high - low) / 5, 2 * high - low)
    axes[0].set_ylabel("NLL on the grading rows")
    entries = max((ax.get_legend_handles_labels() for ax in axes), key=lambda both: len(both[0]))
    figure.legend(*entries, loc="outside upper center", ncols=2, frameon=False)
    return figure


def _marked_doubts(ax: Axes, table: pd.DataFrame, name: str) -> bool:
    """Mark the rows that cannot be ranked, and say whether there are any."""
    doubts = [flag for flag in _DOUBTS if flag in table and not table[flag].all()]
    for flag in doubts:
        poor = table[~table[flag]]
        ax.plot(poor["lam"], poor[name], **style.NOT_MIXED | _DOUBTS[flag])
    return bool(doubts)


def _level(ax: Axes, table: pd.DataFrame, value: float, label: str, look: dict) -> None:
    ax.plot([table["lam"].min(), table["lam"].max()], [value, value], label=label, **look)


def _curve(ax: Axes, table: pd.DataFrame, column: str, label: str, look: dict) -> None:
    values = table[column]
    ax.plot(table["lam"], values, label=label, marker=".", markersize=3, **look)
    if f"{column}_se" in table:
        margin = 2 * table[f"{column}_se"]
        lower = (values - margin).clip(lower=values.min() / 2 if values.min() > 0 else None)
        ax.fill_between(table["lam"], lower, values + margin, color=look["color"], alpha=0.2, lw=0)
