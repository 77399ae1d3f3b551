"""The search for tight certificates as units of work: one per data set, route and seed."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from coldpac_utils.experiments.tight.agreement import AGREEMENT
from coldpac_utils.experiments.tight.protocol import PROFILES, ROUTES, STUDIES
from coldpac_utils.files import atomic_write
from coldpac_utils.runs import Results, Stage, Study, Unit, deferred
from coldpac_utils.runs.executors import is_shipped, read_shipped
from coldpac_utils.runs.formats import DIGITS

STAGES = {"certificate": Stage(deferred(f"{__name__}.compute:compute"), version=2)}


def units(
    profile: str = "cpu", datasets: Sequence[str] | None = None, seeds: Sequence[int] | None = None
) -> list[Unit]:
    """Return the units of a profile, for its own data sets and seeds unless others are given."""
    scale, found = PROFILES[profile], []
    for seed in seeds or scale.seeds:
        for study in datasets or scale.studies:
            dataset, classes = STUDIES[study]
            for route, settings in ROUTES[study].items():
                config = {"study": study, "classes": classes, "route": route} | settings
                config["passes"] = settings["passes"] * scale.more_draws
                found.append(Unit(STUDY, "certificate", dataset, seed, config))
    return found


def shipped_units() -> list[Unit]:
    """Return all that belongs in book/results: `cpu`, and `quick` for `coldpac verify`."""
    return units("quick") + units("cpu")


def stored_results() -> Results:
    """Read the run that comes with the book. Unlike `run`, this never computes anything."""
    return read_shipped(units("cpu"))


def summary_csv(results: Results) -> bytes:
    """Every certificate in one table, each with the key of the unit that holds its provenance."""
    table = pd.concat(
        entry.tables["certificates"].assign(key=entry.provenance["key"][:12])
        for entry in results.entries
    )
    return table.to_csv(index=False, float_format=f"%.{DIGITS}g", lineterminator="\n").encode()


def write_summary(folder: Path) -> None:
    """Write ``certificates.csv`` from what is now in `folder`."""
    if shipped := list(filter(is_shipped, units("cpu"))):
        atomic_write(folder / "certificates.csv", summary_csv(read_shipped(shipped)))


STUDY = Study(
    name="tight",
    stages=STAGES,
    datasets=tuple(STUDIES),
    cheap_dataset="digits",
    shipped_units=shipped_units,
    agreement=AGREEMENT,
    after_shipping=write_summary,
)
