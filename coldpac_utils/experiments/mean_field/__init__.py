"""The mean-field study as units of work: one per data set, number of classes and seed."""

from collections.abc import Sequence

from coldpac_utils.experiments.mean_field.agreement import AGREEMENT
from coldpac_utils.experiments.mean_field.protocol import CLASSES, NETWORKS, PROFILES
from coldpac_utils.experiments.settings import entry
from coldpac_utils.runs import Results, Stage, Study, Unit, deferred
from coldpac_utils.runs.executors import read_shipped

STAGES = {"families": Stage(deferred(f"{__name__}.compute:compute"), version=2)}


def units(
    profile: str = "cpu", datasets: Sequence[str] | None = None, seeds: Sequence[int] | None = None
) -> list[Unit]:
    """Return the units of a profile, for its own data sets and seeds unless others are given."""
    scale = dict(PROFILES[profile])
    own_datasets, own_seeds = scale.pop("datasets"), scale.pop("seeds")
    return [
        Unit(
            STUDY,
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


STUDY = Study(
    name="mean_field",
    stages=STAGES,
    datasets=("digits", "mnist", "cifar10"),
    cheap_dataset="digits",
    shipped_units=shipped_units,
    settings={
        name: entry(name) for name in ("lams", "prior_vars", "draws", "epochs", "width", "delta")
    },
    agreement=AGREEMENT,
)
