"""The parameters of the experiment chapters, checked before any work and without torch."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from coldpac_utils.checks import limited
from coldpac_utils.experiments.own import Own
from coldpac_utils.experiments.settings import with_settings
from coldpac_utils.experiments.studies import STUDIES
from coldpac_utils.runs import Results, Unit, run
from coldpac_utils.runs.devices import check_device_name
from coldpac_utils.runs.formats import DIGITS

MOST_SEEDS = 10_000
_SHARED = ("datasets", "seeds", "profile", "device")
_LEAST = {"draws": 2, "epochs": 1, "width": 1}  # One draw would have no standard error.


def accepted(chapter: str, *, own: bool = False) -> tuple[str, ...]:
    """Return the names of a chapter's parameters, or of those of a reader's `own` study."""
    if own:
        return ("data", "network", "augment", *_SHARED[1:], *STUDIES[chapter].own_settings)
    return (*_SHARED, *STUDIES[chapter].settings) if chapter in STUDIES else ()


def validate(chapter: str, values: Mapping[str, object], *, own: bool = False) -> dict[str, object]:
    """Return the given parameters in normal form, or raise ``ValueError`` with the valid choices.

    ``None`` leaves a value to the profile. ``datasets``, ``seeds`` and the grids become lists. A
    single seed is that seed, never a count, and a range includes both its ends. ``lams`` gains
    λ = 1, with which the chapters compare the others.

    >>> validate("regression", {"datasets": "abalone", "seeds": "0-2,7"})
    {'datasets': ['abalone'], 'seeds': [0, 1, 2, 7]}
    >>> validate("regression", {"lams": "1e3, 0.1"})
    {'lams': [0.1, 1.0, 1000.0]}
    """
    names = accepted(chapter, own=own)
    if values and not names:
        raise ValueError(
            f"Chapter {chapter!r} takes no parameters, but got {', '.join(values)}. "
            f"These chapters take some: {', '.join(STUDIES)}"
        )
    normal: dict[str, object] = {}
    for name, value in values.items():
        match choose("parameter", name, names):
            case _ if value is None and name not in ("profile", "device"):
                normal[name] = None
            case "data" | "network":
                normal[name] = value  # `own_units` reads them.
            case "augment":
                normal[name] = choose(name, str(value).lower(), ("true", "false")) == "true"
            case "datasets":
                normal[name] = _datasets(value, STUDIES[chapter].datasets)
            case "seeds":
                normal[name] = _seeds(value)
            case "profile":
                normal[name] = choose("profile", value, STUDIES[chapter].profiles)
            case "device":
                normal[name] = check_device_name(value)
            case "lams":
                normal[name] = _lams(value)
            case "prior_vars":
                normal[name] = _grid(name, value)
            case "draws" | "epochs" | "width":
                normal[name] = _whole(name, value)
            case "delta":
                normal[name] = _delta(value)
            case "tempering":
                normal[name] = choose(name, value, ("likelihood", "posterior"))
    return normal


def run_chosen(units: Callable[..., Sequence[Unit]], chosen: Mapping[str, Any]) -> Results:
    """Run a study's `units` with a chapter's validated parameters.

    A run with settings of its own reads no shipped result. The book ships no weights, so its
    tables would describe another network than the one that the new stages get.
    """
    wanted = units(chosen["profile"], chosen["datasets"], chosen["seeds"])
    own = {k: value for k, value in chosen.items() if k not in _SHARED and value is not None}
    if own:
        wanted = with_settings(wanted, own)
    return run(wanted, device=chosen["device"], recompute=bool(own))


def own_units(chapter: str, chosen: Mapping[str, Any]) -> tuple[Own, Sequence[Unit]]:
    """Check the reader's `data` and `network`, and list the units of their study."""
    own, listed = Own.read(chosen["data"], chosen["network"]), STUDIES[chapter].own_units
    assert listed is not None
    return own, listed(own, chosen)


def choose(what: str, value: object, choices: Sequence[str]) -> str:
    """Return ``value`` if it is one of the choices, or raise ``ValueError`` with them."""
    if isinstance(value, str) and value in choices:
        return value
    close = difflib.get_close_matches(str(value).lower(), choices, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise ValueError(f"Unknown {what} {value!r}{hint}; choose from {', '.join(choices)}")


def _items(value: object) -> list[object]:
    """Return the members of a list, of ``"a,b"`` or ``"['a', 'b']"``, or a lone value."""
    if isinstance(value, str):
        text = re.sub(r"(?<=\d)\s*-\s+", "-", value)
        return list(re.findall(r"""[^\s,\[\]'"]+""", text))
    return list(value) if isinstance(value, Iterable) else [value]


def _datasets(value: object, choices: Sequence[str]) -> list[str]:
    names = [choose("data set", item, choices) for item in _items(value)]
    if not names:
        raise ValueError(f"datasets is empty; choose from {', '.join(choices)}")
    return list(dict.fromkeys(names))


def _seeds(value: object) -> list[int]:
    wrong = ValueError(
        f"seeds cannot be {value!r}; give a seed (7), a list (0,1,2) or a range (0-9) "
        f"of at most {MOST_SEEDS:,} whole numbers from 0 to 2**32 - 1"
    )
    seeds: list[int] = []
    for item in _items(value):
        span = isinstance(item, str | Integral) and re.fullmatch(r"(\d+)(?:-(\d+))?", str(item))
        if not span:
            raise wrong
        first, last = int(span[1]), int(span[2] or span[1])
        if not first <= last < min(2**32, first + MOST_SEEDS - len(seeds)):
            raise wrong
        seeds += range(first, last + 1)
    if not seeds:
        raise wrong
    return list(dict.fromkeys(seeds))


def _number(item: object) -> float:
    """The number that a value or its text gives, or NaN."""
    try:
        return float(str(item))
    except ValueError:
        return math.nan


def _grid(name: str, value: object) -> list[float]:
    numbers = list(map(_number, _items(value)))
    if not numbers or not all(0 < number < math.inf for number in numbers):
        raise ValueError(f"{name} cannot be {value!r}; give positive numbers, such as 0.01,1,1e3")
    # Points that a stored table could not tell apart are one point.
    return sorted({float(f"{number:.{DIGITS}g}") for number in numbers})


def _lams(value: object) -> list[float]:
    lams = sorted({1.0, *_grid("lams", value)})
    if len(lams) == 1:
        raise ValueError("lams needs a value besides 1 to compare it with, as in 1,100")
    return lams


def _whole(name: str, value: object) -> int:
    number, least = _number(value), _LEAST[name]
    if not (number >= least and number.is_integer()):
        raise ValueError(f"{name} cannot be {value!r}; give one whole number, at least {least}")
    return limited(name, int(number))


def _delta(value: object) -> float:
    if not 0 < (number := _number(value)) < 1:
        raise ValueError(f"delta cannot be {value!r}; give one probability, such as 0.05")
    return number
