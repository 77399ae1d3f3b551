"""The classification study as units of work. torch loads only when one is computed."""

from collections.abc import Sequence

from coldpac_utils import data
from coldpac_utils.experiments.classification import protocol
from coldpac_utils.experiments.classification.agreement import AGREEMENT
from coldpac_utils.runs import Results, Stage, Study, Unit, deferred
from coldpac_utils.runs.executors import is_shipped, read_shipped, recompute_requested

_COMPUTE = f"{__name__}.compute"
STAGES = {
    "train": Stage(deferred(f"{_COMPUTE}:train"), version=1, survives_edits=True),
    "baselines": Stage(deferred(f"{_COMPUTE}:baselines"), version=1),
    **{name: Stage(deferred(f"{_COMPUTE}:sweep"), version=1) for name in protocol.POSTERIORS},
    "certificates": Stage(deferred(f"{_COMPUTE}:certificates"), version=1),
}


def _network_units(profile: protocol.Profile, name: str, dataset: str, seed: int) -> list[Unit]:
    study = protocol.STUDIES[name]
    changes = profile.residual if study.network == "wide_resnet" else protocol.Residual({})
    training = {
        "study": name,
        "network": {"name": study.network} | changes.network,
        "recipe": study.recipe | changes.recipe,
        "validation_share": protocol.VALIDATION_SHARE,
    }
    train = Unit(STUDY, "train", dataset, seed, training)
    scored = {"images": profile.images}
    fitted = changes.savings | {
        "lams": changes.lams or profile.lams,
        "mc_samples": None if study.classes <= profile.exact_up_to else 1,
    }
    # With augmentation the paper shows only the sampled standard posteriors.
    in_full = not study.recipe.get("augment")
    linearised = in_full and study.classes <= changes.linearised_up_to
    configs: dict[str, dict] = {"baselines": scored}
    for posterior, (structure, prior_mean, prior_var, split) in protocol.POSTERIORS.items():
        own = {
            "posterior": {"structure": structure, "prior_mean": prior_mean, "prior_var": prior_var},
            "fitted_on": split,
            "draws": profile.draws,
            "predictives": ["sampled", *["linearised"] * (linearised and structure == "kfac")],
        }
        if in_full or posterior != "catoni":
            configs[posterior] = scored | fitted | own
    if in_full:
        configs["certificates"] = fitted | {
            "curve_prior_vars": [protocol.NARROW_PRIOR_VAR, protocol.PAPER_PRIOR_VAR],
            "prior_vars": protocol.CERTIFIED_PRIOR_VARS,
            "draws": profile.certificate_draws,
        }
    later = [Unit(STUDY, stage, dataset, seed, c, (train,)) for stage, c in configs.items()]
    return [train, *later]


def _study_units(
    profile: protocol.Profile, name: str, seeds: Sequence[int] | None, partial: bool
) -> list[Unit]:
    study = protocol.STUDIES[name]
    dataset = f"{study.dataset}_partial" if partial else study.dataset
    return [
        unit
        for seed in seeds or range(profile.seeds[study.network])
        for unit in _network_units(profile, name, dataset, seed)
    ]


def _may_be_partial(profile: protocol.Profile, name: str) -> bool:
    return profile.partial_sets and f"{protocol.STUDIES[name].dataset}_partial" in data.IMAGES


def units(
    profile: str = "cpu", datasets: Sequence[str] | None = None, seeds: Sequence[int] | None = None
) -> list[Unit]:
    """Return the units of a profile, for its own data sets and seeds unless others are given.

    A partial copy stands in for its set where the profile allows it, and either the copy is in the
    data folder or the book ships all that is asked of it. With nothing chosen, `cpu` means the
    networks that the book ships, so that a build never starts hours of training.
    """
    if profile == "cpu" and not (datasets or seeds or recompute_requested()):
        return _stored_units()
    scale, found = protocol.PROFILES[profile], []
    for name in datasets or scale.studies:
        partial = _may_be_partial(scale, name)
        if partial:
            stand_ins = _study_units(scale, name, seeds, True)
            shipped = not recompute_requested() and all(map(is_shipped, stand_ins))
            partial = shipped or data.is_local(stand_ins[0].dataset)
        found += _study_units(scale, name, seeds, partial)
    return found


def _cpu_networks() -> list[list[Unit]]:
    cpu = protocol.PROFILES["cpu"]
    return [
        _study_units(cpu, name, [seed], _may_be_partial(cpu, name))
        for name in cpu.studies
        for seed in range(cpu.seeds[protocol.STUDIES[name].network])
    ]


def _stored_units() -> list[Unit]:
    return [
        unit for network in _cpu_networks() if all(map(is_shipped, network)) for unit in network
    ]


def shipped_units() -> list[Unit]:
    """Return all that belongs in book/results: `cpu`, and `quick` for `coldpac verify`."""
    return [*units("quick"), *(unit for network in _cpu_networks() for unit in network)]


def stored_results() -> Results:
    """Read the networks of the `cpu` profile that come with the book. This computes nothing."""
    return read_shipped(_stored_units())


STUDY = Study(
    name="classification",
    stages=STAGES,
    datasets=tuple(protocol.STUDIES),
    cheap_dataset="digits",
    shipped_units=shipped_units,
    agreement=AGREEMENT,
)
