"""Progress as plain lines on stderr, which read well in a terminal, a log or a notebook."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from coldpac_utils.experiments.units import Unit


def report(line: str) -> None:
    """Write one line to stderr at once."""
    print(line, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    """Return a time as a person would say it.

    >>> duration(2.34), duration(75), duration(1500), duration(9000)
    ('2.3 s', '75 s', '25 min', '2.5 h')
    """
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Progress:
    """Counts finished units, and estimates each remaining one from those most like it."""

    def __init__(self, units: Iterable[Unit], *, stored: int) -> None:
        self.waiting = {unit: _likenesses(unit) for unit in units}
        self.total = len(self.waiting)
        self.times: dict[tuple[str, ...], list[float]] = defaultdict(list)
        report(f"{self.total} unit{'s' * (self.total != 1)} to compute, {stored} already stored")

    def finish(self, unit: Unit, seconds: float) -> None:
        """Report a finished unit."""
        for likeness in self.waiting.pop(unit):
            self.times[likeness].append(seconds)
        means = {likeness: fmean(times) for likeness, times in self.times.items()}
        left = sum(
            next(means[likeness] for likeness in likenesses if likeness in means)
            for likenesses in self.waiting.values()
        )
        line = f"[{self.total - len(self.waiting)}/{self.total}] {unit}: {duration(seconds)}"
        report(f"{line}; about {duration(left)} left" if self.waiting else line)


def _likenesses(unit: Unit) -> list[tuple[str, ...]]:
    return [(unit.stage, unit.dataset), (unit.stage,), ()]
