"""Figures of the sampling study, from the tables of `sampling.summary`."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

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


def against_epochs(windows: pd.DataFrame, cycles: pd.DataFrame) -> Figure:
    """A row for each set-up. The training NLL shows best whether a chain has settled."""
    studies = windows["study"].unique()
    figure, axes = style.panels(len(studies), 3, height=2.7 + 0.7 / len(studies), sharex=True)
    colours = _colours(sorted(windows["lam"].unique()))
    middles = windows.assign(epoch=(windows["from_epoch"] + windows["to_epoch"]) / 2)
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
        row[1].yaxis.set_major_formatter(PercentFormatter(1, 0))
    return with_legend(figure, 3)


def against_lam(methods: pd.DataFrame) -> Figure:
    """The chains beside the methods that do not sample the posterior."""
    figure, axes = style.panels(1, 2, height=3.4)
    for ax, column, title in zip(axes[0], ("nll", "error"), ("NLL", "error"), strict=True):
        for method, look in _METHOD_LOOKS.items():
            rows = methods[methods["method"] == method].sort_values("lam")
            ax.plot(rows["lam"], rows[column], label=method, **look)
        style.lam_axis(ax)
        ax.set_xticks(lams := sorted(methods["lam"].unique()), [f"{lam:g}" for lam in lams])
        ax.minorticks_off()
        ax.set_title(f"Test {title}", fontsize="medium")
    if methods["nll"].max() > 4 * methods["nll"].min():  # A warm Gaussian would flatten the rest.
        log_axis(axes[0, 0])
    axes[0, 1].yaxis.set_major_formatter(PercentFormatter(1, 0))
    return with_legend(figure, 3)
