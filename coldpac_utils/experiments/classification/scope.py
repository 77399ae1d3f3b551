"""How a classification run falls short of the paper's protocol, in words for its captions."""

from collections import defaultdict
from collections.abc import Sequence

from coldpac_utils.experiments.classification import units
from coldpac_utils.experiments.classification.protocol import PROFILES, STUDIES
from coldpac_utils.plots.classification_layout import TITLES
from coldpac_utils.runs.results import Results
from coldpac_utils.runs.units import Unit

_PAPER, _CPU = PROFILES["paper"], PROFILES["cpu"]


def listed(words: Sequence[str]) -> str:
    """Join words as a sentence does.

    >>> listed(["a"]), listed(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def names_of(studies: Sequence[str]) -> str:
    return listed([TITLES[study] for study in studies])


def seeds_by_study(results: Results) -> dict[str, list[int]]:
    found = defaultdict(list)
    for entry in results.where(stage="train").entries:
        found[entry.unit.study].append(entry.unit.seed)
    return dict(found)


def not_stored(stored: Results) -> str:
    """Say which networks of the `cpu` profile the stored run lacks, or return ``""``."""
    have, absent, partial, wanted = seeds_by_study(stored), [], [], []
    for study in _CPU.studies:
        planned = range(_CPU.seeds[STUDIES[study].network])
        lacking = [str(seed) for seed in planned if seed not in have.get(study, [])]
        if study not in have:
            absent.append(study)
        elif lacking:
            partial.append(f"seed{'s' * (len(lacking) > 1)} {listed(lacking)} of {TITLES[study]}")
        if lacking:
            wanted.append(study)
    if not wanted:
        return ""
    return (
        f"Not stored yet: {'; '.join(filter(None, [names_of(absent), *partial]))}. "
        f"To compute them: coldpac run classification -p datasets {','.join(wanted)}"
    )


def trained_as_published(results: Results) -> list[str]:
    """Return the studies that had the paper's whole data set, network and recipe."""
    trainings = {entry.unit for entry in results.where(stage="train").entries}
    return [
        study
        for study, seeds in seeds_by_study(results).items()
        if units("paper", [study], seeds)[0] in trainings
    ]


def reductions(results: Results) -> list[str]:
    """List the reductions, read from the units' own configurations."""
    sweeps = [entry.unit for entry in results.where(stage="kfac").entries]
    found = _fewer_seeds(seeds_by_study(results))
    config = sweeps[0].config
    if config["images"] and config["images"] < results["networks"].test_rows.max():
        found.append(f"sweeps on {config['images']:,} images a split")
    if config["draws"] < _PAPER.draws:
        found.append(f"{config['draws']} draws (not {_PAPER.draws})")
    if any(unit.config["mc_samples"] for unit in sweeps):
        found.append("Monte Carlo curvature")
    found += [_residual(unit) for unit in sweeps if "curvature_rows" in unit.config]
    return list(dict.fromkeys(found))


def _residual(sweep: Unit) -> str:
    network, recipe = (sweep.needs[0].config[part] for part in ("network", "recipe"))
    paper = STUDIES[sweep.study].recipe
    if "stem_stride" not in network:
        as_published = network["width"] == _PAPER.residual.network["width"]
        name = "" if as_published else f"WideResNet-22-{network['width']}, "
        return (
            f"{name}{recipe['epochs']} epochs with a warm-up and clipped gradients (not "
            f"{paper['epochs']}), with curvature from {sweep.config['curvature_rows']:,} images "
            "and fewer draws where a curve is flat"
        )
    return (
        f"WideResNet-22-{network['width']} with a strided stem and no dropout, after "
        f"{recipe['epochs']} epochs of Adam (not 22-{_PAPER.residual.network['width']} after "
        f"{paper['epochs']} of SGD), with curvature from {sweep.config['curvature_rows']:,} images "
        "and fewer draws where they agree"
    )


def _fewer_seeds(seeds: dict[str, list[int]]) -> list[str]:
    full, by_count = max(_PAPER.seeds.values()), defaultdict(list)
    for study, own in seeds.items():
        if len(own) < full:
            by_count[len(own)].append(study)
    parts = [
        f"{count} seed{'s' * (count > 1)}" + (f" on {names_of(studies)}" * (studies != [*seeds]))
        for count, studies in by_count.items()
    ]
    return [f"{', '.join(parts)} (not {full})"] if parts else []


def caption(results: Results, command: str) -> str:
    """Put the reductions before `Results.caption`, and name the set of each of its notes."""
    source = results.caption(command)
    notes = {entry.unit.dataset: entry.provenance["data"]["note"] for entry in results.entries}
    for dataset, note in notes.items():
        if note:
            title = TITLES[dataset.removesuffix("_partial")]
            source = source.replace(note, f"{title}: {note[0].lower()}{note[1:]}")
    reduced = "; ".join(reductions(results))
    return f"Reduced: {reduced}. {source}" if reduced else source
