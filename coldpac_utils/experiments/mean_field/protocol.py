"""The mean-field study's networks, grids and profiles, as data."""

from typing import Any

CLASSES = (2, 5, 10)
# name: (units in each of the two hidden layers, what is taken from pixels in [0, 1], SGD's rate)
NETWORKS = {"mnist": (300, 0.0, 0.01), "cifar10": (200, 0.5, 0.01), "digits": (20, 0.0, 0.2)}
_GRIDS = {"prior_vars": (3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1), "lams": (0.1, 1.0, 10.0)}
# `rows` give the curvature and score the grid; None takes all. The certificates always take all.
PROFILES: dict[str, dict[str, Any]] = {
    "quick": {
        "datasets": ("digits",),
        "seeds": (0,),
        "prior_vars": (1e-3, 1e-2, 1e-1),
        "lams": (0.1, 1.0),
        "epochs": 10,
        "rows": 500,
        "vi_steps": 10,
    },
    "cpu": _GRIDS
    | {"datasets": ("mnist", "cifar10"), "seeds": (0,), "epochs": 5, "rows": 3_000, "vi_steps": 60},
    "paper": {
        "datasets": ("mnist", "cifar10"),
        "seeds": (0, 1, 2, 3, 4),
        "prior_vars": tuple(10 ** (k / 4) for k in range(-16, -3)),
        "lams": (0.03, 0.1, 0.3, 1.0, 3.0, 10.0),
        "epochs": 10,
        "rows": None,
        "vi_steps": 2_000,
    },
}
