"""Every number behind a certificate, and the bounds that follow from them."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from coldpac_utils.records.arithmetic import GIBBS_BOUNDS, HoldOut, SingleDraw

Label = str | int | float | bool


@dataclass(frozen=True)
class Loss:
    """A loss in [0, 1]. `scale` times its mean bounds the `subject`."""

    name: str  # It is "function" for the user's own.
    subject: str
    scale: float
    trivial: float  # what guessing achieves, in the subject's units
    binary: bool  # whether it is 0 or 1 by its definition
    likelihood: str | None
    smoothing: float | None
    clip: float | None


@dataclass(frozen=True)
class Group:
    """What was measured on the rows of one group, or on all rows."""

    label: Label
    n: int
    empirical: float  # the mean loss in [0, 1], over the rows that were answered
    answers: int  # It is `n` unless the model abstains.
    draws: int = 0  # behind an estimate of the Gibbs risk


@dataclass(frozen=True)
class PosteriorFacts:
    structure: str
    lam: float
    tempering: str
    prior_var: float | None  # None if it differs between parameters
    kl: float
    mean_kl: float
    sampled_curvature: bool


@dataclass(frozen=True)
class Draw:
    """The single draw that was kept.

    Attributes:
        log_ratio: ln ρ(w) − ln π(w) at the weights that were returned.
        rounding: How much higher that was before they were rounded to the model's type, or 0.
        scored: How many draws it is the best of, those of earlier calls included.
    """

    log_ratio: float
    rounding: float
    scored: int


@dataclass(frozen=True)
class Digests:
    weights: str
    data: str
    checkpoints: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Record:
    """`choices` maps each kind of choice to its count, and `by` is "class", "label" or None."""

    method: str
    loss: Loss
    delta: float
    mc_delta: float = 0.0
    choices: dict[str, int]
    by: str | None
    abstain_below: float | None = None
    groups: tuple[Group, ...]
    posterior: PosteriorFacts | None = None
    draw: Draw | None = None
    assumptions: tuple[str, ...]
    digests: Digests

    @property
    def n(self) -> int:
        return sum(group.n for group in self.groups)

    @property
    def empirical(self) -> float:
        """The mean over all rows that were answered, in the bound's units."""
        answers = max(1, sum(group.answers for group in self.groups))
        return self.loss.scale * sum(g.empirical * (g.answers / answers) for g in self.groups)

    @property
    def union(self) -> int:
        """How many statements share δ. A model that abstains has two for each group."""
        statements = len(self.groups) * (1 if self.abstain_below is None else 2)
        return statements * math.prod(self.choices.values())

    @cached_property
    def bounds(self) -> list[float]:
        """The ceiling on each group's risk."""
        return [self.loss.scale * [*self._running(group).values()][-1] for group in self.groups]

    @property
    def bound(self) -> float:
        return max(self.bounds)

    @property
    def worst(self) -> Group:
        return self.groups[self.bounds.index(self.bound)]

    @property
    def vacuous(self) -> bool:
        return self.bound >= self.loss.trivial

    @cached_property
    def answered_shares(self) -> list[float]:
        """The floor under each group's share of answers: one less the ceiling on abstentions."""
        if self.abstain_below is None:
            return [1.0] * len(self.groups)
        return [
            1 - HoldOut(g.n, self.delta, self.union, True)(1 - g.answers / g.n) if g.n else 0.0
            for g in self.groups
        ]

    @property
    def answered(self) -> float:
        return min(self.answered_shares)

    @property
    def ledger(self) -> tuple[tuple[str, float], ...]:
        """(term, what it adds) pairs that sum to the worst group's bound."""
        running = self._running(self.worst)
        sums = [0.0, *(self.loss.scale * each for each in running.values())]
        return tuple(zip(running, (b - a for a, b in pairwise(sums)), strict=True))

    def _running(self, group: Group) -> dict[str, float]:
        # Given their number, a group's answered rows are i.i.d. too, so each bound holds as it is.
        n, risk, facts = group.answers, group.empirical, self.posterior
        if not n:
            return {"No row to measure": 1.0}
        if facts is None:
            return HoldOut(n, self.delta, self.union, self.loss.binary).ledger(risk)
        if draw := self.draw:
            single = SingleDraw(n, self.delta, self.union, draw.scored)
            return single.ledger(risk, draw.log_ratio + draw.rounding)
        gibbs = GIBBS_BOUNDS[self.method](n, self.delta, self.mc_delta, self.union)
        return gibbs.ledger(risk, group.draws, facts.kl, facts.mean_kl, facts.lam)
