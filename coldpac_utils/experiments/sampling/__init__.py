"""The cold posterior effect on deep networks, as units of work: one for each chain or training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from coldpac_utils.experiments.own import STUDY_NAME, Own
from coldpac_utils.experiments.sampling import protocol
from coldpac_utils.experiments.sampling.protocol import COLD, PROFILES, SET_UPS, SetUp
from coldpac_utils.runs import Results, Stage, Study, Unit, deferred
from coldpac_utils.runs.comparison import Agreement
from coldpac_utils.runs.executors import is_shipped, read_shipped, recompute_requested

STAGES = {
    name: Stage(
        deferred(f"{__name__}.compute:{name}"), 2, survives_edits=name in ("chain", "train")
    )
    for name in ("chain", "pair", "train", "ensemble", "laplace")
}


def _units_of(study: str, set_up: SetUp, seed: int) -> list[Unit]:
    """A unit closely follows those whose weights it needs, since only the cache keeps weights."""
    scale = set_up.scale

    def unit(stage: str, scaled: str, *needs: Unit, **config: object) -> Unit:
        """`scaled` lists the fields of the scale that this stage reads, besides the data's."""
        config |= {name: getattr(scale, name) for name in f"network train test {scaled}".split()}
        config |= {"study": study, "augment": set_up.augment}
        return Unit(STUDY, stage, scale.dataset, seed, config, needs)

    def chain(lam: float, *start: Unit) -> Unit:
        own = {"lam": lam, "tempering": set_up.tempering}
        own["prior_scale"] = scale.cure if set_up.cured else 1
        return unit("chain", "prior_var batch_size epochs cycle window step", *start, **own)

    chains = [chain(lam) for lam in set_up.lams]
    if set_up.base:
        warm, cold, warmed, *_ = _units_of(set_up.base, SET_UPS[set_up.base], seed)
        return [cold, warmed, chain(1.0, warmed)] if set_up.goes_on else [warm, *chains]
    warm, cold = chain(1.0), chain(COLD)
    warmed = chain(1.0, cold)
    members = [unit("train", "batch_size sgd_epochs", member=at) for at in range(scale.members)]
    return [
        *(warm, cold, warmed, unit("pair", "prior_var", warm, warmed)),
        *members,
        unit("ensemble", "", *members),
        unit("laplace", "prior_var laplace_draws", members[0], lams=set_up.lams),
        *chains,
    ]


def units(
    profile: str = "cpu", datasets: Sequence[str] | None = None, seeds: Sequence[int] | None = None
) -> list[Unit]:
    """Return the units of a profile's set-ups, or of those that `datasets` names.

    With nothing chosen, `cpu` means what the book ships, so that a build never starts a chain.
    """
    if profile == "cpu" and not (datasets or seeds or recompute_requested()):
        return _stored_units()
    return _listed({study: SET_UPS[study] for study in datasets or PROFILES[profile]}, seeds)


def _stored_units() -> list[Unit]:
    return list(filter(is_shipped, units("cpu", PROFILES["cpu"])))


def stored_results() -> Results:
    """Read the run that comes with the book. Unlike `run`, this never computes anything."""
    return read_shipped(_stored_units())


def _listed(set_ups: Mapping[str, SetUp], seeds: Sequence[int] | None) -> list[Unit]:
    found = (_units_of(*named, seed) for seed in seeds or [0] for named in set_ups.items())
    return list(dict.fromkeys(unit for group in found for unit in group))


def own_units(own: Own, chosen: Mapping[str, Any]) -> list[Unit]:
    """Return the units of a reader's study. Only `quick` leaves out any of their images."""
    if own.network and own.network.has_batch_norm:
        raise ValueError(
            "The network has BatchNorm, under which an example has no likelihood of its own. "
            "Use GroupNorm in its place."
        )
    scale, quick = protocol.SCALES[chosen["profile"]], chosen["profile"] == "quick"
    train, test = len(own.images.y_train), len(own.images.y_test)
    train, test = (min(train, scale.train), min(test, scale.test)) if quick else (train, test)
    scale = replace(
        scale,
        dataset=own.images.name,
        network=own.network_name,
        train=train,
        test=test,
        prior_var=_one_prior(chosen["prior_vars"]),
        batch_size=min(scale.batch_size, train // protocol.FEWEST_STEPS),
        step=None,
        **_lengths(chosen["epochs"], scale.cycle),
    )
    lams = sorted({COLD, *(chosen["lams"] or ([1.0] if quick else protocol.LAMS))})
    set_up = SetUp(scale, tuple(lams), bool(chosen["augment"]), chosen["tempering"] or "posterior")
    return _listed({STUDY_NAME: set_up}, chosen["seeds"])


def _one_prior(prior_vars: list[float] | None) -> float | str:
    if prior_vars and len(prior_vars) > 1:
        raise ValueError("All the chains of a run have one prior. Give prior_vars one value.")
    return prior_vars[0] if prior_vars else "he"


def _lengths(epochs: int | None, longest_cycle: int) -> dict[str, Any]:
    """A chain of the reader's length has about 60 cycles in six windows, if it has room."""
    if epochs is None:
        return {}
    if epochs < 4 * protocol.SHORTEST_CYCLE:
        raise ValueError(
            f"epochs must be at least {4 * protocol.SHORTEST_CYCLE}, so that half a chain can be "
            "compared with the whole."
        )
    cycle = min(max(epochs // 60, protocol.SHORTEST_CYCLE), longest_cycle)
    return {"epochs": epochs, "cycle": cycle, "window": max(2, epochs // cycle // 6) * cycle}


def _epochs(unit: Unit, epochs: int) -> dict | None:
    return _lengths(epochs, unit.config["cycle"]) if unit.stage == "chain" else None


def _prior_vars(unit: Unit, prior_vars: list[float]) -> dict | None:
    return {"prior_var": _one_prior(prior_vars)} if "prior_var" in unit.config else None


def shipped_units() -> list[Unit]:
    """Return all that belongs in book/results. Choose among them with ``ship --datasets``."""
    return [unit for profile, studies in PROFILES.items() for unit in units(profile, studies)]


STUDY = Study(
    name="sampling",
    stages=STAGES,
    datasets=tuple(SET_UPS),
    cheap_dataset="digits",
    shipped_units=shipped_units,
    profiles=tuple(PROFILES),
    settings={"epochs": _epochs, "prior_vars": _prior_vars},
    own_units=own_units,
    own_settings=("lams", "prior_vars", "epochs", "tempering"),
    agreement=Agreement(
        scales=("lam",),
        rates={"error": "examples"},
        chaotic=("cycles", "diagnostics", "r_hat", "ess", "mixed"),
    ),
)
