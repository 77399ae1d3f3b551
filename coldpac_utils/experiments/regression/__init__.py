"""The regression study's units of work: one per data set, seed and training recipe."""

from collections.abc import Sequence
from dataclasses import asdict

from coldpac_utils.data import TABLES
from coldpac_utils.experiments.regression.agreement import AGREEMENT
from coldpac_utils.experiments.regression.protocol import PROFILES, RECIPES, SPLIT_SEED, SPLITS
from coldpac_utils.experiments.settings import entry
from coldpac_utils.runs import Results, Stage, Study, Unit, deferred
from coldpac_utils.runs.executors import read_shipped

STAGES = {recipe: Stage(deferred(f"{__name__}.compute:compute"), version=1) for recipe in RECIPES}


def units(
    profile: str = "cpu", datasets: Sequence[str] | None = None, seeds: Sequence[int] | None = None
) -> list[Unit]:
    """Return the units of a profile, for its own data sets and seeds unless others are given."""
    scale = asdict(PROFILES[profile])
    own_datasets, own_seeds = scale.pop("datasets"), scale.pop("seeds")
    shared = scale | {"split_seed": SPLIT_SEED}
    return [
        Unit(
            STUDY,
            recipe,
            dataset,
            seed,
            config={"recipe": recipe, "splits": SPLITS[dataset], **settings, **shared},
        )
        for seed in seeds or own_seeds
        for dataset in datasets or own_datasets
        for recipe, settings in RECIPES.items()
    ]


def shipped_units() -> list[Unit]:
    """Return the units whose results come with the book."""
    return units("cpu")


def stored_results() -> Results:
    """Read the run that comes with the book. Unlike `run`, this never computes anything."""
    return read_shipped(shipped_units())


def _epochs(unit: Unit, epochs: int) -> dict:
    return {"schedule": unit.config["schedule"] | {"epochs": epochs}}


STUDY = Study(
    name="regression",
    stages=STAGES,
    datasets=tuple(TABLES),
    cheap_dataset="abalone",
    shipped_units=shipped_units,
    settings={name: entry(name) for name in ("lams", "prior_vars", "draws", "width", "delta")}
    | {"epochs": _epochs},
    agreement=AGREEMENT,
)
