"""The figure of the coverage simulation."""

import pandas as pd
from matplotlib.figure import Figure

from coldpac_utils.plots import style

_LOOKS = {
    "catoni": ("Catoni's certificate", style.SKY, "s"),
    "maurer": ("Maurer's certificate", style.BLUE, "o"),
    "invalid": ("Invalid: the prior saw the sample", style.VERMILION, "x"),
}


def bounds_against_risks(trials: pd.DataFrame) -> Figure:
    figure, [[ax]] = style.panels(height=3.4)
    for name, (label, color, marker) in _LOOKS.items():
        rows = trials[trials["name"] == name]
        ax.plot(rows["risk"], rows["bound"], marker, color=color, markersize=4, label=label)
    ends = [0.9 * trials["risk"].min(), 1.1 * trials["risk"].max()]
    ax.plot(ends, ends, label="Bound = risk", **style.BASELINE)
    ax.set(xscale="log", yscale="log", xlabel="True Gibbs risk", ylabel="Bound")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "235" else "")
    figure.legend(loc="outside right center", frameon=False)
    return figure
