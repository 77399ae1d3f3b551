"""Runs keyed units of work and stores their results. It names no study, and loads no torch."""

from coldpac_utils.runs.executors import run
from coldpac_utils.runs.results import Results
from coldpac_utils.runs.units import Context, Output, Stage, Study, Unit, deferred

__all__ = ["Context", "Output", "Results", "Stage", "Study", "Unit", "deferred", "run"]
