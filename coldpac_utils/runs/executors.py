"""Running units, in this process or on a cluster."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from coldpac_utils.files import shipped_folder, store_folder
from coldpac_utils.runs import cluster
from coldpac_utils.runs.devices import check_device_name
from coldpac_utils.runs.progress import report
from coldpac_utils.runs.results import Results
from coldpac_utils.runs.store import Entry, Store
from coldpac_utils.runs.units import Unit
from coldpac_utils.runs.worker import Worker


def run(
    units: Iterable[Unit], *, device: str = "auto", live: bool = False, recompute: bool = False
) -> Results:
    """Return the units' results: from ``book/results``, else the user's cache, else computed.

    Each unit is cached as it finishes, so the same call resumes an interrupted run. With
    ``COLDPAC_RECOMPUTE=1`` in the environment, ``book/results`` is skipped. With
    ``COLDPAC_SCHEDULER=ADDRESS``, the workers of that Dask cluster do the computing.

    Args:
        device: Where to compute. It has no effect on what is found.
        live: Compute everything now, in this process, and neither read nor write any store.
        recompute: Skip ``book/results``, as ``COLDPAC_RECOMPUTE=1`` does.
    """
    wanted = list(dict.fromkeys(units))
    if live:
        with tempfile.TemporaryDirectory(prefix="coldpac-") as folder:
            entries = list(Worker.start(Path(folder), None, device).obtain(wanted))
    else:
        shipped = None if recompute or recompute_requested() else Store(shipped_folder())
        entries = list(obtain(wanted, shipped, device))
    by_unit = {entry.unit: entry for entry in entries}
    return reported(by_unit[unit] for unit in wanted)


def obtain(
    units: Sequence[Unit], shipped: Store | None, device: str, scheduler: str | None = None
) -> Iterator[Entry]:
    """Yield an entry for each unit. Whatever has to be computed goes into the user's cache."""
    if address := scheduler or os.environ.get("COLDPAC_SCHEDULER"):
        # Only the workers need to have the device.
        client = Worker.start(store_folder(), shipped, "auto")
        client = replace(client, device=check_device_name(device))
        return client.obtain(units, partial(cluster.compute, address))
    return Worker.start(store_folder(), shipped, device).obtain(units)


def reported(entries: Iterable[Entry]) -> Results:
    """Gather entries, and say so if a training diverged, however long ago."""
    results = Results(tuple(entries))
    if results.divergence:
        report(results.divergence)
    return results


def _shipped_entry(unit: Unit) -> Entry | None:
    store = Store(shipped_folder())
    found = (store.read(unit, fingerprint) for fingerprint in store.fingerprints(unit))
    return next(filter(None, found), None)


def is_shipped(unit: Unit) -> bool:
    """Say whether the book comes with a result for this unit."""
    return _shipped_entry(unit) is not None


def read_shipped(units: Iterable[Unit]) -> Results:
    """Return the results that come with the book. Unlike `run`, this never computes anything."""
    entries = []
    for unit in units:
        if not (entry := _shipped_entry(unit)):
            raise FileNotFoundError(
                f"book/results lacks {unit}. Restore it from the repository, or compute it with "
                f"`python -m coldpac_utils.experiments.ship {unit.experiment}`"
            )
        entries.append(entry)
    return reported(entries)


def recompute_requested() -> bool:
    value = os.environ.get("COLDPAC_RECOMPUTE", "")
    if value not in ("", "0", "1"):
        raise ValueError(f"COLDPAC_RECOMPUTE must be 0 or 1, not {value!r}")
    return value == "1"
