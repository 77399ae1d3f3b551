"""Prove an identity, refute it with a counter-example, or admit to neither."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import sympy as sp
from sympy.core.evalf import PrecisionExhausted
from sympy.core.function import AppliedUndef

from coldpac_utils.theory import symbols

Point = dict[sp.Symbol, sp.Expr]

# Simplest first, so that a counter-example is easy to confirm by hand.
_VALUES = sp.sympify("[1, 1/2, 1/3, 2, 3, 1/10, 0, -1, -2, -1/2, 5, 7/3, 10, -7/3, 1/100, 25]")
_POINTS = 24
_NAMES = {symbol: name for name, symbol in symbols.BY_NAME.items()}


@dataclass(frozen=True, repr=False)
class Verdict:
    """What :func:`check` found. It is true only if the identity was proved.

    Attributes:
        status: ``"holds"``, ``"fails"`` or ``"undecided"``.
        counter_example: If it fails, exact values of the symbols at which the sides differ.
        reason: The evidence, in words.
    """

    status: Literal["holds", "fails", "undecided"]
    counter_example: Point | None = None
    reason: str = ""

    def __bool__(self) -> bool:
        return self.status == "holds"

    def __repr__(self) -> str:
        return f"{self.status} {self.reason}".strip()


def check(lhs: sp.Expr | float, rhs: sp.Expr | float) -> Verdict:
    """Say whether two expressions are equal wherever both are defined.

    "holds" means that SymPy reduced their difference to zero. "fails" comes with a point at
    which they differ. Agreement at the points tried proves nothing, so without a proof the
    verdict is "undecided".

    Symbols keep their assumptions: a positive symbol is tried only at positive values. Floats
    are read as the simple fractions they stand for, so ``0.1`` is 1/10 and ``1 / 3`` is a third.

    >>> from coldpac_utils.theory.symbols import lam
    >>> check(1 - 1 / (1 + lam), lam / (1 + lam))
    holds
    >>> check((1 + lam) ** 2, 1 + lam**2)
    fails at lam = 1: the left side is 4, the right side is 2
    """
    left, right = as_exact("lhs", lhs).doit(), as_exact("rhs", rhs).doit()
    if left == right:
        return Verdict("holds")
    unknowns = sorted(left.free_symbols | right.free_symbols, key=sp.default_sort_key)
    _refuse_namesakes(unknowns)
    agreements = 0
    has_values = not (left.atoms(AppliedUndef) or right.atoms(AppliedUndef))
    for point in _points(unknowns) if has_values else ():
        sides = _evaluate(left, right, point)
        if sides is None:
            continue
        if _differ(*sides):
            return Verdict("fails", point, _describe(point, *sides))
        agreements += 1
    if _reduces_to_zero(left - right):
        return Verdict("holds")
    tried = f"the sides agree at the {agreements} point(s) tried"
    found = tried if agreements else "no point could be evaluated"
    return Verdict("undecided", reason=f"({found}, and SymPy found no proof)")


def as_exact(name: str, value: sp.Expr | float) -> sp.Expr:
    """Return a scalar SymPy expression with its floats made rational."""
    complaint = f"{name} must be a number or a scalar SymPy expression, got {value!r}"
    try:
        expression = sp.sympify(value, strict=True)
    except sp.SympifyError:
        raise TypeError(f"{complaint}. Build it from cp.theory.symbols or sympy.symbols.") from None
    if not isinstance(expression, sp.Expr) or expression.is_Matrix:
        raise TypeError(f"{complaint}. Pass one side, or one entry, at a time.")
    if expression.has(sp.nan):
        raise ValueError(f"{name} is not a number (NaN)")
    return expression.xreplace({f: _rational(f) for f in expression.atoms(sp.Float)})


def _rational(number: sp.Float) -> sp.Rational:
    decimal = Fraction(str(number))
    simple = decimal.limit_denominator(10**4)
    return sp.Rational(simple if sp.Float(float(simple)) == number else decimal)


def admits(symbol: sp.Symbol, value: sp.Expr) -> bool:
    """Say whether nothing known about `value` contradicts the symbol's assumptions."""
    if symbol == symbols.delta and (value - 1).is_nonnegative:
        return False
    return sp.check_assumptions(value, against=symbol) is not False


def _refuse_namesakes(unknowns: list[sp.Symbol]) -> None:
    names = [str(symbol) for symbol in unknowns]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(
                f"Two different symbols are called {name!r}: their assumptions differ. "
                "Use the same symbol on both sides, such as the one in cp.theory.symbols."
            )


def _points(unknowns: list[sp.Symbol]) -> Iterator[Point]:
    if not all(isinstance(symbol, sp.Symbol) for symbol in unknowns):
        return  # indexed or matrix unknowns take no single value
    choices = {symbol: [v for v in _VALUES if admits(symbol, v)] for symbol in unknowns}
    if not all(choices.values()):
        return
    rng, seen = random.Random(0), []
    for attempt in range(_POINTS):
        if len(unknowns) == 1:
            point = {symbol: values[attempt % len(values)] for symbol, values in choices.items()}
        else:
            point = {k: rng.choice(values[: attempt + 1]) for k, values in choices.items()}
        if point not in seen:
            seen.append(point)
            yield point


def _evaluate(left: sp.Expr, right: sp.Expr, point: Point) -> tuple[sp.Expr, sp.Expr] | None:
    """Return both sides at the point, exactly, or None where they are not defined."""
    try:
        sides = left.subs(point).doit(), right.subs(point).doit()
        numbers = [side.evalf() for side in sides]
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    parts = [part for number in numbers for part in number.as_real_imag()]
    if not all(part.is_Number for part in parts) or any(v.has(sp.nan, sp.zoo) for v in numbers):
        return None
    if point and not all(number.is_finite for number in numbers):
        return None
    left_the_reals = not any(number.is_extended_real for number in numbers)
    return None if left_the_reals and not (left.has(sp.I) or right.has(sp.I)) else sides


def _differ(left: sp.Expr, right: sp.Expr) -> bool:
    """A difference counts only if SymPy can tell it from zero, alike at two precisions."""
    try:
        coarse, fine = ((left - right).evalf(digits, strict=True) for digits in (20, 50))
    except PrecisionExhausted:
        return False
    if fine.is_infinite:
        return True
    return bool(fine.is_finite and abs(coarse - fine) < abs(fine) / 10**10)


def _reduces_to_zero(difference: sp.Expr) -> bool:
    # Factoring inside each logarithm lets it split into pieces that can cancel.
    split = sp.expand(difference.replace(sp.log, lambda inside: sp.log(sp.factor(inside))))
    return any(
        reduce(form) == 0 for reduce in (sp.cancel, sp.simplify) for form in (split, difference)
    )


def _describe(point: Point, left: sp.Expr, right: sp.Expr) -> str:
    shown = [str(side if side.is_Integer else side.evalf(6)) for side in (left, right)]
    sides = f"the left side is {shown[0]}, the right side is {shown[1]}"
    if shown[0] == shown[1]:
        sides = f"the left side minus the right side is {(left - right).evalf(3)}"
    where = ", ".join(sorted(f"{_NAMES.get(k, k)} = {value}" for k, value in point.items()))
    gap = " " if len(where + sides) < 70 else "\n"
    return f"at {where}:{gap}{sides}" if point else f"({sides})"
