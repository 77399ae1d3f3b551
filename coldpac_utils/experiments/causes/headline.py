"""The README's figure, drawn from the stored results."""

import io

from coldpac_utils.experiments.causes import stored_results, summary, tables
from coldpac_utils.files import atomic_write, shipped_folder
from coldpac_utils.plots import causes as plots


def write_figure() -> None:
    """Write ``causes.png`` beside the shipped results."""
    image, curves = io.BytesIO(), summary.both_temperings(stored_results())
    plots.changes(curves, tables.HEADLINE).savefig(image, dpi=100)
    atomic_write(shipped_folder() / "causes.png", image.getvalue())
