"""Running units: find what is stored, and compute the rest in this process."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from coldpac_utils import data
from coldpac_utils.experiments import provenance
from coldpac_utils.experiments.devices import resolve_device
from coldpac_utils.experiments.progress import Progress
from coldpac_utils.experiments.results import Results
from coldpac_utils.experiments.store import Entry, Store
from coldpac_utils.experiments.units import Context, Output, Unit
from coldpac_utils.files import shipped_folder, store_folder


def run(units: Iterable[Unit], *, device: str = "auto", live: bool = False) -> Results:
    """Return the units' results: from ``book/results``, else the user's cache, else computed.

    Each unit is cached as it finishes, so the same call resumes an interrupted run. With
    ``COLDPAC_RECOMPUTE=1`` in the environment, ``book/results`` is skipped.

    Args:
        device: Where to compute. It has no effect on what is found.
        live: Compute everything now, and neither read nor write any store.
    """
    wanted = list(dict.fromkeys(units))
    if live:
        with tempfile.TemporaryDirectory(prefix="coldpac-") as folder:
            entries = list(Worker.start(Path(folder), None, device).obtain(wanted))
    else:
        shipped = None if recompute_requested() else Store(shipped_folder())
        entries = list(Worker.start(store_folder(), shipped, device).obtain(wanted))
    by_unit = {entry.unit: entry for entry in entries}
    return Results(tuple(by_unit[unit] for unit in wanted))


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
    return Results(tuple(entries))


@dataclass(frozen=True)
class Worker:
    """All that a process needs to find or compute a unit. It can be pickled."""

    cache: Store
    shipped: Store | None
    device: str
    code: dict[str, Any]

    @classmethod
    def start(cls, cache: Path, shipped: Store | None, device: str) -> "Worker":
        """Check the device, and note the state of the code before a long run can outlive it."""
        if device != "auto":
            resolve_device(device)
        code = provenance.describe_code()
        return cls(Store(cache, code["source"]), shipped, device, code)

    def obtain(self, units: Sequence[Unit]) -> Iterator[Entry]:
        """Yield an entry for each unit: the stored ones, then the others as they finish."""
        stored, missing = self.plan(units)
        yield from stored
        if not missing:
            return
        _check_writable(self.cache.folder)
        progress = Progress(missing, stored=len(stored))
        awaited = set(units) - {entry.unit for entry in stored}
        for unit in missing:
            entry = self.compute(unit)
            progress.finish(unit, entry.provenance["seconds"])
            if unit in awaited:
                yield entry

    def plan(self, units: Sequence[Unit]) -> tuple[list[Entry], list[Unit]]:
        """Return the stored entries, and the units to compute, each after those that it needs."""
        stored: list[Entry] = []
        missing: dict[Unit, None] = {}

        def add(unit: Unit, fingerprint: str) -> None:
            for need in unit.needs:
                if need not in missing and not self.find(need, fingerprint, weights=True):
                    add(need, fingerprint)
            missing[unit] = None

        for dataset in dict.fromkeys(unit.dataset for unit in units):
            group = [unit for unit in units if unit.dataset == dataset]
            if not data.is_local(dataset) and (entries := self._find_without_data(group)):
                stored += entries
                continue
            fingerprint = data.identify(dataset).fingerprint
            for unit in group:
                if entry := self.find(unit, fingerprint):
                    stored.append(entry)
                else:
                    add(unit, fingerprint)
        return stored, list(missing)

    def find(self, unit: Unit, fingerprint: str, *, weights: bool = False) -> Entry | None:
        """Return the shipped result if there is one, else the cached one."""
        entry = self.shipped.read(unit, fingerprint, weights=weights) if self.shipped else None
        return entry or self.cache.read(unit, fingerprint, weights=weights)

    def compute(self, unit: Unit, *, weights: bool = False) -> Entry:
        """Compute and cache a unit, and return it as any later run will read it."""
        identity = data.identify(unit.dataset)
        fingerprint = identity.fingerprint
        needs = [
            self.find(need, fingerprint, weights=True) or self.compute(need, weights=True)
            for need in unit.needs
        ]
        context = Context(
            device=resolve_device(self.device),
            inputs=tuple(Output(need.tables, need.weights) for need in needs),
            scratch=self.cache.scratch(unit, fingerprint),
        )
        start = time.perf_counter()
        try:
            output = unit.method.compute(unit, context)
        except Exception as error:
            error.add_note(f"While computing {unit}")
            raise
        record = {
            "data": identity._asdict(),
            "seconds": round(time.perf_counter() - start, 3),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "code": self.code,
            "versions": provenance.describe_versions(),
            "hardware": provenance.describe_hardware(context.device),
        }
        # A second attempt covers another run replacing the folder between our write and read.
        for _ in range(2):
            self.cache.write(unit, output, record)
            if entry := self.cache.read(unit, fingerprint, weights=weights):
                shutil.rmtree(context.scratch, ignore_errors=True)
                return replace(entry, origin="computed")
        raise OSError(f"{unit} cannot be read back from {self.cache.folder}; check that disk")

    def _find_without_data(self, units: Sequence[Unit]) -> list[Entry]:
        """Return the shipped entries if all the units have one on the same data, else nothing."""
        if self.shipped:
            for fingerprint in self.shipped.fingerprints(units[0]):
                entries = [e for unit in units if (e := self.shipped.read(unit, fingerprint))]
                if len(entries) == len(units):
                    return entries
        return []


def recompute_requested() -> bool:
    value = os.environ.get("COLDPAC_RECOMPUTE", "")
    if value not in ("", "0", "1"):
        raise ValueError(f"COLDPAC_RECOMPUTE must be 0 or 1, not {value!r}")
    return value == "1"


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(
            f"Results cannot be saved in {folder} ({error.strerror}). "
            "Set COLDPAC_STORE to a folder that you can write to"
        ) from error
