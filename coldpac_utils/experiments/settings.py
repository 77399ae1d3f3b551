"""How a reader's own values, such as `epochs`, enter the units of a study."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from coldpac_utils import data
from coldpac_utils.runs.units import Setting, Unit

DELTA = 0.05  # that of the bounds in a unit whose configuration names none


def entry(key: str, *, stages: Sequence[str] | None = None) -> Setting:
    """The setting that puts its value under `key`, in every unit or in those of some stages."""
    return partial(_entered, key, stages)


def _entered(key: str, stages: Sequence[str] | None, unit: Unit, value: Any) -> dict | None:
    return {key: value} if stages is None or unit.stage in stages else None


def with_settings(units: Iterable[Unit], values: Mapping[str, Any]) -> list[Unit]:
    """Return the units with the reader's values in their configurations, and so in their keys.

    A unit that no value concerns keeps its key, so a cached training serves a new sweep.
    """
    used = set()

    def changed(unit: Unit) -> Unit:
        config, dataset = dict(unit.config), unit.dataset
        for name, value in values.items():
            if (changes := unit.experiment.settings[name](unit, value)) is not None:
                config |= changes
                used.add(name)
        if not data.is_local(dataset):
            dataset = dataset.removesuffix("_partial")  # Only the official set can be downloaded.
        return replace(unit, dataset=dataset, config=config, needs=tuple(map(changed, unit.needs)))

    found = list(map(changed, units))
    if unused := [name for name in values if name not in used]:
        studies = ", ".join(dict.fromkeys(unit.study for unit in found))
        raise ValueError(
            f"Nothing in the run on {studies} has {' or '.join(unused)} to set. "
            "Leave it out, or choose other datasets."
        )
    return found
