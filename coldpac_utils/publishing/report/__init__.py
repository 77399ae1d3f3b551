"""``coldpac report``: the study on a user's table, run under papermill."""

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

CERTIFICATES = ("certificate.json", "certificate-by-class.json")
FILES = ("report.html", "results.csv", *CERTIFICATES, "predictor.json", "predictor.safetensors")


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
    notebook = jupytext.read(Path(__file__).with_name("notebook.md"), fmt="md:myst")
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
    from coldpac_utils.publishing.report.page import page  # loads matplotlib

    (out / "report.html").write_text(page(table, findings, name, seed), "utf-8", "replace")
    sweeps = findings.sweeps.assign(chosen=findings.sweeps.lam == findings.lam)
    sweeps.to_csv(out / "results.csv", index=False, float_format="%.6g", lineterminator="\n")
    for certificate, file in zip(findings.certificates, CERTIFICATES, strict=False):
        certificate.save(out / file)
