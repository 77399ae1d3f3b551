"""``coldpac report``: the study on a user's table, run under papermill."""

import hashlib
import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jupytext

from coldpac_utils.own_table.spelling import Spelling
from coldpac_utils.own_table.table_findings import Findings
from coldpac_utils.own_table.user_table import UserTable, load_user_table
from coldpac_utils.publishing import PublishingError
from coldpac_utils.publishing.destination import Destination
from coldpac_utils.publishing.execute import Job, execute
from coldpac_utils.publishing.terminal import say

FILES = (
    "report.html",
    "results.csv",
    "certificate.json",
    "predictor.json",
    "predictor.safetensors",
)
CERTIFICATE_VERSION = 1


def report(
    file: Path,
    target: str,
    out: Path,
    *,
    task: str | None,
    spelling: Spelling,
    seed: int,
    group: str | None = None,
) -> Path:
    """Write the report's `FILES` to `out`, or none of them, and return the page."""
    destination = Destination(out, "report")
    destination.check(FILES)
    # This refuses a bad table before torch loads.
    if doubt := load_user_table(file, target, task, spelling, seed, group).subjects.doubt:
        say(f"The report will give no guarantee. {doubt}")
    notebook = jupytext.read(Path(__file__).with_name("report_notebook.md"), fmt="md:myst")
    with tempfile.TemporaryDirectory(prefix="coldpac-") as scratch:
        given: dict[str, Any] = {
            "file": str(file.resolve()),
            "target": target,
            "task": task,
            "seed": seed,
        }
        given |= {"group": group, "spelling": json.loads(json.dumps(asdict(spelling)))}
        try:
            execute([Job("report", notebook, given | {"out": scratch})])
        except PublishingError as error:
            raise PublishingError(" ".join(str(error).split())) from error
        destination.publish(Path(scratch))
    return out / FILES[0]


def write_report(table: UserTable, findings: Findings, name: str, seed: int, out: Path) -> None:
    """Write the other files beside a saved predictor.

    The CSV holds no text from the user's file, so a spreadsheet finds no formula in it.
    """
    from coldpac_utils.publishing.report_page import assumptions, page  # loads matplotlib

    (out / "report.html").write_text(page(table, findings, name, seed), "utf-8", "replace")
    sweeps = findings.sweeps.assign(chosen=findings.sweeps.lam == findings.lam)
    sweeps.to_csv(out / "results.csv", index=False, float_format="%.6g", lineterminator="\n")
    if findings.overall is None:
        return
    held_out = table.rows["held_out"]
    digests = {file: (out / file).read_bytes() for file in FILES[-2:]}
    digests["held_out"] = table.x[held_out].tobytes() + table.y[held_out].tobytes()
    certificate = {
        "format": "coldpac table report",
        "format_version": CERTIFICATE_VERSION,
        "target": table.target.name,
        "loss": "error" if table.target.kind == "class" else "clipped",
        "cap": findings.cap,
        "overall": findings.overall._asdict(),
        "by_class": {label: bound._asdict() for label, bound in findings.by_class.items()},
        "choices": table.subjects.choices,
        "seed": seed,
        "assumptions": assumptions(table),
        "sha256": {key: hashlib.sha256(content).hexdigest() for key, content in digests.items()},
    }
    (out / "certificate.json").write_text(json.dumps(certificate, indent=1), "utf-8")
