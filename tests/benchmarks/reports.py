"""The whole `coldpac report` command on a synthetic table, at two sizes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil


def synthetic(count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(count, 8)).round(3)).add_prefix("x")
    table["kind"] = rng.choice(list("abcdef"), count)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=count), "D")
    signal = table.x0 * table.x1 + np.sin(2 * table.x2) + (table.kind == "a")
    return table.assign(y=(signal + rng.normal(0, 0.3, count)).round(3))


def _resident(process):
    try:
        return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
    except psutil.Error:
        return 0


def report_rows():
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            synthetic(count).to_csv(Path(folder, "t.csv"), index=False)
            code = "import sys; from coldpac_utils.publishing.cli import main; sys.exit(main())"
            command = [sys.executable, "-c", code, "report", os.path.join(folder, "t.csv")]
            start, peak = time.perf_counter(), 0
            process = psutil.Popen(
                [*command, "--target", "y", "--out", folder], stderr=subprocess.DEVNULL
            )
            while process.poll() is None:
                peak = max(peak, _resident(process))
                time.sleep(0.2)
            assert process.returncode == 0
            yield {"rows": count, "seconds": time.perf_counter() - start, "megabytes": peak / 2**20}
