"""Clocks and memory gauges."""

import ctypes
import gc
import math
import re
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
    linux = Path("/proc/self/clear_refs").exists()  # Some containers lack it.
    if linux:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
        before = _resident("VmRSS")
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    return Run(seconds, _resident("VmHWM") - before if linux else math.nan, result)


def side_by_side(ours, theirs, rounds=5):
    """Pairs of runs, one just after the other, so that a slow spell of the machine hits both."""
    return [(measure(ours), measure(theirs)) for _ in range(rounds)]


def typical(pairs):
    """The pair whose ratio of times is the median."""
    return sorted(pairs, key=lambda pair: pair[1].seconds / pair[0].seconds)[len(pairs) // 2]


def fastest(settings, pilot, rounds=3):
    """The setting whose short pilot run is quickest. They take turns, to share any slow spell."""
    turns = list(settings) * rounds
    return min(turns, key=lambda setting: measure(partial(pilot, setting)).seconds)


def row(work, target, pairs, setting, check, gap, allowed, *, scale=1.0):
    """`scale` extrapolates the peer's time where only a part of its work was run."""
    ours, theirs = typical(pairs)
    ratios = [scale * pair[1].seconds / pair[0].seconds for pair in pairs]
    our_best, their_best = (min(run.seconds for run in side) for side in zip(*pairs, strict=True))
    return {
        "work": work,
        "target": target,
        "ratio": theirs.seconds * scale / ours.seconds,
        "rounds": len(pairs),
        "least_ratio": min(ratios),
        "most_ratio": max(ratios),
        "ratio_of_bests": their_best * scale / our_best,
        "seconds": ours.seconds,
        "peer_seconds": theirs.seconds * scale,
        "peer_extrapolated_by": scale,
        "megabytes": ours.megabytes,
        "peer_megabytes": theirs.megabytes,
        "peer_setting": setting,
        "check": check,
        "gap": float(gap),
        "allowed": float(allowed),
    }


def standard_errors_apart(table, nlls):
    """The sides draw their own noise, so their difference has √2 times one side's error."""
    return ((table.nll - nlls.numpy()).abs() / (math.sqrt(2) * table.nll_se + 1e-6)).max()
