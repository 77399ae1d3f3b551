"""The benchmarks' tables. Timings are no pure function of a unit, so they are kept apart."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from coldpac_utils.experiments import provenance
from coldpac_utils.experiments.formats import decode_table, encode_table
from coldpac_utils.files import atomic_write, shipped_folder

FORMAT_VERSION = 1


def write(
    results: Path, name: str, table: pd.DataFrame, code: dict[str, Any], seconds: float
) -> None:
    """Save one benchmark's table and its provenance under `results`."""
    dataset = "diamonds" if "diamonds" in name else "fashion_mnist"
    content, types = encode_table(table, dataset=dataset, seed=0)
    record = {
        "format_version": FORMAT_VERSION,
        "columns": types,
        "seconds": round(seconds, 1),
        "code": code,
        "versions": provenance.describe_versions(),
        "hardware": provenance.describe_hardware("cpu"),
    }
    atomic_write(results / "speed" / f"{name}.csv", content)
    atomic_write(results / "speed" / f"{name}.json", json.dumps(record, indent=1).encode() + b"\n")


def read(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return a table that comes with the book, and its provenance."""
    folder = shipped_folder() / "speed"
    record = json.loads((folder / f"{name}.json").read_bytes())
    return decode_table((folder / f"{name}.csv").read_bytes(), record["columns"]), record
