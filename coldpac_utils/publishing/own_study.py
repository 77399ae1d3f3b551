"""Runs a study on a reader's own images and network, for the pages in `own_pages`."""

from collections.abc import Mapping
from typing import Any

from IPython.display import HTML, display

from coldpac_utils.experiments.own import DEFAULT_NETWORK
from coldpac_utils.experiments.parameters import accepted, own_units, validate
from coldpac_utils.publishing.chapter import facts_table
from coldpac_utils.publishing.page import run_command
from coldpac_utils.publishing.parameters import refuse_unknown_parameters
from coldpac_utils.runs import Results, run
from coldpac_utils.runs.progress import counted, duration, report


def run_own_study(study: str, parameters: Mapping[str, Any]) -> Results:
    """Read or compute the results, and show what they are of.

    Call it in the cell after the one tagged ``parameters``, with the notebook's ``globals()``.
    """
    refuse_unknown_parameters()
    given = {name: parameters[name] for name in accepted(study, own=True)}
    chosen: dict[str, Any] = validate(study, given, own=True)
    own, units = own_units(study, chosen)
    images = own.images
    height, width, channels = images.x_train.shape[1:]
    reading = (
        f"{chosen['data']}: {len(images.y_train):,} for training and {len(images.y_test):,} for "
        f"testing, in {images.classes} classes. Each is {height} × {width} pixels, with "
        f"{counted(channels, 'channel')}."
    )
    report(f"Images in {reading}")
    results = run(units, device=chosen["device"], recompute=True)
    details = results.details(run_command(study, chosen))
    del details["Data sets"]
    facts = {
        "Images": reading,
        "Network": str(chosen["network"] or f"{DEFAULT_NETWORK}, the default"),
        "Reduced": "The quick profile is a trial." * (chosen["profile"] == "quick"),
        "Time": duration(results.seconds),
    }
    display(HTML(facts_table(facts | details)))  # type: ignore[no-untyped-call]
    return results
