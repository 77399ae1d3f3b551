"""Compares settings on the grading rows, and puts the result in a few plain lines."""

import math
import re
import textwrap
from typing import NamedTuple, Self

from coldpac_utils.diagnosis.curves import PREDICTIVES, Curves, Score, Setting

_TEMPERED = {"likelihood": "the likelihood", "posterior": "the whole posterior"}
_INVISIBLE = 0.0005  # A gap of fewer nats would be printed as zero.


class Gain(NamedTuple):
    """How much lower one NLL is than another, and the noise that it must exceed to count.

    The noise is two standard errors, from the rows and from the draws, plus the draws' bias.
    """

    nats: float
    noise: float
    noise_of_rows: float

    @classmethod
    def of(cls, score: Score, over: Score) -> Self:
        bias = abs(score.row["nll_bias"]) + abs(over.row["nll_bias"])
        return cls(over.nll - score.nll, 2 * score.se(over) + bias, 2 * score.rows_se(over))

    @property
    def is_clear(self) -> bool:
        return abs(self.nats) > max(self.noise, _INVISIBLE) or math.isinf(self.nats)

    def __str__(self) -> str:
        return f"{abs(self.nats):.3f} ± {self.noise:.3f}"


def _where(setting: Setting) -> str:
    tempered = "" if setting.lam == 1 else f", tempering {_TEMPERED[setting.tempering]}"
    shown = f"{setting.lam:,.0f}" if 100 <= setting.lam <= 10_000 else f"{setting.lam:.3g}"
    return f"λ = {shown}{tempered}"


def _effect(predictive: str, choosing: Curves, grading: Curves) -> str:
    best = choosing.chosen(predictive)
    bayes, tuned = (grading.scores[s] for s in (best._replace(lam=1.0), best))
    start = f"{predictive.capitalize()} predictive:"
    if lams := [s.lam for s in choosing.unresolved if s.predictive == predictive]:
        span = " to ".join(f"{lam:.3g}" for lam in sorted({min(lams), max(lams)}))
        start += (
            f" too few draws leave {len(lams)} setting(s) unresolved, at λ = {span}. It takes a "
            "larger max_draws to find the best λ."
        )
        if 1 in lams or best.lam == 1:
            return start
        start += " Among the others,"
    if best.lam == 1:
        return f"{start} no λ is clearly better than 1, whose NLL is {bayes.nll:.3f}."
    gain, change = Gain.of(tuned, bayes), "cooling" if best.lam > 1 else "warming"
    if gain.is_clear:
        verdict = f"{change} helps" if gain.nats > 0 else f"{change} does not help"
    elif gain.nats > max(gain.noise_of_rows, _INVISIBLE):
        verdict = f"{change} seems to help, but it takes a larger max_draws to be sure"
    else:
        verdict = f"{change} makes no clear difference"
    return (
        f"{start} {verdict}. The NLL goes from {bayes.nll:.3f} at λ = 1 to {tuned.nll:.3f} at "
        f"{_where(best)}: a {'gain' if gain.nats > 0 else 'loss'} of {gain}."
    )


def _against(name: str, score: Score, baseline: Score) -> str:
    gain = Gain.of(score, baseline)
    if abs(gain.nats) < _INVISIBLE:
        return f"It scores the same as {name}."
    verdict = "beats" if gain.nats > 0 else "is worse than"
    if not gain.is_clear:
        return f"It is within noise of {name} ({baseline.nll:.3f}; they differ by {gain})."
    return f"It {verdict} {name} ({baseline.nll:.3f}) by {gain}."


def _plateau(choosing: Curves, grading: Curves) -> list[str]:
    """Say so if the directions without curvature keep the coldest sampled networks from the MAP."""
    kind = ("sampled", "likelihood")
    coldest = grading.scores[max(setting for setting in choosing.scores if setting[:2] == kind)]
    if (gain := Gain.of(grading.map, coldest)).nats < 0 or not gain.is_clear:
        return []
    return [
        f"Tempering only the likelihood never reaches the MAP: its sampled NLL is "
        f"{coldest.nll:.3f} at the cold end, since directions without curvature keep the "
        "prior's noise."
    ]


def answer(choosing: Curves, grading: Curves, baselines: dict[str, Score]) -> str:
    """`baselines` are scored on the grading rows."""
    best = choosing.chosen()
    score = grading.scores[best]
    comparisons = " ".join(_against(name, score, baseline) for name, baseline in baselines.items())
    lines = [
        *(_effect(predictive, choosing, grading) for predictive in PREDICTIVES),
        f"Chosen posterior: {best.predictive}, {_where(best)}, with an NLL of {score.nll:.3f}. "
        f"{comparisons}",
        *_plateau(choosing, grading),
        f"Chosen on {len(choosing.y):,} held-out rows and graded on the other {len(grading.y):,}. "
        "The ± is two standard errors, plus the bias of few draws.",
    ]
    return "\n".join(map(_wrapped, lines))


def _wrapped(line: str) -> str:
    """Break a line anywhere but beside a sign."""
    glued = re.sub(" ([=±]) ", "\N{NO-BREAK SPACE}\\1\N{NO-BREAK SPACE}", line)
    return textwrap.fill(glued, 72, subsequent_indent="  ").replace("\N{NO-BREAK SPACE}", " ")
