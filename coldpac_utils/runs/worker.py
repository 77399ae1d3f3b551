"""Finding what is stored, and computing the rest."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from coldpac_utils import data
from coldpac_utils.runs import provenance
from coldpac_utils.runs.devices import resolve_device
from coldpac_utils.runs.progress import Progress, report
from coldpac_utils.runs.store import Entry, Store
from coldpac_utils.runs.units import Context, Output, Unit

# Computes the units into the worker's cache, and yields each with how many can run at once.
Executor = Callable[["Worker", Sequence[Unit]], Iterator[tuple[Entry, int]]]


def in_process(worker: "Worker", units: Sequence[Unit]) -> Iterator[tuple[Entry, int]]:
    """Compute the units here, one after another."""
    for unit in units:
        yield worker.resume(unit), 1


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

    def obtain(self, units: Sequence[Unit], executor: Executor = in_process) -> Iterator[Entry]:
        """Yield an entry for each unit: the stored ones, then the others as they finish."""
        stored, missing = self.plan(units)
        yield from stored
        if not missing:
            return
        _check_writable(self.cache.folder)
        earlier = [(e.unit, e.provenance["seconds"]) for e in stored if e.origin == "cache"]
        progress = Progress(missing, stored=len(stored), earlier=earlier)
        awaited = set(units) - {entry.unit for entry in stored}
        for entry, workers in executor(self, missing):
            progress.finish(entry.unit, entry.provenance["seconds"], workers=workers)
            if entry.unit in awaited:
                yield entry

    def plan(self, units: Sequence[Unit]) -> tuple[list[Entry], list[Unit]]:
        """Return the stored entries, and the units to compute, each after those that it needs.

        They go seed by seed, so that every kind of unit is timed early.
        """
        stored: list[Entry] = []
        absent: dict[int, list[tuple[Unit, str]]] = {unit.seed: [] for unit in units}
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
                    absent[unit.seed].append((unit, fingerprint))
        for unit, fingerprint in chain(*absent.values()):
            add(unit, fingerprint)
        return stored, list(missing)

    def find(self, unit: Unit, fingerprint: str, *, weights: bool = False) -> Entry | None:
        """Return the shipped result if there is one, else the cached one."""
        entry = self.shipped.read(unit, fingerprint, weights=weights) if self.shipped else None
        return entry or self.cache.read(unit, fingerprint, weights=weights)

    def resume(self, unit: Unit) -> Entry:
        """Compute a unit, unless a run that shares the cache has done so since the plan."""
        fingerprint = data.identify(unit.dataset).fingerprint
        found = self.cache.read(unit, fingerprint, weights=True, quiet=True)
        return replace(found, weights={}) if found else self.compute(unit)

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
        if any(context.scratch.glob("[!.]*")):
            report(f"  {unit}: found the checkpoint of an earlier attempt")
        start = time.perf_counter()
        try:
            output = unit.method.compute(unit, context)
        except Exception as error:
            # A run that stores this unit first removes the checkpoint folder from under us.
            if isinstance(error, OSError) and (
                entry := self.cache.read(unit, fingerprint, weights=weights, quiet=True)
            ):
                return entry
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


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(
            f"Results cannot be saved in {folder} ({error.strerror}). "
            "Set COLDPAC_STORE to a folder that you can write to"
        ) from error
