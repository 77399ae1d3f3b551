"""The classification study as units of work. torch loads only when one is computed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any

from coldpac_utils import data
from coldpac_utils.experiments.classification import protocol
from coldpac_utils.experiments.classification.agreement import AGREEMENT
from coldpac_utils.experiments.classification.settings import SETTINGS
from coldpac_utils.experiments.own import STUDY_NAME, Own
from coldpac_utils.experiments.settings import with_settings
from coldpac_utils.runs import Results, Stage, Study, Unit, deferred
from coldpac_utils.runs.executors import is_shipped, read_shipped, recompute_requested

_COMPUTE = f"{__name__}.compute"
STAGES = {
    "train": Stage(deferred(f"{_COMPUTE}:train"), version=1, survives_edits=True),
    "baselines": Stage(deferred(f"{_COMPUTE}:baselines"), version=2),
    **{name: Stage(deferred(f"{_COMPUTE}:sweep"), version=2) for name in protocol.POSTERIORS},
    "certificates": Stage(deferred(f"{_COMPUTE}:certificates"), version=1),
}


def _network_units(profile: protocol.Profile, name: str, dataset: str, seed: int) -> list[Unit]:
    study = protocol.STUDIES[name]
    is_residual = study.network == "wide_resnet"
    own = profile.residual if is_residual else protocol.Residual({}, {}, profile.scale)
    network, recipe = {"name": study.network} | own.network, study.recipe | own.recipe
    training = {"study": name, "network": network, "recipe": recipe}
    return _trained(dataset, seed, training, _later_configs(study, own.scale))


def _trained(dataset: str, seed: int, training: dict, later: dict[str, dict]) -> list[Unit]:
    config = training | {"validation_share": protocol.VALIDATION_SHARE}
    train = Unit(STUDY, "train", dataset, seed, config)
    return [train, *(Unit(STUDY, stage, dataset, seed, c, (train,)) for stage, c in later.items())]


def own_units(own: Own, chosen: Mapping[str, Any]) -> list[Unit]:
    """Return the units of a reader's study. Its sizes are those of the profile's WideResNets."""
    images, profile = own.images, chosen["profile"]
    batch_size = min(64, len(images.y_train) // 20)
    shortfall = max(1, protocol.OWN_EPOCH_STEPS * batch_size / len(images.y_train))
    recipe = protocol.OWN_RECIPE | {
        "epochs": round(protocol.OWN_EPOCHS[profile] * shortfall),
        "batch_size": batch_size,
        "augment": bool(chosen["augment"]),
    }
    training = {"study": STUDY_NAME, "network": {"name": own.network_name}, "recipe": recipe}
    set_up = protocol.SetUp(images.name, own.network_name, {}, images.classes)
    scale = protocol.PROFILES[profile].residual.scale
    grids = scale.grids if profile == "quick" else protocol.OWN_GRIDS
    later = _later_configs(set_up, replace(scale, grids=grids, own_grids={}))
    if not own.is_fresh:  # A prior that may have seen the validation images gives no certificate.
        del later["certificates"]
        chosen = {**chosen, "delta": None, "prior_vars": None}
    seeds = chosen["seeds"] or [0]
    found = (unit for seed in seeds for unit in _trained(images.name, seed, training, later))
    return with_settings(found, {k: chosen[k] for k in SETTINGS if chosen.get(k) is not None})


def _later_configs(study: protocol.SetUp, scale: protocol.Scale) -> dict[str, dict]:
    """The configuration of each stage after training."""

    def limits(*names: str) -> dict[str, int]:
        return {name: value for name in names if (value := getattr(scale, name)) is not None}

    labels = {"mc_samples": None if study.classes <= scale.exact_up_to else scale.mc_samples}
    swept = labels | {
        name: getattr(scale, name) for name in ("images", "draws", "plateau_draws", "precision")
    }
    grids = scale.grids | scale.own_grids.get(study.dataset, {})
    configs: dict[str, dict] = {"baselines": {"images": scale.images}}
    for posterior, (structure, prior_mean, prior_var, split) in protocol.POSTERIORS.items():
        configs[posterior] = swept | {
            "posterior": {"structure": structure, "prior_mean": prior_mean, "prior_var": prior_var},
            "fitted_on": split,
            "grids": grids[posterior],
            **limits("curvature_rows" if split == "train" else "sample_rows"),
        }
    if study.recipe.get("augment"):  # The paper then shows only the sampled standard posteriors.
        del configs["catoni"]
        return configs
    if study.classes <= scale.linearised_up_to:
        configs["kfac"]["linearised"] = scale.linearised
    configs["certificates"] = labels | {
        "lams": scale.certified_lams,
        "curve_prior_vars": [protocol.NARROW_PRIOR_VAR, protocol.PAPER_PRIOR_VAR],
        "prior_vars": protocol.CERTIFIED_PRIOR_VARS,
        "draws": scale.certificate_draws,
        **limits("sample_rows", "grid_draws"),
    }
    return configs


def _study_units(
    profile: protocol.Profile, name: str, seeds: Sequence[int] | None, partial: bool
) -> list[Unit]:
    study = protocol.STUDIES[name]
    dataset = f"{study.dataset}_partial" if partial else study.dataset
    # A seed that is asked for by its number gets every stage.
    is_whole = bool(seeds) or study.network not in profile.spread_only
    return [
        unit
        for seed in seeds or range(profile.seeds[study.network])
        for unit in _network_units(profile, name, dataset, seed)
        if is_whole or seed == 0 or unit.stage in protocol.SPREAD_STAGES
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
        return _largest_stored()
    scale, found = protocol.PROFILES[profile], []
    for name in datasets or scale.studies:
        partial = _may_be_partial(scale, name)
        if partial:
            stand_ins = _study_units(scale, name, seeds, True)
            shipped = not recompute_requested() and all(map(is_shipped, stand_ins))
            partial = shipped or data.is_local(stand_ins[0].dataset)
        found += _study_units(scale, name, seeds, partial)
    return found


def _networks(profile: str) -> list[list[Unit]]:
    scale = protocol.PROFILES[profile]
    return [
        list(network)
        for name in scale.studies
        for _, network in groupby(
            _study_units(scale, name, None, _may_be_partial(scale, name)), attrgetter("seed")
        )
    ]


def _stored_units(profile: str) -> list[Unit]:
    complete = (network for network in _networks(profile) if all(map(is_shipped, network)))
    return [unit for network in complete for unit in network]


def _largest_stored() -> list[Unit]:
    on_gpu = _stored_units("gpu")
    larger = {unit.study for unit in on_gpu}
    return [unit for unit in _stored_units("cpu") if unit.study not in larger] + on_gpu


def shipped_units() -> list[Unit]:
    """Return all that belongs in book/results: `cpu`, `gpu`, and `quick` for `coldpac verify`."""
    networks = [*_networks("cpu"), *_networks("gpu")]
    return [*units("quick"), *(unit for network in networks for unit in network)]


def stored_results() -> Results:
    """Read each study's largest run that comes with the book. This computes nothing."""
    return read_shipped(_largest_stored())


STUDY = Study(
    name="classification",
    stages=STAGES,
    datasets=tuple(protocol.STUDIES),
    cheap_dataset="digits",
    shipped_units=shipped_units,
    settings=SETTINGS,
    own_units=own_units,
    own_settings=tuple(name for name in SETTINGS if name != "width"),
    agreement=AGREEMENT,
    profiles=tuple(protocol.PROFILES),
)
