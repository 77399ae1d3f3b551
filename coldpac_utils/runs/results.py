"""The tables of a run, and the words that say where they come from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from coldpac_utils.runs.progress import duration
from coldpac_utils.runs.store import Entry

_ORIGINS = {
    "computed": "computed in this build",
    "cache": "from a run in the local cache",
    "shipped": "from a stored run",
}


@dataclass(frozen=True)
class Results:
    """The entries of the units that were asked for, in their order."""

    entries: tuple[Entry, ...]

    def __getitem__(self, name: str) -> pd.DataFrame:
        """Return the table of this name, joined over the units that give one."""
        parts = [entry.tables[name] for entry in self.entries if name in entry.tables]
        if not parts:
            names = _distinct(table for entry in self.entries for table in entry.tables)
            raise KeyError(f"No table {name!r}; choose from {', '.join(names)}")
        return pd.concat(parts, ignore_index=True)

    def __contains__(self, name: str) -> bool:
        """Say whether any unit gives a table of this name."""
        return any(name in entry.tables for entry in self.entries)

    def where(self, **fields: object) -> Self:
        """Keep the units with this ``dataset``, ``study``, ``seed`` or ``stage``."""
        kept = tuple(
            entry
            for entry in self.entries
            if all(getattr(entry.unit, name) == value for name, value in fields.items())
        )
        if not kept:
            raise ValueError(f"No unit of this run has {fields}")
        return type(self)(kept)

    @property
    def computed_now(self) -> bool:
        """Whether this run computed every unit."""
        return all(entry.origin == "computed" for entry in self.entries)

    @property
    def seconds(self) -> float:
        """The wall time that the units took, whenever they ran."""
        return sum(entry.provenance["seconds"] for entry in self.entries)

    @property
    def notes(self) -> list[str]:
        """How the data departs from the published sets."""
        return _distinct(entry.provenance["data"]["note"] for entry in self.entries)

    @property
    def divergence(self) -> str:
        """A sentence that names the trainings that diverged, or ``""`` if none did."""
        subjects = _distinct(entry.unit.subject for entry in self.entries if entry.diverged)
        if not subjects:
            return ""
        return f"Training diverged, and is left out of every average, for {'; '.join(subjects)}."

    def details(self, command: str, titles: Mapping[str, str] | None = None) -> dict[str, str]:
        """Give the facts of the run under their headings. One that does not apply is ``""``.

        Args:
            command: The ``coldpac run`` command that asks for these units.
            titles: The name of each data set, to put before the note on its partial copy.
        """
        records = [entry.provenance for entry in self.entries]
        origins = _distinct(entry.origin for entry in self.entries)
        return {
            "Data sets": ", ".join(_distinct(entry.unit.study for entry in self.entries)),
            "Seeds": ", ".join(map(str, sorted({entry.unit.seed for entry in self.entries}))),
            "Data": " ".join(_distinct(self._titled_notes(titles)) if titles else self.notes),
            "Diverged": self.divergence,
            "Results": " and ".join(_ORIGINS[origin] for origin in origins).capitalize(),
            "Code": ", ".join(_distinct(map(_revision, records))),
            "Hardware": " and ".join(_distinct(machine(each["hardware"]) for each in records)),
            "To recompute": "COLDPAC_RECOMPUTE=1 " * ("shipped" in origins) + command,
        }

    def _titled_notes(self, titles: Mapping[str, str]) -> list[str]:
        notes = {entry.unit.dataset: entry.provenance["data"]["note"] for entry in self.entries}
        return [
            f"{titles[dataset.removesuffix('_partial')]}: {note[0].lower()}{note[1:]}"
            for dataset, note in notes.items()
            if note
        ]


def describe(origin: str, records: list[dict[str, Any]]) -> str:
    machines = " and ".join(_distinct(machine(record["hardware"]) for record in records))
    facts = f"{duration(sum(record['seconds'] for record in records))} on {machines}"
    if origin != "computed":
        facts = f"{', '.join(_distinct(map(_revision, records)))}; {facts}"
    return f"{_ORIGINS[origin]} ({facts})"


def _revision(record: dict[str, Any]) -> str:
    code = record["code"]
    if code["commit"] is None:
        return f"coldpac {record['versions']['coldpac']}"
    return f"commit {code['commit'][:7]}{' with local changes' if code['dirty'] else ''}"


def machine(hardware: dict[str, Any]) -> str:
    """Return the hardware of a provenance in a few words."""
    cores = min(hardware["cores"], hardware["threads"] or hardware["cores"])
    return hardware["accelerator"] or f"{cores} core{'s' * (cores != 1)} of {hardware['cpu']}"


def _distinct(words: Iterable[str]) -> list[str]:
    return [word for word in dict.fromkeys(words) if word]
