"""The kinds of bound. Each has a ledger: the running bound, as one thing after another is paid."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from coldpac_utils import bounds

_LEAST_LOG_DELTA = -600  # A smaller share of δ is near underflow.


@dataclass(frozen=True)
class Bound(ABC):
    """A PAC-Bayes bound on `n` examples, and how its probability of failure is spent."""

    n: int
    delta: float
    mc_delta: float
    choices: int
    fixes_lam: ClassVar[bool]  # whether λ must be chosen without the sample, or paid for

    @abstractmethod
    def formula(self, risk: float, kl: float, lam: float, delta: float) -> float: ...

    def __call__(self, risk: float, kl: float, lam: float) -> float:
        # Adding ln(choices) to the KL divides δ by the choices, without underflow.
        return self.formula(risk, kl + math.log(self.choices), lam, self.delta - self.mc_delta)

    def corrected(self, risk: float, draws: int) -> float:
        """An upper confidence limit on the empirical Gibbs risk."""
        return bounds.kl_inverse(risk, (math.log(self.choices) - math.log(self.mc_delta)) / draws)

    def ledger(
        self, risk: float, draws: int, kl: float, mean_kl: float, lam: float
    ) -> dict[str, float]:
        single = replace(self, choices=1)
        upper = single.corrected(risk, draws)
        return {
            "Loss on the sample": risk,
            f"Monte Carlo error of {draws:,} draws": upper,
            f"A finite sample of {self.n:,}": single(upper, 0.0, lam),
            f"KL of the mean, {mean_kl:,.1f} nats": single(upper, mean_kl, lam),
            f"KL of the covariance, {kl - mean_kl:,.1f} nats": single(upper, kl, lam),
            **_union(self.choices, self(self.corrected(risk, draws), kl, lam)),
        }


class Maurer(Bound):
    """kl(r ‖ L) ≤ [KL + ln(2√n/δ)]/n, for all posteriors at once."""

    fixes_lam = False

    def formula(self, risk: float, kl: float, lam: float, delta: float) -> float:
        return bounds.maurer(risk, kl, n=self.n, delta=delta)


class Catoni(Bound):
    """L ≤ [1 − exp(−λr − (KL + ln(1/δ))/n)]/(1 − exp(−λ)), for one λ."""

    fixes_lam = True

    def formula(self, risk: float, kl: float, lam: float, delta: float) -> float:
        return bounds.catoni(risk, kl, n=self.n, lam=lam, delta=delta)


GIBBS_BOUNDS: dict[str, type[Bound]] = {"maurer": Maurer, "catoni": Catoni}
METHODS = (*GIBBS_BOUNDS, "holdout", "single_draw")


@dataclass(frozen=True)
class HoldOut:
    """kl(r ‖ L) ≤ ln(1/δ)/n for a predictor that is independent of the `n` examples.

    If the loss is `binary`, the number of mistakes is binomial, and its exact tail is used.
    """

    n: int
    delta: float
    choices: int
    binary: bool

    def __call__(self, risk: float) -> float:
        log_delta = math.log(self.delta) - math.log(self.choices)
        if self.binary and log_delta > _LEAST_LOG_DELTA:
            mistakes = math.ceil(risk * self.n - 1e-6)
            return bounds.holdout(mistakes, self.n, delta=math.exp(log_delta))
        return bounds.kl_inverse(risk, -log_delta / self.n)

    def ledger(self, risk: float) -> dict[str, float]:
        return {
            "Loss on the sample": risk,
            f"A finite sample of {self.n:,}": replace(self, choices=1)(risk),
            **_union(self.choices, self(risk)),
        }


@dataclass(frozen=True)
class SingleDraw:
    """kl(r ‖ L) ≤ [ln ρ(w) − ln π(w) + ln(2√n · draws/δ)]/n, for the best of `draws` weights w."""

    n: int
    delta: float
    choices: int
    draws: int

    def __call__(self, risk: float, log_ratio: float) -> float:
        union = math.log(self.choices * self.draws)
        nats = log_ratio + math.log(2 * math.sqrt(self.n)) + union - math.log(self.delta)
        return bounds.kl_inverse(risk, max(nats, 0.0) / self.n)  # The ratio may be below 1.

    def ledger(self, risk: float, log_ratio: float) -> dict[str, float]:
        single = replace(self, choices=1)
        first = replace(single, draws=1)
        steps = {
            "Loss on the sample": risk,
            f"A finite sample of {self.n:,}": first(risk, 0.0),
            f"Log density ratio, {log_ratio:,.1f} nats": first(risk, log_ratio),
        }
        if self.draws > 1:
            steps[f"The best of {self.draws:,} draws"] = single(risk, log_ratio)
        return steps | _union(self.choices, self(risk, log_ratio))


def _union(choices: int, bound: float) -> dict[str, float]:
    return {f"Union over {abbreviated(choices)} choices": bound} if choices > 1 else {}


def abbreviated(count: int) -> str:
    return f"{count:,}" if count < 10**9 else f"2^{math.log2(count):.1f}"
