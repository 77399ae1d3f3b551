"""What a chapter uses to put computed values, figures and tables on its page."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from IPython.core.formatters import format_display_data
from IPython.display import display

_DEFAULTS = (("profile", "cpu"), ("augment", False))


def _glue(key: str, value: Any, *, shown: bool) -> None:
    """Does what `myst_nb.glue` does, whose imports would cost every chapter two seconds."""
    data, metadata = format_display_data(value)
    prefix = "" if shown else "application/papermill.record/"
    metadata["scrapbook"] = {"name": key, "mime_prefix": prefix}
    display({prefix + kind: each for kind, each in data.items()}, raw=True, metadata=metadata)


@dataclass(frozen=True)
class Page:
    """Glues under keys that begin with the chapter's `prefix` and a hyphen."""

    prefix: str

    def remember(self, **values: Any) -> None:
        """Make words and numbers available to the text."""
        for name, value in values.items():
            plain = value if isinstance(value, str) else float(value)
            _glue(f"{self.prefix}-{name}", plain, shown=False)

    def show(self, name: str, figure: Any) -> None:
        """Show a figure in a notebook, and keep it for its caption in the book."""
        _glue(f"{self.prefix}-{name}", figure, shown=True)


def run_command(chapter: str, chosen: Mapping[str, Any]) -> str:
    """Return the command that runs an experiment chapter with these validated parameters.

    >>> run_command("regression", {"datasets": None, "seeds": [0, 1], "profile": "quick"})
    'coldpac run regression -p seeds 0,1 -p profile quick'
    """
    words = [f"coldpac run {chapter}"]
    for name, value in chosen.items():
        if value is not None and name != "device" and (name, value) not in _DEFAULTS:
            items = value if isinstance(value, list) else [value]
            words.append(f"-p {name} {shlex.quote(','.join(map(str, items)))}")
    return " ".join(words)


def formatted(
    rows: pd.DataFrame, formats: Mapping[str, tuple[Any, str]], titles: Mapping[str, str]
) -> pd.DataFrame:
    """Return a table for display, with a dash for each missing value.

    Args:
        formats: For each column to show, its title and its format. Titles that are pairs make
            a heading of two rows.
        titles: What to call the entries of the index.
    """
    columns = {
        title: rows[name].map(form.format).where(rows[name].notna(), "–")
        for name, (title, form) in formats.items()
    }
    return pd.DataFrame(columns).rename(index=titles).rename_axis([None] * rows.index.nlevels)
