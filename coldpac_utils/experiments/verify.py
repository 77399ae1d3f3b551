"""Recomputes shipped units from their provenance, and compares them with what is stored."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from coldpac_utils import data
from coldpac_utils.experiments.parameters import choose, validate
from coldpac_utils.experiments.studies import STUDIES
from coldpac_utils.files import shipped_folder
from coldpac_utils.runs.comparison import CLOSE, ROUGH, differences
from coldpac_utils.runs.progress import counted, duration, report
from coldpac_utils.runs.results import machine
from coldpac_utils.runs.store import Damaged, Entry, Store, read_provenance
from coldpac_utils.runs.units import Unit, study_of
from coldpac_utils.runs.worker import Worker

_ROUGH_NOTE = (
    "A unit marked 'consistent' was stored or recomputed on a GPU, where the same seed gives "
    "other draws and another network. That rules out a gross change, such as an inverted λ, and "
    "not a subtle one."
)


@dataclass(frozen=True)
class Finding:
    """The outcome for one unit. `close` is false where a GPU gave another network."""

    name: str
    problems: Sequence[str]
    close: bool = True

    def __str__(self) -> str:
        verdict = "DIFFERS" if self.problems else "reproduced" if self.close else "consistent"
        return "\n    ".join([f"{verdict:<11}{self.name}", *self.problems])


def verify(
    experiment: str | None = None,
    *,
    datasets: str | None = None,
    seeds: str | None = None,
    stages: str | None = None,
    device: str | None = None,
) -> Iterator[Finding]:
    """Yield a finding for each chosen unit. No cache is read or written.

    The defaults are seed 0 of a cheap data set, every stage, and the CPU for what a CPU computed.
    """
    if experiment is None and (datasets or stages):
        raise ValueError(f"--datasets and --stages need an experiment: {', '.join(STUDIES)}")
    names = [choose("experiment", experiment, tuple(STUDIES))] if experiment else STUDIES
    chosen = [item for name in names for item in _choose(name, datasets, seeds, stages)]
    entries = [item for item in chosen if isinstance(item, Entry)]
    with tempfile.TemporaryDirectory(prefix="coldpac-") as folder:
        worker = Worker.start(Path(folder), None, device or "auto")
        for entry in entries:
            _check_data(entry)
        seconds = duration(sum(entry.provenance["seconds"] for entry in entries))
        report(f"{counted(len(entries))} to recompute, which took {seconds} when stored")
        yield from (item for item in chosen if isinstance(item, Finding))
        for entry in entries:
            yield _recompute(entry, replace(worker, device=device or _natural_device(entry)))


def summary(findings: Sequence[Finding]) -> str:
    """Return what the findings amount to."""
    if wrong := sum(bool(finding.problems) for finding in findings):
        return (
            f"{wrong} of {counted(len(findings))} failed. If the method was changed on purpose, "
            "raise its stage's version and ship its results again."
        )
    line = f"No difference beyond the tolerances in {counted(len(findings))}."
    return line if all(finding.close for finding in findings) else f"{line} {_ROUGH_NOTE}"


def _choose(
    experiment: str, datasets: str | None, seeds: str | None, stages: str | None
) -> list[Entry | Finding]:
    """Return the stored entries that were asked for, or findings for those that cannot be read."""
    given = {
        "datasets": STUDIES[experiment].cheap_dataset if datasets is None else datasets,
        "seeds": "0" if seeds is None else seeds,
    }
    wanted: dict[str, Any] = validate(experiment, given)
    order = list(STUDIES[experiment].stages)
    only = order if stages is None else [choose("stage", s, order) for s in stages.split(",")]
    store = Store(shipped_folder())
    folders = [
        folder
        for seed in wanted["seeds"]
        for stage in order
        if stage in only
        for folder in sorted(store.folder.glob(f"{experiment}/*/{stage}-seed{seed}-*"))
    ]
    found: list[Entry | Finding] = []
    for study in wanted["datasets"]:
        items = [item for folder in folders if (item := _read(store, folder, study))]
        if not items:
            raise ValueError(
                f"The book ships no {experiment} unit of {study} with those seeds and stages. "
                f"See {store.folder / experiment} for what it has"
            )
        found += items
    return found


def _read(store: Store, folder: Path, study: str) -> Entry | Finding | None:
    name = folder.relative_to(store.folder).as_posix()
    try:
        record = read_provenance(folder)
    except Damaged as error:  # Only the folder's name can say which study it belonged to.
        ours = study.startswith(folder.parent.name.removesuffix("_partial"))
        return Finding(name, [str(error)]) if ours else None
    if study_of(record["unit"]) != study:
        return None
    try:
        unit = Unit.from_recipe(STUDIES[record["unit"]["experiment"]], record["unit"])
    except ValueError as error:
        return Finding(name, [str(error)])
    entry = store.read(unit, record["data"]["fingerprint"])
    return entry or Finding(name, ["a stored file is damaged or misplaced"])


def _check_data(entry: Entry) -> None:
    stored = entry.provenance["data"]["fingerprint"]
    if data.identify(entry.unit.dataset).fingerprint != stored:
        raise ValueError(
            f"Your copy of {entry.unit.dataset} is not the one behind the stored result, so it "
            f"cannot verify it. Set COLDPAC_DATA to a folder whose copy has fingerprint {stored}"
        )


def _on_cpu(entry: Entry) -> bool:
    return entry.provenance["hardware"]["device"] == "cpu"


def _natural_device(entry: Entry) -> str:
    return "cpu" if _on_cpu(entry) else "auto"


def _recompute(stored: Entry, worker: Worker) -> Finding:
    fresh = worker.resume(stored.unit)
    close = _on_cpu(stored) and _on_cpu(fresh)
    tolerance, agreement = CLOSE if close else ROUGH, stored.unit.experiment.agreement
    problems = list(differences(stored.tables, fresh.tables, tolerance, agreement))
    if problems:
        problems.append(f"stored on {_setting(stored)}; recomputed on {_setting(fresh)}")
    return Finding(str(stored.unit), problems, close)


def _setting(entry: Entry) -> str:
    return f"{machine(entry.provenance['hardware'])}, torch {entry.provenance['versions']['torch']}"
