"""The classification study's networks, recipes and profiles, as data."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

VALIDATION_SHARE = 0.1
PAPER_PRIOR_VAR = 0.1  # of the Catoni posterior
NARROW_PRIOR_VAR = 1e-5
CERTIFIED_PRIOR_VARS = (1e-7, 1e-6, NARROW_PRIOR_VAR, 1e-4, 1e-3, 1e-2, PAPER_PRIOR_VAR)
PAPER_MAP_ERRORS = {"fashion_mnist": 0.088, "cifar10": 0.104, "cifar100": 0.406, "svhn": 0.042}

# name: (structure, prior mean, prior variance, the split that gives the curvature)
POSTERIORS = {
    "catoni": ("isotropic", "map", PAPER_PRIOR_VAR, "validation"),
    "isotropic": ("isotropic", "zero", "evidence", "train"),
    "kfac": ("kfac", "zero", "evidence", "train"),
}

SPREAD_STAGES = ("train", "baselines", "catoni")  # all that the spread over seeds needs

_SMALL_RECIPE = {"learning_rate": 1e-3, "batch_size": 40, "epochs": 10}
_RESIDUAL_RECIPE = {
    "learning_rate": 0.1,
    "batch_size": 128,
    "epochs": 300,
    "drops": (0.5, 0.75, 0.87),
    "mixed_precision": True,
}
# Adam trains a reader's network without tuning, where one rate of SGD would suit only some.
OWN_RECIPE = {
    "optimiser": "adam",
    "learning_rate": 1e-3,
    "drops": (0.6, 0.85),
    "clip": 5.0,
    "as_written": True,
}
OWN_EPOCHS = {"quick": 3, "cpu": 30, "gpu": 100, "paper": 300}
OWN_EPOCH_STEPS = 100  # A set that has fewer steps in an epoch gets more epochs to make up for it.


@dataclass(frozen=True)
class SetUp:
    """A data set with its network and the paper's recipe. `classes` is the set's."""

    dataset: str
    network: str
    recipe: dict[str, Any]
    classes: int = 10


STUDIES = {
    "digits": SetUp("digits", "small_cnn", {"learning_rate": 0.02, "batch_size": 40, "epochs": 10}),
    "mnist": SetUp("mnist", "lenet", _SMALL_RECIPE),
    "fashion_mnist": SetUp("fashion_mnist", "cnn", _SMALL_RECIPE),
    "cifar10": SetUp("cifar10", "wide_resnet", _RESIDUAL_RECIPE),
    "cifar100": SetUp("cifar100", "wide_resnet", _RESIDUAL_RECIPE, 100),
    "svhn": SetUp("svhn", "wide_resnet", _RESIDUAL_RECIPE),
    "cifar10_augmented": SetUp("cifar10", "wide_resnet", _RESIDUAL_RECIPE | {"augment": True}),
    "cifar100_augmented": SetUp(
        "cifar100", "wide_resnet", _RESIDUAL_RECIPE | {"augment": True}, 100
    ),
}
_PUBLISHED = tuple(name for name in STUDIES if name != "digits")


Grid = tuple[float, ...]


@dataclass(frozen=True)
class Scale:
    """How much work follows a network's training. None means no limit.

    Attributes:
        grids: The λ to sweep, by posterior and then by a convention of the module `conventions`.
            Each grid holds exactly 1.
        images: Most images that a sweep scores on each split.
        draws: Weight draws at a λ where the curve moves.
        plateau_draws: Those where it is flat.
        linearised: The `lams`, `images` and `draws` of the linearised KFAC posterior.
        linearised_up_to: Most classes for which that is swept.
        certified_lams: The λ at which the Catoni posterior's bounds are computed.
        certificate_draws: Weight draws behind the final certificate.
        grid_draws: Those behind each certificate of the search.
        exact_up_to: Most classes for which the curvature is exact.
        mc_samples: Labels drawn per image for the curvature, beyond that.
        curvature_rows: How many training images estimate the curvature of all.
        sample_rows: How many validation images are the bound's sample.
        precision: That of `sweep`, for the sampled predictive.
        own_grids: By data set, the `grids` of the posteriors whose curves move at other λ there.
    """

    grids: dict[str, dict[str, Grid]]
    images: int | None
    draws: int
    plateau_draws: int
    linearised: dict[str, Any]
    certified_lams: Grid
    certificate_draws: int
    linearised_up_to: float = math.inf
    grid_draws: int | None = None
    exact_up_to: int = 0
    mc_samples: int = 1
    curvature_rows: int | None = None
    sample_rows: int | None = None
    precision: str = "exact"
    own_grids: dict[str, dict[str, dict[str, Grid]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Residual:
    """A profile's WideResNet: its changes to the paper's network and recipe, and its own scale."""

    network: dict[str, Any]
    recipe: dict[str, Any]
    scale: Scale


@dataclass(frozen=True)
class Profile:
    """Which networks a run trains, and what it does with them.

    Attributes:
        seeds: How many, by network.
        scale: That of the networks other than the WideResNet.
        partial_sets: Whether a partial copy of a set may stand in for it.
        spread_only: The networks whose seeds after the first have only the `SPREAD_STAGES`.
    """

    studies: tuple[str, ...]
    seeds: dict[str, int]
    scale: Scale
    residual: Residual
    partial_sets: bool = True
    spread_only: tuple[str, ...] = ()


def _decades(first: int, last: int, per_decade: int = 1) -> Grid:
    return tuple(10.0 ** (np.arange(first * per_decade, last * per_decade + 1) / per_decade))


def _grid(first: int, last: int, fine: tuple[int, int], per_decade: int) -> Grid:
    """Every decade from `first` to `last`, and more points in the `fine` ones.

    >>> [round(float(lam), 2) for lam in _grid(-1, 2, fine=(0, 1), per_decade=2)]
    [0.1, 1.0, 3.16, 10.0, 100.0]
    """
    return tuple(sorted({*_decades(first, last), *_decades(*fine, per_decade)}))


def _every_convention(appendix: Grid, authors: Grid, whole: Grid) -> dict[str, dict[str, Grid]]:
    standard = {"appendix": appendix, "authors": authors, "posterior": whole}
    return {"catoni": {"appendix": appendix}, "isotropic": standard, "kfac": standard}


_COARSE = _decades(-4, 8)[::2]
_QUICK = Scale(
    grids=_every_convention(_COARSE, (1e-4, 1e-2, 1.0, 1e2), (1.0, 1e2, 1e4)),
    images=400,
    draws=32,  # With fewer, the standard errors are too noisy for `verify` to rely on.
    plateau_draws=32,
    linearised={"lams": _COARSE, "images": 400, "draws": 32},
    certified_lams=_COARSE,
    certificate_draws=5_000,
)

# An isotropic posterior has one variance, so its other conventions would only relabel λ.
_CPU = Scale(
    grids={
        "catoni": {"appendix": _grid(-2, 6, (0, 3), 4)},
        "isotropic": {"authors": _grid(-5, 3, (-3, -1), 2)},
        "kfac": {
            "appendix": (*_decades(-1, 4), 1e6, 1e8),
            "authors": _decades(-5, 3),
            "posterior": _grid(-1, 4, (0, 2), 2),
        },
    },
    images=1_000,
    draws=16,
    plateau_draws=2,
    linearised={"lams": _decades(-1, 6), "images": 1_000, "draws": 64},
    certified_lams=_decades(-2, 6),
    certificate_draws=10_000,
    grid_draws=300,
)
_CPU_RESIDUAL = replace(
    _CPU,
    grids={
        "catoni": {"appendix": _grid(-1, 7, (2, 4), 2)},
        "isotropic": {"authors": _grid(-4, 3, (-3, 0), 2)},
        "kfac": {
            "appendix": (1.0, 1e2, 1e3, 1e4, 1e6, 1e8, 1e12),
            "authors": _grid(-4, 3, (-3, -1), 2),
            "posterior": _grid(0, 5, (1, 3), 2),
        },
    },
    # The validation scores of CIFAR-100 move about a decade warmer than the other sets'.
    own_grids={
        "cifar100": {
            "isotropic": {"authors": _grid(-5, 3, (-5, -2), 2)},
            "kfac": {
                "appendix": (*_decades(0, 4), 1e6, 1e8, 1e12),
                "authors": _grid(-5, 3, (-4, -2), 2),
                "posterior": _grid(0, 5, (0, 2), 2),
            },
        }
    },
    draws=10,
    linearised={"lams": _decades(-1, 6), "images": 200, "draws": 64},
    linearised_up_to=10,
    certified_lams=_decades(-1, 7),
    mc_samples=2,
    curvature_rows=5_000,
    sample_rows=2_000,
)

_GPU = Scale(
    grids=_every_convention(
        _grid(0, 12, (2, 7), 2), _grid(-6, 5, (-3, 2), 2), _grid(-1, 6, (0, 4), 3)
    ),
    images=4_000,
    draws=32,
    plateau_draws=4,
    linearised={"lams": _grid(-2, 8, (0, 6), 2), "images": 1_000, "draws": 256},
    linearised_up_to=10,
    certified_lams=_decades(-2, 8),
    certificate_draws=10_000,
    grid_draws=500,
    exact_up_to=10,
    mc_samples=10,  # A network that fits its images seldom draws any label but the true one.
    curvature_rows=5_000,
    precision="mixed",
)

_PAPER = Scale(
    grids=_every_convention(_decades(-4, 8, 2), _decades(-6, 4, 2), _decades(-1, 6, 2)),
    images=None,
    draws=100,
    plateau_draws=100,
    linearised={"lams": _decades(-4, 8, 2), "images": None, "draws": 100},
    certified_lams=_decades(-4, 8, 2),
    certificate_draws=100_000,
    exact_up_to=10,
)

# Nothing is known of a reader's network, so each of its grids reaches far to both sides of 1.
OWN_GRIDS = _every_convention(_decades(-3, 8), _decades(-6, 3), _grid(-2, 5, (0, 2), 2))

_ONE_SEED = {"small_cnn": 1, "lenet": 1, "cnn": 1, "wide_resnet": 1}
PROFILES = {
    "quick": Profile(
        studies=("digits",),
        seeds=_ONE_SEED,
        scale=_QUICK,
        # In three epochs, SGD does not leave the saddle at which Fixup starts. Adam does.
        residual=Residual(
            network={"width": 1, "stem_stride": 2, "dropout": 0.0},
            recipe={
                "optimiser": "adam",
                "learning_rate": 2e-3,
                "weight_decay": 0.0,
                "batch_size": 64,
                "epochs": 3,
                "drops": (0.8, 0.9),
            },
            scale=replace(
                _QUICK,
                plateau_draws=4,
                linearised_up_to=10,
                grid_draws=500,
                curvature_rows=2_000,
                sample_rows=2_000,
            ),
        ),
    ),
    "cpu": Profile(
        studies=_PUBLISHED,
        seeds={"small_cnn": 5, "lenet": 10, "cnn": 10, "wide_resnet": 1},
        scale=_CPU,
        residual=Residual(
            network={"width": 1, "dropout": 0.0},
            recipe={"epochs": 30, "warm_up": 3, "clip": 5.0},
            scale=_CPU_RESIDUAL,
        ),
        spread_only=("cnn",),
    ),
    "gpu": Profile(
        studies=("cifar10", "cifar10_augmented", "svhn", "cifar100", "cifar100_augmented"),
        seeds=_ONE_SEED,
        scale=replace(_GPU, curvature_rows=None),
        residual=Residual({"width": 4}, {"epochs": 100, "warm_up": 4, "clip": 5.0}, _GPU),
    ),
    "paper": Profile(
        studies=_PUBLISHED,
        seeds=dict.fromkeys(_ONE_SEED, 10),
        scale=_PAPER,
        residual=Residual({"width": 4}, {}, _PAPER),
        partial_sets=False,
    ),
}
