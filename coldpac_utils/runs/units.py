"""Units of work: what an experiment declares, and how each unit gets its key."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import index
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import pandas as pd

from coldpac_utils.runs.comparison import Agreement

# The last bits of a computed grid differ between platforms, and must not change a key.
CONFIG_DIGITS = 12


@dataclass(frozen=True, eq=False)
class Output:
    """What a stage gives: named tables, and perhaps weights, which come back as NumPy arrays.

    `files` are kept beside the tables as they are, for people to open. The book ships them too.
    """

    tables: Mapping[str, pd.DataFrame]
    weights: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Context:
    """What a stage receives besides its unit.

    Attributes:
        device: A torch device that exists.
        inputs: The outputs of ``unit.needs``, in order.
        scratch: A folder for checkpoints, made by whoever first writes in it. It outlives an
            interrupted attempt and goes when the unit is stored.
    """

    device: str
    inputs: tuple[Output, ...]
    scratch: Path


@dataclass(frozen=True)
class Stage:
    """One step of an experiment.

    Attributes:
        compute: A pure function of the unit's data set, seed, configuration and inputs.
        version: Raise it when the method changes: every stored result of the stage then expires.
        survives_edits: Keep cached results when the library is edited. For long training.
    """

    compute: Callable[["Unit", Context], Output]
    version: int = 1
    survives_edits: bool = False


def deferred(name: str) -> Callable[..., Any]:
    """The function ``"module:function"``, imported when it is first called.

    A study names its stages this way, so that reading its stored results does not load torch.
    """
    return partial(_call, name)


def _call(name: str, *arguments: Any) -> Any:
    return resolve_name(name)(*arguments)


# What a reader's value changes in a unit's configuration, or None if the unit has no such thing.
Setting = Callable[["Unit", Any], Mapping[str, Any] | None]


@dataclass(frozen=True, eq=False)
class Study:
    """All that the runner, `verify`, `ship` and a chapter's parameters need of an experiment.

    It is pickled with its units for a cluster, so its functions must be importable by name.

    Attributes:
        name: The name of its chapter, and of its folder of results.
        stages: Its steps, in the order in which they run.
        datasets: What its ``datasets`` parameter may name.
        cheap_dataset: Packaged data on which a stored unit takes seconds, for `verify`.
        shipped_units: Lists the units whose results belong in ``book/results``.
        profiles: What its ``profile`` parameter may name.
        settings: Its further parameters, such as ``epochs``, by name.
        own_units: Lists the units for a reader's images and network, if it can take them.
        own_settings: The further parameters of that run.
        certified_units: Lists the shipped units whose rows belong in ``certificates.csv``.
        agreement: What `verify` must know of its tables to compare two runs.
        write_figure: Draws a figure that is kept beside its shipped results, if it has one.
    """

    name: str
    stages: Mapping[str, Stage] = field(repr=False)
    datasets: tuple[str, ...]
    cheap_dataset: str
    shipped_units: Callable[[], Sequence["Unit"]] = field(repr=False)
    profiles: tuple[str, ...] = ("quick", "cpu", "paper")
    settings: Mapping[str, Setting] = field(default_factory=dict, repr=False)
    own_units: Callable[..., Sequence["Unit"]] | None = field(default=None, repr=False)
    own_settings: tuple[str, ...] = ()
    certified_units: Callable[[], Sequence["Unit"]] = field(default=list, repr=False)
    agreement: Agreement = field(default_factory=Agreement, repr=False)
    write_figure: Callable[[], None] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Unit:
    """One stage of an experiment on one data set with one seed, after the units it ``needs``."""

    experiment: Study
    stage: str
    dataset: str
    seed: int
    config: Mapping[str, Any] = field(default_factory=dict)
    needs: tuple["Unit", ...] = ()

    def __post_init__(self) -> None:
        for name in (self.experiment.name, self.stage, self.dataset):
            check_name(name)
        if any(need.dataset != self.dataset for need in self.needs):
            raise ValueError(f"{self} can only need units of its own data set")
        object.__setattr__(self, "seed", index(self.seed))
        object.__setattr__(self, "config", _plain(self.config))
        object.__setattr__(self, "needs", tuple(self.needs))

    def __str__(self) -> str:
        return f"{self.experiment} {self.stage}, {self.subject}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unit) and digest(self.recipe()) == digest(other.recipe())

    def __hash__(self) -> int:
        return hash(digest(self.recipe()))

    @property
    def study(self) -> str:
        """The name under which the ``datasets`` parameter asks for this unit."""
        return study_of(self.recipe())

    @property
    def subject(self) -> str:
        """The data and the seed, in words."""
        variant = "" if self.dataset.startswith(self.study) else f" ({self.study})"
        return f"{self.dataset}{variant}, seed {self.seed}"

    @property
    def method(self) -> Stage:
        """The stage that computes this unit."""
        stages = self.experiment.stages
        if self.stage not in stages:
            raise ValueError(
                f"{self.experiment} has no stage {self.stage!r}; choose from {', '.join(stages)}"
            )
        return stages[self.stage]

    def recipe(self) -> dict[str, Any]:
        """Return, as JSON, all but the data that decides the result."""
        return {
            "experiment": self.experiment.name,
            "stage": self.stage,
            "version": self.method.version,
            "dataset": self.dataset,
            "seed": self.seed,
            "config": self.config,
            "needs": [need.recipe() for need in self.needs],
        }

    def key(self, fingerprint: str) -> str:
        """Return the digest of the recipe and the data's fingerprint. The device has no part."""
        return digest({"unit": self.recipe(), "data": fingerprint})

    @classmethod
    def from_recipe(cls, experiment: Study, recipe: Mapping[str, Any]) -> Self:
        """Rebuild the unit that ``provenance["unit"]`` describes."""
        fields = {name: recipe[name] for name in ("stage", "dataset", "seed", "config")}
        needs = tuple(cls.from_recipe(experiment, need) for need in recipe["needs"])
        unit = cls(experiment, **fields, needs=needs)
        if unit.method.version != recipe["version"]:
            raise ValueError(
                f"{unit} was stored by version {recipe['version']} of its method, and this is "
                f"version {unit.method.version}. Run the experiment again"
            )
        return unit


def study_of(recipe: Mapping[str, Any]) -> str:
    """Return the ``study`` that a unit or its nearest earlier stage names, or else its data set.

    Several studies can share a data set, and a study can run on a partial copy of its own.
    """
    while recipe["needs"] and "study" not in recipe["config"]:
        recipe = recipe["needs"][0]
    return recipe["config"].get("study", recipe["dataset"])


def check_name(name: str) -> str:
    """Return ``name`` if it can serve in a path on every system."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"Name {name!r} must be lower-case letters, digits and underscores")
    return name


def digest(value: object) -> str:
    """Return the SHA-256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, float) and math.isfinite(value):
        return float(f"{value:.{CONFIG_DIGITS}g}")
    if value is None or isinstance(value, str | int):
        return value
    raise ValueError(
        f"A unit's configuration cannot hold {value!r}: "
        "use finite numbers, text, None, lists, and dictionaries with text keys"
    )
