"""A certificate: its arithmetic, and its account of itself."""

import math
import textwrap
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from coldpac_utils import bounds
from coldpac_utils.posteriors.posterior import Posterior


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

    def ledger(self, risk: float, draws: int, posterior: Posterior) -> dict[str, float]:
        """Pay for one thing after another, and return the running bound after each."""
        single, lam = replace(self, choices=1), posterior.lam
        upper, kl, mean_kl = single.corrected(risk, draws), posterior.kl(), posterior.mean_kl()
        steps = {
            "Loss on the sample": risk,
            f"Monte Carlo error of {draws:,} draws": upper,
            f"A finite sample of {self.n:,}": single(upper, 0.0, lam),
            f"KL of the mean, {mean_kl:,.1f} nats": single(upper, mean_kl, lam),
            f"KL of the covariance, {kl - mean_kl:,.1f} nats": single(upper, kl, lam),
        }
        if self.choices > 1:
            paid = self(self.corrected(risk, draws), kl, lam)
            steps[f"Union over {_short(self.choices)} choices"] = paid
        return steps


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


BOUNDS: dict[str, type[Bound]] = {"maurer": Maurer, "catoni": Catoni}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate:
    """What :func:`certify` returns. Print it to see the guarantee and its ledger.

    Attributes:
        bound: The guaranteed ceiling on the risk. It is not clipped.
        empirical: The Monte Carlo estimate on the sample, uncorrected, in the bound's units.
        kl: KL(posterior ‖ prior), in nats.
        n: Examples in the sample.
        draws: Independent weight draws behind `empirical`.
        delta: The total probability that the bound fails.
        mc_delta: The part of `delta` spent on the Monte Carlo estimate.
        choices: The alternatives that the union bound pays for, searched ones included.
        vacuous: Whether the bound promises no more than guessing does.
        loss: The name of the loss whose mean is bounded.
        method: The bound that was used, ``"maurer"`` or ``"catoni"``.
        posterior: The posterior that is certified: after a search, the one that was chosen.
        ledger: (term, what it adds) pairs that sum to `bound`.
        subject: What is bounded, in words.
        assumptions: What must be true for the bound to hold, in words.
    """

    bound: float
    empirical: float
    kl: float
    n: int
    draws: int
    delta: float
    mc_delta: float
    choices: int
    vacuous: bool
    loss: str
    method: str
    posterior: Posterior
    ledger: tuple[tuple[str, float], ...]
    subject: str
    assumptions: tuple[str, ...]

    def as_row(self) -> dict[str, float]:
        """The numbers from which Maurer's bound can be recomputed, and the bound, for a table."""
        names = ("n", "draws", "empirical", "kl", "delta", "mc_delta", "choices", "bound")
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        shown = math.ceil(self.bound * 1e4) / 1e4 if math.isfinite(self.bound) else self.bound
        claim = (
            f"With probability at least {1 - self.delta:.12g}, {self.subject} "
            f"is at most {shown:.4f}."
        )
        if self.vacuous:
            claim += " VACUOUS: guessing does as well."
        prior_var = self.posterior.prior_var
        prior = f"{prior_var:.3g}" if isinstance(prior_var, float) else "per parameter"
        whole = " on the whole posterior" * (self.posterior.tempering == "posterior")
        width = max(len(term) for term, _ in self.ledger)
        lines = [
            textwrap.fill(claim, 72),
            "",
            f"Posterior: {self.posterior.structure}, λ = {self.posterior.lam:.3g}{whole}, "
            f"prior variance {prior}",
            *(f"  {term:<{width}}  {cost:+.4f}" for term, cost in self.ledger),
            f"δ = {self.delta:g}: {self.delta - self.mc_delta:g} for {self.method.capitalize()}'s "
            f"bound, {self.mc_delta:g} for Monte Carlo"
            + (
                f";\n  each is divided among {_short(self.choices)} choices"
                if self.choices > 1
                else ""
            ),
            "",
            "Assuming that",
            *(
                textwrap.fill(assumption, 72, initial_indent="  - ", subsequent_indent="    ")
                for assumption in self.assumptions
            ),
        ]
        if self.posterior.mc_samples is not None:
            lines.append("Monte Carlo curvature shaped the posterior; the bound holds regardless.")
        return "\n".join(lines)


def _short(count: int) -> str:
    return f"{count:,}" if count < 10**9 else f"2^{math.log2(count):.1f}"
