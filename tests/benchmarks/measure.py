"""Clocks and memory gauges."""

import ctypes
import gc
import math
import re
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple


class Run(NamedTuple):
    seconds: float
    megabytes: float  # the rise of the resident set's peak; Linux only
    result: Any


def _resident(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(work):
    gc.collect()
    linux = sys.platform == "linux"
    if linux:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
        before = _resident("VmRSS")
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    return Run(seconds, _resident("VmHWM") - before if linux else math.nan, result)


def side_by_side(ours, theirs, rounds=7):
    """Pairs of runs, one just after the other, so that a slow spell of the machine hits both."""
    return [(measure(ours), measure(theirs)) for _ in range(rounds)]


def typical(pairs):
    """The pair whose ratio of times is the median."""
    return sorted(pairs, key=lambda pair: pair[1].seconds / pair[0].seconds)[len(pairs) // 2]


def fastest(settings, pilot, rounds=3):
    """The setting whose short pilot run is quickest. They take turns, to share any slow spell."""
    turns = list(settings) * rounds
    return min(turns, key=lambda setting: measure(partial(pilot, setting)).seconds)
