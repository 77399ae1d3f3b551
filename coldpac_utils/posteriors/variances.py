"""Prior variances that may be learned from the sample, because a code pays for them.

By default three families of priors share δ. The untouched start has a half, so that keeping it
costs the least. The wide and the scaled variances have a quarter each, which their codes divide.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, starmap
from typing import Any, Self

from coldpac_utils import bounds
from coldpac_utils.bounds.codes import choices_for_variance, coded_variance
from coldpac_utils.checks import positive
from coldpac_utils.posteriors.posterior import Posterior, variances_by_name

_WIDE_VARIANCE = 0.03  # It suits a small untrained network, whose weights must all move far.
_START_CHOICES, _FAMILY_CHOICES = 2, 4
_MOST_CHANGE = 3.0  # An update changes a variance by at most this factor.
_TRIAL_ROUNDS = 3  # Each family gets this many rounds to show what it can do.

Round = tuple[Posterior, int]  # The number is the choices that its prior counts as.


def _mean_squares(start: Posterior) -> dict[str, float]:
    """The floor gives some noise to a parameter that starts at zero."""
    weights = start.network.unflatten(start.prior_mean)
    return {name: max(float(w.square().mean()), 1e-4) for name, w in weights.items()}


@dataclass(frozen=True)
class Variances:
    """A prior's variances, and the `choices` that they count as.

    Each of the `groups` learns one coded number. It maps its parameters to their variances over
    that number, and these ratios depend on the prior's mean alone.
    """

    values: Any
    choices: int
    groups: tuple[Mapping[str, float], ...] = ()
    family_choices: int = 1
    is_scaled: bool = False

    @classmethod
    def asked_for(cls, prior_var: Any, first_var: Any, names: Sequence[str]) -> Self | None:
        """The variances that the user has fixed, or has said where to learn from, if any."""
        if prior_var is None:
            return (
                None if first_var is None else cls.separate(names, positive("first_var", first_var))
            )
        if first_var is not None:
            raise ValueError("prior_var fixes the variances, and first_var learns them. Give one.")
        variances_by_name(prior_var, tuple(names))
        # Variances that an earlier call learned must be paid for, even when given as numbers.
        each = prior_var.values() if isinstance(prior_var, Mapping) else [prior_var]
        return cls(prior_var, math.prod(choices_for_variance(value) or 1 for value in each))

    @classmethod
    def separate(cls, names: Sequence[str], first: float, choices: int = 1) -> Self:
        """Each parameter learns its own, which costs about 8 nats."""
        return cls(first, choices, tuple({name: 1.0} for name in names), choices)

    @classmethod
    def faint(cls, start: Posterior) -> Self:
        """Noise of a thousandth of each parameter's size, which leaves the start as it is."""
        return cls({n: 1e-6 * s for n, s in _mean_squares(start).items()}, _START_CHOICES)

    @classmethod
    def scaled(cls, start: Posterior, n: int) -> Self:
        """For a pretrained network: a wide last layer, and little noise below it.

        Matrices that start at zero, as an adapter's second one does, have no size to go by.
        """
        weights, sizes = start.network.unflatten(start.prior_mean), _mean_squares(start)
        matrices = [name for name, weight in weights.items() if weight.ndim > 1]
        last = dict.fromkeys(matrices[-1:], 1.0)
        new = {name: 1.0 for name in matrices[:-1] if not weights[name].any()}
        rest = {name: size for name, size in sizes.items() if name not in last | new}
        traces = {b.names[0]: b.total(b.curvature) / n for b in start.blocks}
        groups, firsts = [], []
        # The second number limits what the prior's noise adds to an example's NLL, in nats.
        for group, nats, most in ((last, 1, _WIDE_VARIANCE), (new, 0.01, 1e-4), (rest, 0.01, 1e-3)):
            if group:
                harm = sum(ratio * traces[name] for name, ratio in group.items()) / 2
                groups.append(group)
                firsts.append(min(most, nats / max(harm, 1e-12)))
        return cls({}, 1, tuple(groups), _FAMILY_CHOICES, is_scaled=True)._at(firsts)

    def _at(self, numbers: list[float]) -> Self:
        values, choices = dict[str, float](), self.family_choices
        for group, number in zip(self.groups, numbers, strict=True):
            number, cost = coded_variance(number)
            # All stay on the grid, where `asked_for` knows them again.
            values |= {name: coded_variance(number * ratio)[0] for name, ratio in group.items()}
            choices *= cost
        return replace(self, values=values, choices=choices)

    def learned_from(self, posterior: Posterior) -> tuple[Posterior, Self]:
        """Move each group toward the variances with the least KL, by MacKay's (1992) update."""
        parts = (posterior.mean - posterior.prior_mean).split([b.size for b in posterior.blocks])
        by_name = {b.names[0]: (b, shift) for b, shift in zip(posterior.blocks, parts, strict=True)}
        numbers = []
        for group in self.groups:
            distance = determined = 0.0
            for name, ratio in group.items():
                block, shift = by_name[name]
                x, present = block.sharpening(posterior.lam), float(block.prior_var)
                distance += float(shift.square().sum()) / present
                determined += block.total(x / (1 + x))
                number = present / ratio
            change = math.sqrt(distance / max(determined, 1e-12))
            numbers.append(number * min(max(change, 1 / _MOST_CHANGE), _MOST_CHANGE))
        learned = self._at(numbers) if numbers else self
        return posterior.at(posterior.lam, prior_var=learned.values), learned


def best_round(
    start: Posterior,
    asked_for: Variances | None,
    rounds: Callable[[Variances], Iterator[Round]],
    error_of: Callable[[Posterior], float],
    n: int,
) -> Round:
    """The round with the least estimated bound, or the last one of what is `asked_for`.

    After their trials, the family whose latest bound is lower takes the next round. The union
    bound covers every prior of the three families, so this search costs nothing more.
    """
    if asked_for is not None:
        return deque(rounds(asked_for), maxlen=1)[0]
    faint = Variances.faint(start)
    best, least = (start.at(1.0, prior_var=faint.values), faint.choices), math.inf

    def offer(posterior: Posterior, choices: int) -> float:
        nonlocal best, least
        bound = bounds.maurer(error_of(posterior), posterior.kl() + math.log(choices), n=n)
        if bound < least:
            best, least = (posterior, choices), bound
        return bound

    def trial(run: Iterator[Round]) -> dict[Iterator[Round], float]:
        return {run: list(starmap(offer, islice(run, _TRIAL_ROUNDS)))[-1]}

    offer(*best)
    latest = trial(rounds(Variances.scaled(start, n)))
    wide = Variances.separate(start.parameter_names, _WIDE_VARIANCE, _FAMILY_CHOICES)
    with suppress(FloatingPointError, ValueError):  # Wide noise can make a deep network overflow.
        latest |= trial(rounds(wide))
    while found := next(leader := min(latest, key=latest.__getitem__), None):
        latest[leader] = offer(*found)
    return best
