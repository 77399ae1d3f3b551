"""The routes to a tight certificate, and the code that pays for having tried them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from coldpac_utils.bounds.codes import choices_for_index, coded_variance

DELTA, MC_DELTA = 0.035, 0.01
LAMS = (2**-10, 2**-7, *(2.0**k for k in range(-5, 3)), 16.0, 128.0)

# Every architecture is a whole number below 2**bits for each of these, so all of them together
# count as 2**sum(bits) choices, however many were tried. A new option needs bits of its own.
FEATURE_BITS = {
    "deskew": 1,
    "pixel_grid": 5,
    "pixel_halvings": 2,
    "edge_grid": 4,
    "directions": 4,
    "signed": 1,
    "coarse_grid": 3,
    "colour_grid": 3,
    "texture_grid": 3,
    "local_contrast": 1,
}
NETWORK_BITS = {"hidden": 9, "channels": 4}
ARCHITECTURE_BITS = sum(FEATURE_BITS.values()) + sum(NETWORK_BITS.values())
LEARNED_BITS = {"prior_tenths": 4}  # the share of the rows that trains a learned prior

# Source, then the certified Gibbs error by study and kind of prior.
PUBLISHED = {
    ("mnist", "data-free"): {"Pérez-Ortiz et al.": 0.2165, "Lotfi et al.": 0.116},
    ("binary_mnist", "data-free"): {"Dziugaite and Roy": 0.161},
    ("fashion_mnist", "data-free"): {"Lotfi et al.": 0.328},
    ("cifar10", "data-free"): {"Lotfi et al.": 0.582},
    ("mnist", "learned"): {"Pérez-Ortiz et al.": 0.0155},
}


def choices(config: Mapping[str, Any], seed: int) -> int:
    """What a route's prior counts as. Learned variances are not here: `certify` adds those."""
    settings = {**config["features"], **{k: config[k] for k in NETWORK_BITS | LEARNED_BITS}}
    widths = FEATURE_BITS | NETWORK_BITS | LEARNED_BITS
    for name, value in settings.items():
        if name not in widths or value not in range(2 ** widths[name]):
            raise ValueError(f"The code has no room for {name}={value!r}, so nothing pays for it.")
    count = 2**ARCHITECTURE_BITS * choices_for_index(seed + 1)
    if config["prior_tenths"]:
        count *= 2 ** sum(LEARNED_BITS.values())
    if config["prior_var"] is not None:
        variance, cost = coded_variance(config["prior_var"])
        if not math.isclose(variance, config["prior_var"], rel_tol=1e-9):
            raise ValueError(f"prior_var must be on the code's grid, such as {variance!r}.")
        count *= cost
    return count


def _route(features: dict[str, Any], **changes: Any) -> dict[str, Any]:
    """`passes` over the sample give the final draws. With `curve`, every λ is certified too."""
    return {
        "features": features,
        "hidden": 0,
        "channels": 0,
        "prior_tenths": 0,
        "prior_var": None,
        "structure": "kfac",
        "epochs": 20,
        "passes": 2,
        "curve": False,
    } | changes


def _headline(features: dict[str, Any], **changes: Any) -> dict[str, Any]:
    return _route(features, **{"passes": 10, "curve": True} | changes)


_PIXELS, _EDGES = {"pixel_grid": 28}, {"deskew": True, "edge_grid": 7}
HEADLINE, LEARNED = "edges", "learned_prior"
ROUTES = {
    "digits": {
        HEADLINE: _headline({"edge_grid": 3, "pixel_grid": 4}),
        LEARNED: _route({"pixel_grid": 8}, hidden=32, prior_tenths=5),
    },
    "mnist": {
        "pixels_one_variance": _route(_PIXELS, hidden=50, prior_var=coded_variance(0.01)[0]),
        "pixels": _route(_PIXELS, hidden=50),
        "small": _route({"pixel_grid": 14}, hidden=25),
        "convolutions": _route(_PIXELS, channels=6, epochs=8),
        "edges_isotropic": _route(_EDGES, structure="isotropic"),
        "edges_diagonal": _route(_EDGES, structure="diagonal"),
        HEADLINE: _headline(_EDGES),
        LEARNED: _route(
            _EDGES | {"directions": 12, "texture_grid": 4}, hidden=256, prior_tenths=5, passes=40
        ),
    },
    "binary_mnist": {HEADLINE: _headline(_EDGES, hidden=16)},
    "fashion_mnist": {
        HEADLINE: _headline({"edge_grid": 7, "pixel_grid": 7, "pixel_halvings": 1}),
        LEARNED: _route(
            {"edge_grid": 9, "pixel_grid": 14, "texture_grid": 5},
            hidden=256,
            prior_tenths=6,
            passes=40,
        ),
    },
    "cifar10": {
        HEADLINE: _headline(
            {
                "edge_grid": 5,
                "pixel_grid": 5,
                "pixel_halvings": 1,
                "colour_grid": 3,
                "texture_grid": 3,
                "local_contrast": True,
            }
        )
    },
}
# name: (data set, classes)
STUDIES = {name: (name.removeprefix("binary_"), 2 if "binary" in name else 10) for name in ROUTES}


@dataclass(frozen=True)
class Profile:
    studies: tuple[str, ...]
    seeds: tuple[int, ...] = (0,)
    more_draws: int = 1


_PUBLISHED_STUDIES = tuple(name for name in ROUTES if name != "digits")
PROFILES = {
    "quick": Profile(("digits",)),
    "cpu": Profile(_PUBLISHED_STUDIES),
    "paper": Profile(_PUBLISHED_STUDIES, seeds=(0, 1, 2, 3, 4), more_draws=20),
}
