"""The regression study as data: its splits, its two training recipes and its profiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np

# Table 1 of Pitas and Arbel (2022). The bound's sample is "validation"; "true" is their Z_true.
SPLITS = {
    "abalone": {"train": 751, "test": 835, "validation": 84, "true": 2000},
    "kc_house": {"train": 3923, "test": 4323, "validation": 400, "true": 10406},
    "diamonds": {"train": 9788, "test": 10788, "validation": 1000, "true": 25970},
}
# Every network sees the same split, so no row is a test row for one seed and tuned on by another.
SPLIT_SEED = 0
WIDTH = 100  # of both hidden layers

# A noise variance of None is fitted on the rows that Table 1 leaves unused.
RECIPES: dict[str, dict[str, Any]] = {
    "original": {
        "target": "by_maximum",
        "noise_var": 1.0,
        "schedule": {"optimiser": "sgd", "learning_rate": 1e-3, "batch_size": 40, "epochs": 10},
    },
    "converged": {
        "target": "standard",
        "noise_var": None,
        "schedule": {
            "optimiser": "adam",
            "learning_rate": 1e-3,
            "batch_size": 128,
            "epochs": 500,
            "patience": 20,
        },
    },
}


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """Keep a grid to the digits that a stored table does, so it is the same on every machine."""
    return tuple(float(f"{value:.6g}") for value in values)


PRIOR_VARS = _rounded(np.linspace(1e-5, 0.1, 20))
# The paper's Figure 1 names 0.005, which is not on its grid. This is the nearest point that is.
FIGURE_1_PRIOR_VAR = PRIOR_VARS[1]
FIGURE_7_PRIOR_VAR = PRIOR_VARS[9]
SHOWN_PRIOR_VARS = (FIGURE_1_PRIOR_VAR, FIGURE_7_PRIOR_VAR)
LAMS = _rounded(np.logspace(-3, 6, 19))


@dataclass(frozen=True)
class Profile:
    """How much of the study to run. The defaults are the paper's whole protocol."""

    datasets: tuple[str, ...] = tuple(SPLITS)
    seeds: tuple[int, ...] = tuple(range(10))
    prior_vars: tuple[float, ...] = PRIOR_VARS
    lams: tuple[float, ...] = LAMS
    rungs_per_decade: int = 5  # of the posterior variances at which the losses are measured
    draws: int = 100
    moment_draws: int = 10
    moment_samples: int = 10


PROFILES = {
    "quick": Profile(datasets=("abalone",), seeds=(0, 1), prior_vars=SHOWN_PRIOR_VARS, draws=20),
    "cpu": Profile(),
    "paper": Profile(),
}
