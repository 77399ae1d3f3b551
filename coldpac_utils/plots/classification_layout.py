"""A panel per study, for the classification figures."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter

from coldpac_utils.plots import seeds, style

TITLES = {
    "digits": "Digits (8 × 8)",
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "svhn": "SVHN",
    "cifar10_augmented": "CIFAR-10 (aug.)",
    "cifar100_augmented": "CIFAR-100 (aug.)",
    "own": "Your run",
}
POSTERIORS = {"catoni": "Catoni", "isotropic": "isotropic", "kfac": "KFAC"}
CONVENTIONS = {"appendix": "appendix", "authors": "authors' code", "posterior": "whole posterior"}
METRICS = {"error": "error", "nll": "NLL", "ece": "ECE"}
LOOKS: dict[str, dict[str, Any]] = {
    "catoni": {"color": style.PURPLE, "linestyle": "-."},
    "isotropic": {"color": style.GREEN, "linestyle": "-"},
    "kfac": style.TEST,
}
LAM_LABEL = "λ (colder →)"
AUTHORS_LABEL = f"authors' {LAM_LABEL}"
_COLUMNS = 3
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def power(value: float) -> str:
    """Write a power of ten, or a point between two, as plain text.

    >>> power(1e-4), power(1), power(10), power(10**2.5)
    ('10⁻⁴', '1', '10', '3×10²')
    """
    digit, exponent = f"{value:.0e}".split("e")
    if 1 <= value < 100:
        return f"{value:.0f}"
    return f"{digit + '×' if digit != '1' else ''}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"


def study_panels(
    table: pd.DataFrame, quantity: str, x_label: str = LAM_LABEL
) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    """Return a figure with a panel per study, and each panel with its rows."""
    studies = list(table["study"].unique())
    columns = 2 if len(studies) == 4 else min(len(studies), _COLUMNS)
    rows = math.ceil(len(studies) / columns)
    width, height = (7.5, 2.6) if rows > 1 else (min(3 + 2.2 * columns, 7.5), 3.3)
    figure, axes = style.panels(rows, columns, width=width, height=height)
    for spare in axes.flat[len(studies) :]:
        spare.set_axis_off()
    for index, (ax, study) in enumerate(zip(axes.flat, studies, strict=False)):
        ax.set_title(TITLES[study], fontsize="medium")
        ax.tick_params(labelsize="small")
        ax.set_ylabel(quantity if index % columns == 0 else "")
        ax.set_xlabel(x_label if index + columns >= len(studies) else "")
        if x_label in (LAM_LABEL, AUTHORS_LABEL):
            lam_ticks(ax)
    cells = zip(axes.flat, studies, strict=False)
    return figure, ((ax, table[table["study"] == study]) for ax, study in cells)


def lam_ticks(ax: Axes) -> None:
    style.lam_axis(ax, label=False)
    ax.tick_params(labelsize="small")
    ax.xaxis.set_major_locator(LogLocator(numticks=5))
    ax.xaxis.set_major_formatter(lambda tick, _: power(tick))
    ax.xaxis.set_minor_locator(NullLocator())


def power_ticks(ax: Axes, ticks: list[float]) -> None:
    """Make x logarithmic. Plain labels draw several times faster than typeset ones."""
    ax.set_xscale("log")
    ax.set_xticks(ticks, [power(tick) for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())


def metric_axis(ax: Axes, metric: str) -> None:
    """Make y logarithmic, in percent for a rate."""
    seeds.log_axis(ax)
    low, high = ax.get_ylim()
    ax.yaxis.get_major_locator().set_params(  # type: ignore[call-arg]
        subs=(1,) if high > 300 * low else (1, 3) if high > 40 * low else (1, 2, 5), numticks=99
    )
    if high < 4 * low:
        ax.yaxis.get_major_locator().set_params(subs=(1, 1.5, 2, 3, 4, 6, 8))  # type: ignore[call-arg]
    ax.yaxis.set_major_formatter("{x:g}" if metric == "nll" else lambda y, _: f"{100 * y:g}%")


def excess_axis(ax: Axes, metric: str, holding: float = 0) -> None:
    """For a score less the MAP's: linear near zero, where the gains are, and logarithmic beyond.

    Scores that are hundreds of times the gains are cut off, but never those up to `holding`.
    """
    near = 0.1 if metric == "nll" else 0.02
    ax.axhline(0, zorder=1, **style.BASELINE)
    low, high = ax.dataLim.intervaly
    ax.set_yscale("symlog", linthresh=near, linscale=1)
    top = max(100 * near, 3 * holding)
    ax.set_ylim(min(1.2 * low, -near / 2), min(max(1.3 * high, near), top))
    ticks = near * np.array([-5, -1, -0.5, 0, 0.5, 1, 5, 25])
    if ax.get_ylim()[1] > 100 * near:  # A longer axis has room for fewer ticks.
        ticks = near * np.array([-1, 0, *10.0 ** np.arange(12)])
    ax.yaxis.set_minor_locator(NullLocator())
    low, high = ax.get_ylim()
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    scale = 1 if metric == "nll" else 100
    ax.set_yticks(ticks, [f"{scale * tick:g}".replace("-", "−") for tick in ticks])


def percent_axis(ax: Axes, top: float) -> None:
    ax.set_ylim(0, top)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def finished(figure: Figure) -> Figure:
    """Put the legend in a spare panel, or else under the panels."""
    spare = [ax for ax in figure.axes if not ax.axison]
    if not spare:
        return seeds.with_legend(figure, columns=3 if figure.get_figwidth() > 6 else 2)
    legend = spare[-1].legend(
        *seeds.legend_entries(figure),
        loc="center left",
        bbox_to_anchor=(-0.27, 0.5),
        frameon=False,
        fontsize="small",
    )
    legend.set_in_layout(False)
    return figure
