"""Experiments as keyed units of work, with stored results. Importing this does not load torch."""

from coldpac_utils.experiments.executors import run
from coldpac_utils.experiments.results import Results
from coldpac_utils.experiments.units import Context, Output, Stage, Unit

__all__ = ["Context", "Output", "Results", "Stage", "Unit", "run"]
