"""The parameters of the experiment chapters, checked before any work and without torch."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

from coldpac_utils.experiments.studies import STUDIES
from coldpac_utils.runs.devices import check_device_name

MOST_SEEDS = 10_000


def accepted(chapter: str) -> tuple[str, ...]:
    """Return the names of a chapter's parameters."""
    return ("datasets", "seeds", "profile", "device") if chapter in STUDIES else ()


def validate(chapter: str, values: Mapping[str, object]) -> dict[str, object]:
    """Return the given parameters in normal form, or raise ``ValueError`` with the valid choices.

    ``datasets`` and ``seeds`` become lists; ``None`` leaves them to the profile. A single seed is
    that seed, never a count, and a range includes both its ends.

    >>> validate("regression", {"datasets": "abalone", "seeds": "0-2,7"})
    {'datasets': ['abalone'], 'seeds': [0, 1, 2, 7]}
    """
    names = accepted(chapter)
    if values and not names:
        raise ValueError(
            f"Chapter {chapter!r} takes no parameters, but got {', '.join(values)}. "
            f"These chapters take some: {', '.join(STUDIES)}"
        )
    normal: dict[str, object] = {}
    for name, value in values.items():
        match choose("parameter", name, names):
            case "datasets" | "seeds" if value is None:
                normal[name] = None
            case "datasets":
                normal[name] = _datasets(value, STUDIES[chapter].datasets)
            case "seeds":
                normal[name] = _seeds(value)
            case "profile":
                normal[name] = choose("profile", value, STUDIES[chapter].profiles)
            case "device":
                normal[name] = check_device_name(value)
    return normal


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
