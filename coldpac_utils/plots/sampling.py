"""Figures of the sampling study, from the tables of `sampling.summary`."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from coldpac_utils.plots import style
from coldpac_utils.plots.seeds import SECOND_BASELINE, log_axis, with_legend

_KINDS = {
    "augmented": "augmented",
    "plain": "not augmented",
    "likelihood": "likelihood tempered",
    "cure": "another prior",
    "gentle": "a third of the step",
}
TITLES = {
    f"{prefix}_{kind}": f"{network}, {title}"
    for prefix, network in {"small": "Five layers", "resnet": "ResNet-20"}.items()
    for kind, title in _KINDS.items()
}
_WARM, _COLD = (style.VERMILION, style.ORANGE), (style.SKY, style.BLUE, style.GREEN, style.PURPLE)
_VARIED = {"likelihood": style.GREEN, "cure": style.VERMILION, "gentle": style.ORANGE}
_METHOD_LOOKS: dict[str, dict[str, Any]] = {
    "chains": {"color": "black", "marker": "o", "markersize": 4},
    "Laplace, sampled": style.TEST,
    "Laplace, linearised": style.KL,
    "SGD": style.BASELINE,
    "deep ensemble": SECOND_BASELINE,
}


def chain_name(lam: float, start: str) -> str:
    """Name a chain by its λ, and by its start unless that is the untrained network.

    >>> chain_name(1.0, "cold"), chain_name(0.3, "untrained")
    ('λ = 1, from cold', 'λ = 0.3')
    """
    return f"λ = {lam:g}" + ", from cold" * (start == "cold")


def _colours(lams: list[float]) -> dict[float, str]:
    """Bayes' rule is black, and the colours run outward from it."""
    warm, cold = [lam for lam in lams[::-1] if lam < 1], [lam for lam in lams if lam > 1]
    sides = (warm, _WARM), (cold, _COLD)
    found = {lam: hues[at % len(hues)] for side, hues in sides for at, lam in enumerate(side)}
    return found | {1.0: "black"}


def _in_percent(ax: Axes) -> None:
    """Ticks 2.5% apart would be rounded to uneven labels."""
    ax.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.3g}%"))


def _at_middles(windows: pd.DataFrame) -> pd.DataFrame:
    return windows.assign(epoch=(windows["from_epoch"] + windows["to_epoch"]) / 2)


def against_epochs(windows: pd.DataFrame, cycles: pd.DataFrame) -> Figure:
    """A row for each set-up. The training NLL shows best whether a chain has settled."""
    studies = windows["study"].unique()
    figure, axes = style.panels(len(studies), 3, height=2.7 + 0.7 / len(studies))
    colours = _colours(sorted(windows["lam"].unique()))
    middles = _at_middles(windows)
    panels = [
        (middles, "nll", "Test NLL"),
        (middles, "error", "Test error"),
        (cycles, "train_nll", "Training NLL of one draw"),
    ]
    for study, row in zip(studies, axes, strict=True):
        for ax, (table, column, title) in zip(row, panels, strict=True):
            for (lam, start), rows in table[table["study"] == study].groupby(["lam", "start"]):
                means, name = rows.groupby("epoch")[column].mean(), chain_name(lam, start)  # type: ignore[arg-type]
                dash = "--" if start == "cold" else "-"
                ax.plot(means, dash, color=colours[lam], linewidth=1.3, label=name)  # type: ignore[index]
            set_up = f"{TITLES.get(study, study)}\n" * (len(studies) > 1)
            ax.set_title(set_up + title, fontsize="medium")
            ax.set(xlabel="epoch", xlim=(0, cycles["epoch"].max()))
        _in_percent(row[1])
    return with_legend(figure, 3)


def variations(windows: pd.DataFrame) -> Figure:
    """Chains that differ in one way, in colour, over those of their base in grey."""
    figure, axes = style.panels(1, 2, height=3.6, sharex=True)
    chains = _at_middles(windows).groupby(["study", "lam", "start"], sort=False)
    for (study, lam, start), rows in chains:
        name, kind = chain_name(lam, start), str(study).partition("_")[2]  # type: ignore[arg-type]
        dash = "--" if start == "cold" else "-" if lam == 1 else "-."
        look: dict[str, Any] = {"color": style.GREY, "label": name}
        if kind in _VARIED:
            look = {"color": _VARIED[kind], "label": f"λ = {lam:g}, {_KINDS[kind]}", "marker": "."}
        for ax, column in zip(axes[0], ("nll", "error"), strict=True):
            ax.plot(rows.groupby("epoch")[column].mean(), dash, linewidth=1.3, **look)
    for ax, title in zip(axes[0], ("NLL", "error"), strict=True):
        ax.set_title(f"Test {title}", fontsize="medium")
        ax.set(xlabel="epoch", xlim=(0, windows["to_epoch"].max()))
    _in_percent(axes[0, 1])
    return with_legend(figure, 2)


def against_lam(methods: pd.DataFrame) -> Figure:
    """The chains beside the methods that do not sample the posterior, in a row for each set-up."""
    studies = methods["study"].unique()
    figure, axes = style.panels(len(studies), 2, height=2.7 + 0.7 / len(studies))
    for study, row in zip(studies, axes, strict=True):
        own = methods[methods["study"] == study]
        for ax, column, title in zip(row, ("nll", "error"), ("NLL", "error"), strict=True):
            for method, look in _METHOD_LOOKS.items():
                rows = own[own["method"] == method].sort_values("lam")
                ax.plot(rows["lam"], rows[column], label=method, **look)
            style.lam_axis(ax)
            ax.set_xticks(lams := sorted(own["lam"].unique()), [f"{lam:g}" for lam in lams])
            ax.minorticks_off()
            set_up = f"{TITLES.get(study, study)}\n" * (len(studies) > 1)
            ax.set_title(f"{set_up}Test {title}", fontsize="medium")
        if own["nll"].max() > 4 * own["nll"].min():  # A warm Gaussian would flatten the rest.
            log_axis(row[0])
        _in_percent(row[1])
    return with_legend(figure, 3)
