"""Figures with sliders that work offline: every frame is computed here, and a script draws it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

INK = "currentColor"  # the text's colour, in either theme


@dataclass(frozen=True)
class Control:
    """`options` maps what the reader sees to the value that a frame is computed for."""

    label: str
    options: Mapping[str, Any]
    start: int = 0
    menu: bool = False


@dataclass(frozen=True)
class Line:
    """A curve over its frame's x. With `lower` it is a band, and with its own `x`, dots."""

    label: str
    y: Any
    colour: str
    dash: str = "none"
    lower: Any = None
    x: Any = None


@dataclass(frozen=True)
class Frame:
    """One state of the plot. Without lines, it shows only its note."""

    note: str
    label: str = ""
    x: Any = ()
    lines: Sequence[Line] = field(default_factory=list)
    x_range: Any = None
    y_range: Any = None
    log: bool = False


def _rounded(values: Any) -> list[float]:
    return [float(f"{value:.4g}") for value in np.asarray(values, float)]


@dataclass(frozen=True, repr=False)
class Sliders:
    """Shows itself in a notebook or the book. `frame` takes one value for each control."""

    controls: Sequence[Control]
    frame: Callable[..., Frame]
    alt: str
    lam_axis: bool = True

    def spec(self) -> dict[str, Any]:
        settings = product(*(enumerate(control.options.values()) for control in self.controls))
        frames = {
            ",".join(str(place) for place, _ in each): asdict(self.frame(*(v for _, v in each)))
            for each in settings
        }
        controls = [vars(control) | {"options": list(control.options)} for control in self.controls]
        return {"controls": controls, "frames": frames, "alt": self.alt, "lam_axis": self.lam_axis}

    def __repr__(self) -> str:
        return f"<Sliders: {self.alt}>"

    def _repr_html_(self) -> str:
        spec = json.dumps(self.spec(), default=_rounded, allow_nan=False, separators=(",", ":"))
        spec = spec.replace("<", "\\u003c")  # No text in the data may close the script element.
        script = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
        return (
            '<div class="coldpac-sliders"><noscript>This figure needs JavaScript.</noscript>'
            f'<script type="application/json">{spec}</script></div><script>{script}</script>'
        )
