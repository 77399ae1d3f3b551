"""What a run on pretrained models leaves out, in words for its captions."""

from coldpac_utils.experiments.pretrained.protocol import PROFILES
from coldpac_utils.plots.pretrained import STUDIES
from coldpac_utils.runs.results import Results


def caption(results: Results, command: str) -> str:
    """Put the shortened samples before `Results.caption`."""
    limits = {entry.unit.study: entry.unit.config.get("images") for entry in results.entries}
    reduced = [
        f"the first {limit[0]:,} training and {limit[1]:,} test images of {STUDIES[study]}"
        for study, limit in limits.items()
        if limit
    ]
    return f"Reduced: {'; '.join(reduced)}. " * bool(reduced) + results.caption(command)


def not_stored(stored: Results) -> str:
    """Say which sets of the `cpu` profile the stored run lacks, or return ``""``."""
    present = {entry.unit.study for entry in stored.entries}
    absent = [study for study in PROFILES["cpu"].studies if study not in present]
    if not absent:
        return ""
    return (
        f"The book stores no result for {', '.join(STUDIES[study] for study in absent)} "
        f"(to compute one: coldpac run pretrained -p datasets {','.join(absent)})."
    )
