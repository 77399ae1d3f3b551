"""Figures of the study of causes. Curves are means over tasks, from `causes.summary`."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coldpac_utils.plots import style
from coldpac_utils.plots.seeds import with_legend

TITLES = {
    "tiny": "tiny",
    "control": "control",
    "curated": "curated",
    "curated_noisy": "curated, then noisy",
    "noisy": "noisy labels",
    "tight_prior": "narrow prior",
    "wide_prior": "wide prior",
    "heavy_tails": "heavy tails",
    "curated_few": "curated, n = 25",
    "curated_many": "curated, n = 400",
    "unaugmented": "not augmented",
    "augmented": "augmented",
    "abalone": "Abalone",
    "abalone_unit_noise": "Abalone, noise 1",
    "mnist": "MNIST",
    "mnist_augmented": "MNIST, shifted",
}
METHODS = {"hmc": "exact (HMC)", "isotropic": "isotropic", "diagonal": "diagonal", "kfac": "KFAC"}
_TEMPERED = {"likelihood": "Likelihood tempered", "posterior": "Whole posterior tempered"}
_LOOKS: list[dict[str, Any]] = [
    {"color": "black"},
    style.BOUND | {"linestyle": "--"},
    style.KL,
    style.TEST | {"linestyle": (0, (1, 1))},
]
_METHOD_LOOKS = dict(zip(METHODS, _LOOKS, strict=True))
_HIGHEST_CHANGE = 0.15  # nats: the warm and cold ends would flatten the minima
_SHARED_CHANGE = (-0.09, 0.12)


def _curve(ax: Axes, rows: pd.DataFrame, column: str, label: str, look: dict[str, Any]) -> None:
    """A ring marks a λ at which some tasks' chains have not mixed, and a cross one where most."""
    ax.plot(rows["lam"], rows[column], label=label, **look)
    some, most = rows[rows["mixed"].between(0.5, 1, "left")], rows[rows["mixed"] < 0.5]
    ring: dict[str, Any] = {"marker": "o", "markerfacecolor": "white", "markersize": 4}
    for part, marker in ((some, ring), (most, {})):
        ax.plot(part["lam"], part[column], **style.NOT_MIXED | {"color": look["color"]} | marker)


def _finish(ax: Axes, title: str, y_label: str) -> None:
    style.lam_axis(ax)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_title(title, fontsize="medium")
    ax.set_ylabel(y_label)


def changes(curves: pd.DataFrame, panels: Mapping[str, Sequence[str]]) -> Figure:
    """A panel for each group of set-ups and each tempering: the test NLL's change from λ = 1."""
    cells = list(product(curves["tempering"].unique(), panels))
    columns = min(2, len(cells))
    figure, axes = style.panels(
        math.ceil(len(cells) / 2), columns, width=3.75 * columns + 0.5, height=3.6
    )
    for spare in axes.flat[len(cells) :]:
        spare.remove()
    for ax, (tempering, title) in zip(axes.flat, cells, strict=False):
        shown = curves[(curves["tempering"] == tempering) & (curves["lam"] >= 0.1)]
        for study, look in zip(panels[title], _LOOKS, strict=False):
            rows = shown[shown["study"] == study]
            if len(rows):
                _curve(ax, rows, "change", TITLES[study], look)
                band = (rows["change"] + sign * rows["margin"] for sign in (-1, 1))
                ax.fill_between(rows["lam"], *band, color=look["color"], alpha=0.12, linewidth=0)
        if len(cells) > len(panels):  # The two temperings share their axes, to be compared by eye.
            ax.set(xlim=(0.09, 11), ylim=_SHARED_CHANGE)
            title = f"{_TEMPERED[tempering]}\n{title}"
        else:
            low, high = ax.dataLim.intervaly
            ax.set_ylim(min(1.1 * low, -0.02), min(high, max(_HIGHEST_CHANGE, -low)))
        _finish(ax, title, "test NLL, less that at λ = 1")
        # The curves cross every corner of a panel, so its legend goes underneath.
        ax.legend(
            fontsize="small",
            loc="upper center",
            bbox_to_anchor=(0.5, -0.22),
            ncols=2,
            frameon=False,
        )
    return figure


def beside_laplace(curves: pd.DataFrame) -> Figure:
    """A row for each set-up, with the sampled Laplace posteriors left and the linearised right."""
    studies = curves[curves["structure"] != "hmc"]["study"].unique()
    figure, axes = style.panels(
        len(studies), 2, height=2.3 + 0.7 / len(studies), sharey="row", sharex=True
    )
    for study, pair in zip(studies, axes, strict=True):
        rows = curves[(curves["study"] == study) & (curves["lam"] >= 0.1)]
        for ax, predictive in zip(pair, ("sampled", "linearised"), strict=True):
            shown = rows[(rows["predictive"] == predictive) | (rows["structure"] == "hmc")]
            for name, own in shown.groupby("structure", sort=False):
                _curve(ax, own, "value", METHODS[str(name)], _METHOD_LOOKS[str(name)])
            _finish(ax, f"{TITLES[study]}, {predictive}", "test NLL")
            ax.label_outer()
        least, at_one = rows["value"].min(), rows[rows["lam"] == 1]["value"].max()
        pair[0].set_ylim(least - 0.1 * (at_one - least), least + 1.6 * (at_one - least))
    return with_legend(figure)


def estimates(means: pd.DataFrame) -> Figure:
    """A row for each set-up: the KL, and the bound above the Gibbs test error that it is about."""
    studies = means["study"].unique()
    figure, axes = style.panels(len(studies), 2, height=2.3 + 0.7 / len(studies), sharex=True)
    for study, (kl, bound) in zip(studies, axes, strict=True):
        for name, rows in means[means["study"] == study].groupby("structure", sort=False):
            label, look = METHODS[str(name)], _METHOD_LOOKS[str(name)]
            _curve(kl, rows, "kl", label, look)
            _curve(bound, rows, "bound", label, look)
            if name == "hmc":
                _curve(bound, rows, "gibbs_error", "test error, exact", {"color": style.PURPLE})
        _finish(kl, f"{TITLES[study]}: KL", "nats")
        _finish(bound, f"{TITLES[study]}: the bound", "Gibbs error")
        bound.set_ylim(0, 1.02)
    for ax in axes[:-1].flat:
        ax.set_xlabel("")
    return with_legend(figure, 3)
