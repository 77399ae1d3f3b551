"""Keeps our work out of Python's process-wide settings, which the user's other threads share.

Saving a setting and putting it back is safe only where no other thread can change it meanwhile.
"""

import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import Any

# Their threads only redraw progress bars and serve a notebook. They never run the user's code.
_HOUSEKEEPERS = ("tqdm", "ipykernel", "IPython")


def alone() -> bool:
    """Whether this is the only thread that may be running the user's code."""
    others = (thread for thread in threading.enumerate() if thread != threading.current_thread())
    owners = (getattr(thread, "_target", None) or thread for thread in others)
    return all(package_of(owner) in _HOUSEKEEPERS for owner in owners)


def package_of(code: object) -> str:
    """The top-level package that defines a function, a class or an object's class."""
    return str(getattr(code, "__module__", None)).partition(".")[0]


def warn(message: str) -> None:
    """Warn, and point at the user's own line."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


class _OneThread:
    """Stands in for a warning filter's pattern, and matches any text in one thread only."""

    pattern = "(?!)"  # Libraries that pass the filters to other processes read this.

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, _text: str) -> bool:
        return threading.get_ident() == self.thread


@contextmanager
def silenced(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore this thread's warnings. `warnings.catch_warnings` would swap every thread's."""
    matcher = _OneThread()
    entry = ("ignore", matcher, category, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        matcher.thread = None  # Another thread may hold a copy of the list.
        holder: Any
        for holder in (filters, warnings.filters):
            with suppress(ValueError):
                holder.remove(entry)


@contextmanager
def no_new_filters() -> Iterator[None]:
    """Drop the warning filters that libraries add as they load, unless they may be the user's."""
    before = list(warnings.filters) if alone() else None
    try:
        yield
    finally:
        if before is not None and alone():
            warnings.filters[:] = before  # type: ignore[index]


class _StandInHandler(logging.StreamHandler):
    """Prints as logging does without a handler, and makes `logging.basicConfig` do nothing."""


def import_quietly(name: str) -> ModuleType:
    """Import a module whose dependencies may warn, add filters or set up the root logger."""
    if name in sys.modules:
        return import_module(name)
    stand_in = _StandInHandler()
    stand_in.setLevel(logging.WARNING)
    if all(isinstance(handler, _StandInHandler) for handler in logging.root.handlers):
        logging.root.addHandler(stand_in)
    try:
        with no_new_filters(), silenced(FutureWarning), silenced(DeprecationWarning):
            return import_module(name)
    finally:
        logging.root.removeHandler(stand_in)
