"""A certificate in words. Every guarantee is rounded to its safe side."""

import math
import textwrap
from collections.abc import Iterable

from coldpac_utils.records.arithmetic import GIBBS_BOUNDS, abbreviated
from coldpac_utils.records.record import Record

_WIDTH, _LISTED_GROUPS = 72, 20


def _up(value: float) -> str:
    return f"{math.ceil(value * 1e4) / 1e4 if value < 1e9 else value:.4f}"


def _down(value: float) -> str:
    return f"{math.floor(value * 1e4) / 1e4:.4f}"


def sentence(record: Record) -> str:
    """What is guaranteed, of what, and on which assumptions."""
    claim = record.loss.subject
    if record.abstain_below is not None:
        claim += f", where it gives some class a probability of {record.abstain_below:g} or more,"
    claim += f" is at most {_up(record.bound)}"
    if record.abstain_below is not None:
        claim += f", and it is that sure of at least {_down(record.answered)} of new examples"
    if record.by:
        kind = "classes" if record.by == "class" else "groups"
        claim = f"in each of {len(record.groups):,} {kind} at once, {claim}"
    return (
        f"With probability at least {1 - record.delta:.12g}, {claim}, provided that the sample and "
        "new examples are independent draws from one distribution, and that the sample did not "
        f"shape {'the prior' if record.posterior else 'the model'}."
        + " VACUOUS: guessing does as well." * (record.vacuous and not record.by)
        + " VACUOUS for some: guessing does as well." * (record.vacuous and bool(record.by))
    )


def bullets(items: Iterable[str]) -> list[str]:
    return [
        textwrap.fill(i, _WIDTH, initial_indent="  - ", subsequent_indent="    ") for i in items
    ]


def account(record: Record) -> str:
    """The sentence, the groups, the ledger and the assumptions."""
    width = max(len(term) for term, _ in record.ledger)
    lines = [
        textwrap.fill(sentence(record), _WIDTH),
        "",
        *_groups(record),
        *_heading(record),
        *(f"  {term:<{width}}  {cost:+.4f}" for term, cost in record.ledger),
        _spending(record),
        "",
        "Assuming that",
        *bullets(record.assumptions),
    ]
    if record.posterior and record.posterior.sampled_curvature:
        lines.append("Monte Carlo curvature shaped the posterior; the bound holds regardless.")
    return "\n".join(lines)


def _groups(record: Record) -> list[str]:
    if not record.by:
        return []
    rows = list(zip(record.groups, record.bounds, record.answered_shares, strict=True))
    lines = []
    if len(rows) > _LISTED_GROUPS:
        rows = sorted(rows, key=lambda row: -row[1])[:_LISTED_GROUPS]
        lines.append(f"The {_LISTED_GROUPS} widest bounds:")
    width = max(len(repr(group.label)) for group, _, _ in rows)
    for group, bound, share in rows:
        line = f"  {group.label!r:<{width}}  {group.n:>7,} rows  at most {_up(bound)}"
        lines.append(line + f", answers at least {_down(share)}" * bool(record.abstain_below))
    return [*lines, ""]


def _heading(record: Record) -> list[str]:
    if facts := record.posterior:
        prior = "per parameter" if facts.prior_var is None else f"{facts.prior_var:.3g}"
        whole = " on the whole posterior" * (facts.tempering == "posterior")
        first = f"Posterior: {facts.structure}, λ = {facts.lam:.3g}{whole}, prior variance {prior}"
    else:
        first = f"Held out: {record.n:,} rows"
        if record.abstain_below is not None:
            first += f", of which {sum(group.answers for group in record.groups):,} are answered"
    return [first, *[f"The widest bound is that of {record.worst.label!r}:"] * bool(record.by)]


def _spending(record: Record) -> str:
    if record.method in GIBBS_BOUNDS:
        line = (
            f"δ = {record.delta:g}: {record.delta - record.mc_delta:g} for "
            f"{record.method.capitalize()}'s bound, {record.mc_delta:g} for Monte Carlo"
        )
        shared = f";\n  each is divided among {abbreviated(record.union)} choices"
    else:
        held_out = "the binomial bound" if record.loss.binary else "the kl bound"
        line = f"δ = {record.delta:g}, for {'the single-draw bound' if record.draw else held_out}"
        shared = f", divided among {abbreviated(record.union)} choices"
    return line + shared * (record.union > 1)
