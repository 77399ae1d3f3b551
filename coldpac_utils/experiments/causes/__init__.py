"""The causes of the cold posterior effect as units of work: a few for each set-up."""

from collections.abc import Sequence
from dataclasses import asdict

from coldpac_utils.experiments.causes.protocol import (
    LADDER,
    LAMS,
    NEAR_ONE,
    PROFILES,
    SET_UPS,
    WHOLE_LAMS,
)
from coldpac_utils.experiments.settings import entry
from coldpac_utils.runs import Results, Stage, Study, Unit, deferred
from coldpac_utils.runs.comparison import Agreement
from coldpac_utils.runs.executors import read_shipped

STAGES = {name: Stage(deferred(f"{__name__}.compute:{name}")) for name in ("chains", "laplace")}


def units(
    profile: str = "cpu", datasets: Sequence[str] | None = None, seeds: Sequence[int] | None = None
) -> list[Unit]:
    """Return the units of a profile. A seed gives each set-up a whole new group of tasks."""
    scale, found = PROFILES[profile], []
    sampling = {name: getattr(scale, name) for name in ("chains", "draws", "warm_up", "steps")}
    for seed in seeds or [0]:
        for study in datasets or scale.studies:
            set_up = SET_UPS[study]
            config = {"study": study, **asdict(set_up), "tasks": set_up.tasks * scale.more_tasks}
            config["lams"] = LADDER if set_up.laplace else LAMS
            grids: list[dict] = [
                {},
                {"lams": NEAR_ONE},
                {"lams": WHOLE_LAMS, "tempering": "posterior"},
            ]
            found += [
                Unit(STUDY, "chains", set_up.dataset, seed, config | sampling | grid)
                for grid in grids
            ]
            if set_up.laplace:
                found.append(Unit(STUDY, "laplace", set_up.dataset, seed, config))
    return found


def shipped_units() -> list[Unit]:
    """Return all that belongs in book/results: `cpu`, and `quick` for `coldpac verify`."""
    return units("quick") + units("cpu")


def stored_results() -> Results:
    """Read the run that comes with the book. Unlike `run`, this never computes anything."""
    return read_shipped(units("cpu"))


def _prior_vars(unit: Unit, prior_vars: list[float]) -> dict:
    if len(prior_vars) > 1:
        raise ValueError("A run of this chapter assumes one prior. Give prior_vars one value.")
    return {"prior_var": prior_vars[0]}


def _draws(unit: Unit, draws: int) -> dict | None:
    if draws < 8:
        raise ValueError("A chain needs at least 8 draws to show whether it has mixed.")
    return {"draws": draws} if unit.stage == "chains" else None


def _tempering(unit: Unit, tempering: str) -> dict:
    """With one tempering, the unit of the other becomes a copy of the first, and is not run."""
    if "tempering" not in unit.config:
        return {"tempering": tempering}
    return {"tempering": tempering, "lams": LADDER if unit.config["laplace"] else LAMS}


STUDY = Study(
    name="causes",
    stages=STAGES,
    datasets=tuple(SET_UPS),
    cheap_dataset="tiny",
    shipped_units=shipped_units,
    settings={
        "prior_vars": _prior_vars,
        "draws": _draws,
        # The bounds are computed from the tables, so δ changes no unit.
        "delta": lambda unit, delta: {},
        "tempering": _tempering,
        **{name: entry(name) for name in ("lams", "width")},
    },
    agreement=Agreement(
        scales=("lam",), chaotic=("r_hat", "ess", "mixed", "divergences", "log_likelihood_var")
    ),
    write_figure=deferred(f"{__name__}.headline:write_figure"),
)
