"""The search for tight certificates as units of work: one per data set, route and seed."""

from collections.abc import Sequence

from coldpac_utils.experiments.settings import entry
from coldpac_utils.experiments.tight.agreement import AGREEMENT
from coldpac_utils.experiments.tight.protocol import PROFILES, ROUTES, STUDIES, choices
from coldpac_utils.runs import Results, Stage, Study, Unit, deferred
from coldpac_utils.runs.executors import read_shipped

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


def _lams(unit: Unit, lams: list[float]) -> dict | None:
    return {"lams": lams} if unit.config["curve"] else None


def _width(unit: Unit, width: int) -> dict | None:
    if not unit.config["hidden"]:
        return None
    # Counting the choices refuses a width that the code cannot pay for.
    choices({**unit.config, "hidden": width}, unit.seed)
    return {"hidden": width}


STUDY = Study(
    name="tight",
    stages=STAGES,
    datasets=tuple(STUDIES),
    cheap_dataset="digits",
    shipped_units=shipped_units,
    settings={
        "lams": _lams,
        "width": _width,
        **{name: entry(name) for name in ("draws", "epochs", "delta", "tempering")},
    },
    agreement=AGREEMENT,
    certified_units=units,
)
