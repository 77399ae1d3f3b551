"""The mean-field study as units of work: one per data set, number of classes and seed."""

from collections.abc import Sequence
from typing import Any

from coldpac_utils.runs.executors import read_shipped
from coldpac_utils.runs.results import Results
from coldpac_utils.runs.units import Context, Output, Stage, Unit

CLASSES = (2, 5, 10)
# name: (units in each of the two hidden layers, what is taken from pixels in [0, 1], SGD's rate)
NETWORKS = {"mnist": (300, 0.0, 0.01), "cifar10": (200, 0.5, 0.01), "digits": (20, 0.0, 0.2)}
_GRIDS = {"prior_vars": (3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1), "lams": (0.1, 1.0, 10.0)}
# `rows` give the curvature and score the grid; None takes all. The certificates always take all.
PROFILES: dict[str, dict[str, Any]] = {
    "quick": {
        "datasets": ("digits",),
        "seeds": (0,),
        "prior_vars": (1e-3, 1e-2, 1e-1),
        "lams": (0.1, 1.0),
        "epochs": 10,
        "rows": 500,
        "vi_steps": 10,
    },
    "cpu": _GRIDS
    | {"datasets": ("mnist", "cifar10"), "seeds": (0,), "epochs": 5, "rows": 3_000, "vi_steps": 60},
    "paper": {
        "datasets": ("mnist", "cifar10"),
        "seeds": (0, 1, 2, 3, 4),
        "prior_vars": tuple(10 ** (k / 4) for k in range(-16, -3)),
        "lams": (0.03, 0.1, 0.3, 1.0, 3.0, 10.0),
        "epochs": 10,
        "rows": None,
        "vi_steps": 2_000,
    },
}


def _study(unit: Unit, context: Context) -> Output:
    # Imported here so that reading stored results does not load torch.
    from coldpac_utils.experiments.mean_field.compute import study

    return Output(study(unit, context.device))


STAGES = {"families": Stage(_study, version=1)}


def units(
    profile: str = "cpu", datasets: Sequence[str] | None = None, seeds: Sequence[int] | None = None
) -> list[Unit]:
    """Return the units of a profile, for its own data sets and seeds unless others are given."""
    scale = dict(PROFILES[profile])
    own_datasets, own_seeds = scale.pop("datasets"), scale.pop("seeds")
    return [
        Unit(
            "mean_field",
            "families",
            dataset,
            seed,
            scale
            | dict(zip(("width", "shift", "rate"), NETWORKS[dataset], strict=True))
            | {"classes": classes},
        )
        for seed in seeds or own_seeds
        for dataset in datasets or own_datasets
        for classes in CLASSES
    ]


def shipped_units() -> list[Unit]:
    """Return all that belongs in book/results: `cpu`, and `quick` for `coldpac verify`."""
    return units("quick") + units("cpu")


def stored_results() -> Results:
    """Read the run that comes with the book. Unlike `run`, this never computes anything."""
    return read_shipped(units("cpu"))
