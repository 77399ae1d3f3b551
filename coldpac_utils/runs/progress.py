"""Progress as plain lines on stderr, which read well in a terminal, a log or a notebook."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median_low

from coldpac_utils.runs.units import Unit

# Each also receives every line. A cluster's worker passes them on to its client this way.
LISTENERS: list[Callable[[str], None]] = []


def report(line: str) -> None:
    """Write one line to stderr at once."""
    print(line, file=sys.stderr, flush=True)
    for listener in LISTENERS:
        listener(line)


def counted(count: int, noun: str = "unit") -> str:
    """Return a count with its noun."""
    return f"{count} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    """Return a time as a person would say it.

    >>> duration(2.34), duration(75), duration(1500), duration(9000)
    ('2.3 s', '75 s', '25 min', '2.5 h')
    """
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Progress:
    """Counts finished units, and estimates each remaining one from the same stage on other seeds.

    Stages and data sets differ a thousandfold in cost, so no unit's time is guessed from another
    kind's. `earlier` gives the times of units that were computed before an interruption.
    """

    def __init__(
        self, units: Iterable[Unit], *, stored: int, earlier: Iterable[tuple[Unit, float]] = ()
    ) -> None:
        self.waiting = {unit: _kind(unit) for unit in units}
        self.total = len(self.waiting)
        self.times: dict[tuple[str, ...], list[float]] = defaultdict(list)
        for unit, seconds in earlier:
            self.times[_kind(unit)].append(seconds)
        report(f"{counted(self.total)} to compute, {stored} already stored")

    def finish(self, unit: Unit, seconds: float, *, workers: int = 1) -> None:
        """Report a finished unit."""
        self.times[self.waiting.pop(unit)].append(seconds)
        line = f"[{self.total - len(self.waiting)}/{self.total}] {unit}: {duration(seconds)}"
        report(f"{line}; {self._left(workers)}" if self.waiting else line)

    def _left(self, workers: int) -> str:
        # Not the mean: the first unit of a kind also pays for importing libraries.
        typical = {kind: median_low(times) for kind, times in self.times.items()}
        known = [typical[kind] for kind in self.waiting.values() if kind in typical]
        unknown = len(self.waiting) - len(known)
        if not known:
            return f"{counted(unknown)} left, not yet timed"
        left = f"about {duration(max(sum(known) / workers, *known))} left"
        return f"{left}, plus {counted(unknown)} not yet timed" if unknown else left


def _kind(unit: Unit) -> tuple[str, ...]:
    return unit.experiment.name, unit.stage, unit.dataset, unit.study
