"""How a classification run falls short of the paper's protocol, in words for its captions."""

from collections.abc import Iterable

from coldpac_utils.experiments.classification import units
from coldpac_utils.experiments.classification_protocol import PROFILES, STUDIES
from coldpac_utils.experiments.results import Results
from coldpac_utils.plots.classification_layout import TITLES

_PAPER = PROFILES["paper"]


def trained_as_published(results: Results) -> list[str]:
    """Return the studies that had the paper's whole data set, network and recipe."""
    trainings = [entry.unit for entry in results.where(stage="train").entries]
    return _distinct(
        unit.config["study"]
        for unit in trainings
        if unit in units("paper", [unit.config["study"]], [unit.seed])
    )


def reductions(results: Results) -> list[str]:
    """List the reductions, read from the units' own configurations."""
    sweeps = [entry.unit for entry in results.where(stage="kfac").entries]
    networks, found = results["networks"], []
    for unit in sweeps:
        training = unit.needs[0].config
        width, epochs = training["network"].get("width"), training["recipe"]["epochs"]
        if width and (width, epochs) != (_PAPER.width, _PAPER.residual_epochs):
            found.append(
                f"WideResNet-22-{width} for {epochs} epochs "
                f"(not 22-{_PAPER.width} for {_PAPER.residual_epochs})"
            )
    seeds = networks.groupby("study", sort=False).size()
    short = seeds[[n < _PAPER.seeds[STUDIES[str(name)].network] for name, n in seeds.items()]]
    if len(short):
        found.append(
            f"{_seed_counts(short.to_dict(), len(seeds))} (not {max(_PAPER.seeds.values())})"
        )
    config = sweeps[0].config
    if config["images"] and config["images"] < networks.test_rows.max():
        found.append(f"{config['images']:,} images a split in sweeps")
    if config["draws"] < _PAPER.draws:
        found.append(f"{config['draws']} draws (not {_PAPER.draws})")
    if any(unit.config["mc_samples"] for unit in sweeps):
        found.append("Monte Carlo curvature")
    return _distinct(found)


def _seed_counts(seeds: dict[str, int], studies: int) -> str:
    parts = []
    for count in sorted(set(seeds.values()), reverse=True):
        names = [TITLES[name] for name in seeds if seeds[name] == count]
        words = f"{count} seed{'s' * (count != 1)}"
        if len(names) < studies:
            is_rest = len(seeds) == studies and count == min(seeds.values()) and len(names) > 2
            words += " elsewhere" if is_rest else f" on {' and '.join(names)}"
        parts.append(words)
    return ", ".join(parts)


def divergences(results: Results) -> str:
    """Name each training that diverged, or return an empty string."""
    failed = results["networks"].query("diverged")
    names = [f"{TITLES[s]} seed {n}" for s, n in zip(failed.study, failed.seed, strict=True)]
    return f"Diverged, and left out: {', '.join(names)}." if names else ""


def caption(results: Results, command: str) -> str:
    """Say what was reduced, what diverged, where the results come from and how to recompute."""
    reduced = "; ".join(reductions(results))
    studies = {e.unit.dataset: e.provenance["data"]["note"] for e in results.entries}
    source = results.caption(command)
    for dataset, note in studies.items():
        if note:  # a note does not name its set
            title = TITLES[dataset.removesuffix("_partial")]
            source = source.replace(note, f"{title}: {note[0].lower()}{note[1:]}")
    sentences = [f"Reduced: {reduced}." if reduced else "", divergences(results), source]
    return " ".join(filter(None, sentences))


def _distinct(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(words))
