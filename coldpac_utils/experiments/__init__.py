"""Experiments as keyed units of work, with stored results. Importing this does not load torch."""

from coldpac_utils.runs.executors import run
from coldpac_utils.runs.results import Results
from coldpac_utils.runs.units import Context, Output, Stage, Unit

__all__ = ["Context", "Output", "Results", "Stage", "Unit", "run"]
