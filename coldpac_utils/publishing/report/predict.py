"""``coldpac predict``: applies a report's predictor to a file, and writes a CSV."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from coldpac_utils.guest import import_quietly
from coldpac_utils.own_table.spelling import Spelling
from coldpac_utils.publishing.destination import Destination
from coldpac_utils.publishing.terminal import say

_FORMULA_STARTS = ("=", "+", "-", "@")


def predict(report: Path, file: Path, out: Path, spelling: Spelling) -> int:
    """Write a row for each row of `file`, and return how many there are."""
    destination = Destination(out.parent, f"predict-{out.name}")
    destination.check([out.name])
    folder = report.parent if report.is_file() else report
    predictor = import_quietly("coldpac_utils.own_table.predictor").load_predictor(folder)
    table, troubles = predictor.predict_with_troubles(file, spelling)
    notes = np.full(len(table), "", dtype=object)
    for trouble in troubles:
        say(str(trouble))
        notes[trouble.where] += f"Column “{trouble.cells.name}” is {trouble.what}. "
    table = table.assign(
        prediction=table.prediction.map(_as_text), notes=[note.strip() for note in notes]
    )
    with tempfile.TemporaryDirectory(prefix="coldpac-") as scratch:
        # Excel takes a file for UTF-8 only if it has the byte-order mark.
        table.to_csv(Path(scratch, out.name), encoding="utf-8-sig", lineterminator="\n")
        destination.publish(Path(scratch))
    return len(table)


def _as_text(label: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    return f"'{label}" if isinstance(label, str) and label.startswith(_FORMULA_STARTS) else label
