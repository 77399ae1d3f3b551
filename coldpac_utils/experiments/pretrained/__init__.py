"""Certificates for pretrained models as units of work: a head on cached features, or adapters."""

from collections.abc import Sequence
from itertools import chain

from coldpac_utils import data
from coldpac_utils.experiments.certified import SUMMARIES
from coldpac_utils.experiments.pretrained.protocol import PROFILES, ROUTES, Profile
from coldpac_utils.experiments.settings import entry
from coldpac_utils.runs import Results, Stage, Study, Unit, deferred
from coldpac_utils.runs.comparison import Agreement
from coldpac_utils.runs.executors import is_shipped, read_shipped, recompute_requested

STAGES = {
    "features": Stage(deferred(f"{__name__}.features:compute"), version=1, survives_edits=True),
    "head": Stage(deferred(f"{__name__}.compute:head"), version=1),
    "adapters": Stage(deferred(f"{__name__}.compute:adapters"), version=1),
}


def _study_units(profile: Profile, study: str, seeds: Sequence[int], partial: bool) -> list[Unit]:
    dataset, found = f"{study}_partial" if partial else study, []
    for name, route in ROUTES[study].items():
        frozen = {"study": study, **route.backbone}
        if profile.test_images and "pixels" in frozen:
            frozen["test_images"] = profile.test_images
        config = frozen | {"route": name, **route.training}
        config["passes"] *= profile.more_draws
        if config.get("blocks"):
            found += [Unit(STUDY, "adapters", dataset, seed, config) for seed in seeds]
            continue
        # No seed has a part in the features, so all seeds share them.
        features = Unit(STUDY, "features", dataset, 0, frozen)
        heads = (Unit(STUDY, "head", dataset, seed, config, (features,)) for seed in seeds)
        found += [features, *heads]
    return found


def _may_be_partial(profile: Profile, study: str) -> bool:
    return profile.partial_sets and f"{study}_partial" in data.IMAGES


def units(
    profile: str = "cpu", datasets: Sequence[str] | None = None, seeds: Sequence[int] | None = None
) -> list[Unit]:
    """Return the units of a profile, for its own data sets and seeds unless others are given.

    A partial copy stands in for its set where the profile allows it, and either the copy is in the
    data folder or the book ships all that is asked of it. With nothing chosen, `cpu` means the
    runs that the book ships, so that a build never starts a backbone.
    """
    if profile == "cpu" and not (datasets or seeds or recompute_requested()):
        return _stored_units()
    scale, found = PROFILES[profile], []
    for study in datasets or scale.studies:
        own = _study_units(scale, study, seeds or scale.seeds, _may_be_partial(scale, study))
        shipped = not recompute_requested() and all(map(is_shipped, own))
        if not (shipped or data.is_local(own[0].dataset)):
            own = _study_units(scale, study, seeds or scale.seeds, False)
        found += own
    return found


def _shippable(study: str) -> list[list[Unit]]:
    """A study's runs, the largest first."""
    scales = (PROFILES["gpu"], PROFILES["cpu"])
    return [_study_units(s, study, s.seeds, _may_be_partial(s, study)) for s in scales]


def _stored_units() -> list[Unit]:
    """Each study's largest run that the book ships, if it ships one."""
    return [
        unit
        for study in PROFILES["cpu"].studies
        for unit in next((own for own in _shippable(study) if all(map(is_shipped, own))), [])
    ]


def certified_units() -> list[Unit]:
    return [unit for unit in _stored_units() if unit.stage != "features"]


def shipped_units() -> list[Unit]:
    """Return all that belongs in book/results: `gpu`, `cpu`, and `quick` for `coldpac verify`."""
    runs = (own for study in PROFILES["cpu"].studies for own in _shippable(study))
    return list(dict.fromkeys(chain(units("quick"), *runs)))


def stored_results() -> Results:
    """Read the run that comes with the book. Unlike `run`, this never computes anything."""
    return read_shipped(_stored_units())


STUDY = Study(
    name="pretrained",
    stages=STAGES,
    datasets=tuple(ROUTES),
    cheap_dataset="digits",
    shipped_units=shipped_units,
    profiles=tuple(PROFILES),
    settings={"lams": entry("lams", stages=["head"])}
    | {
        name: entry(name, stages=["head", "adapters"])
        for name in ("draws", "epochs", "delta", "tempering")
    },
    certified_units=certified_units,
    agreement=Agreement(
        scales=("lam",),
        rates={"empirical": "n", "test_error": "test_rows"},
        bounds={"bound": "empirical"},
        summaries=SUMMARIES,
    ),
)
