"""The pretrained backbones, the routes to a certificate on each, and the code that pays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from coldpac_utils.bounds.codes import choices_for_index, coded_variance

DELTA, MC_DELTA = 0.035, 0.01
LAMS = (2**-10, 2**-7, *(2.0**k for k in range(-5, 3)), 16.0, 128.0)

DINOV2, DISTILBERT = "facebook/dinov2-small", "distilbert/distilbert-base-uncased"
# The quick profile needs no download, so fixed edge histograms stand in for a backbone.
STAND_IN = "stand-in: fixed edge features"
PRETRAINED_ON = {
    DINOV2: "LVD-142M",
    DISTILBERT: "English Wikipedia and BookCorpus",
    STAND_IN: None,
}

# Each option is a whole number below 2**bits, and a route pays for all its values. A prompt's
# word is one of a vocabulary of under 2**15, and one more bit says that another word follows.
IMAGE_BITS = {"length": 6, "pixels": 9}
SENTENCE_BITS = {"length": 6, "blocks": 3}
ADAPTER_BITS = {"rank": 4, "halvings": 3}  # paid where `blocks` is not zero
WORD_BITS = 15

# Published certificates on the error with a pretrained prior. Akinwande et al.'s is from an
# author's blog. Their paper bounds CIFAR-100 too, but we have not seen its tables.
PUBLISHED = {"cifar10": {"Lotfi et al.": 0.351, "Akinwande et al.": 0.086}}


def code_bits(options: Mapping[str, Any]) -> int:
    """The length of the code word for a route's options and its backbone's."""
    # The first bit leaves half of δ to trials on a part of the images.
    widths, bits = IMAGE_BITS, 1
    if "prompt" in options:
        widths = SENTENCE_BITS | (ADAPTER_BITS if options["blocks"] else {})
        bits = (WORD_BITS + 1) * len(options["prompt"]) + 1
    for name, width in widths.items():
        if options[name] not in range(2**width):
            raise ValueError(
                f"The code has no room for {name}={options[name]!r}, so nothing pays for it."
            )
    return bits + sum(widths.values())


def choices(options: Mapping[str, Any], seed: int) -> int:
    """What a route and its seed count as. `certify` adds the prior variances."""
    return 2 ** code_bits(options) * choices_for_index(seed + 1)


@dataclass(frozen=True)
class Route:
    """`backbone` decides the frozen features, and `training` the rest.

    In `training`, `length` is that of each feature vector, and `passes` over the sample give the
    final draws. Adapters go in the last `blocks`, and their output is halved `halvings` times.
    `prior_var` states the prior variances by a part of each parameter's name. Without it
    they are learned. With `single_draws`, one network is certified too: the best of that many at
    each of three values of λ.
    """

    backbone: Mapping[str, Any]
    training: Mapping[str, Any]


_HEAD = {"length": 10, "epochs": 20, "batch_size": 250, "passes": 20}
_IMAGES = {"backbone": DINOV2, "pixels": 224}
_PLAIN = {"backbone": DISTILBERT, "prompt": []}
_PROMPTED = {"backbone": DISTILBERT, "prompt": ["it", "was"]}
_IMAGE_HEAD = _HEAD | {"epochs": 100, "step": 0.05, "passes": 10, "single_draws": 400}
_SENTENCE_HEAD = _HEAD | {"blocks": 0, "passes": 100}
_ADAPTERS = {"blocks": 1, "rank": 4, "halvings": 3, "epochs": 4, "batch_size": 32, "passes": 4}
# These are on the grid of learned variances, so `fit_for_bound` charges as much for them.
_STATED = {"lora_A": 1e-4, "lora_B": 0.01, "head.0.weight": 0.12, "head.0.bias": 1e-4}
_QUIET = {"batch_size": 16, "epochs": 2} | {
    "prior_var": {part: coded_variance(variance)[0] for part, variance in _STATED.items()}
}

ROUTES = {
    "digits": {
        "head": Route(
            {"backbone": STAND_IN, "pixels": 8}, _HEAD | {"passes": 2, "single_draws": 20}
        )
    },
    "cifar10": {"head": Route(_IMAGES, _IMAGE_HEAD)},
    "cifar100": {"head": Route(_IMAGES, _IMAGE_HEAD | {"epochs": 25, "passes": 4})},
    "sst2": {
        "head": Route(_PLAIN, _SENTENCE_HEAD | {"single_draws": 400}),
        "prompted_head": Route(_PROMPTED, _SENTENCE_HEAD),
        "lora": Route(_PLAIN, _HEAD | _ADAPTERS | _QUIET),
        "prompted_lora": Route(_PROMPTED, _HEAD | _ADAPTERS),
    },
}


@dataclass(frozen=True)
class Profile:
    """With `test_images`, only the first so many of an image set's are scored."""

    studies: tuple[str, ...]
    seeds: tuple[int, ...] = (0,)
    more_draws: int = 1
    partial_sets: bool = True
    test_images: int | None = None


_REAL = ("cifar10", "cifar100", "sst2")
PROFILES = {
    "quick": Profile(("digits",)),
    # One core passes about 5 images a second through DINOv2, so most test images are left out.
    "cpu": Profile(_REAL, test_images=2_000),
    "gpu": Profile(_REAL),
    "paper": Profile(_REAL, seeds=(0, 1, 2, 3, 4), more_draws=10, partial_sets=False),
}
