"""The operations that the derivation repeats: averaging, integrating and adding up."""

from collections.abc import Mapping

import sympy as sp


def normal(z: sp.Expr, var: sp.Expr) -> sp.Expr:
    """Return the density of N(0, var) at z."""
    return sp.exp(-(z**2) / (2 * var)) / sp.sqrt(2 * sp.pi * var)


def log_normal(z: sp.Expr, var: sp.Expr) -> sp.Expr:
    """Return the log-density of N(0, var) at a real z."""
    return sp.expand_log(sp.log(normal(z, var)), force=True)


def average(value: sp.Expr, z: sp.Symbol, density: sp.Expr) -> sp.Expr:
    """Integrate `value` against a density of z over the real line."""
    # Term by term, with constants taken out, SymPy meets the same few integrals again and again.
    total = sp.S.Zero
    for term in sp.Add.make_args(sp.expand(value)):
        constant, integrand = (term * density).as_independent(z, as_Add=False)
        total += constant * sp.integrate(integrand, (z, -sp.oo, sp.oo))
    return sp.expand(total)


def add_up(term: sp.Expr, count: sp.Expr, totals: Mapping[sp.Expr, sp.Expr]) -> sp.Expr:
    """Sum `count` copies of `term` that differ only in the keys of `totals`.

    `totals` maps each varying quantity to its sum. The term must be linear in them, which is
    what lets `count` stay symbolic.

    >>> r, n, rss = sp.symbols("r n RSS")
    >>> add_up(1 + r**2 / 2, n, {r**2: rss})
    RSS/2 + n
    """
    shared = sp.expand(term)
    slopes = {quantity: shared.coeff(quantity) for quantity in totals}
    shared = sp.expand(shared - sum(slope * quantity for quantity, slope in slopes.items()))
    varying = set().union(*(quantity.free_symbols for quantity in totals))
    if any(part.free_symbols & varying for part in (shared, *slopes.values())):
        raise ValueError(f"term must be linear in {list(totals)} to be summed, got {term}")
    return count * shared + sum(slope * totals[quantity] for quantity, slope in slopes.items())


def log_gaussian_integral(exponent: sp.Expr, z: sp.Symbol) -> sp.Expr:
    """Return ln ∫ exp(exponent) dz, for a quadratic in z that provably opens downward.

    >>> z = sp.Symbol("z", real=True)
    >>> log_gaussian_integral(-(z**2) + 2 * z, z)
    log(pi)/2 + 1
    """
    quadratic = sp.expand(exponent)
    if sp.degree(quadratic, z) != 2 or not sp.factor(quadratic.coeff(z, 2)).is_negative:
        raise ValueError(f"exponent must be a quadratic in {z} that opens downward: {exponent}")
    [peak] = sp.solve(quadratic.diff(z), z)
    centred = sp.factor(quadratic.coeff(z, 2)) * z**2  # what completing the square leaves
    width = sp.integrate(sp.exp(centred), (z, -sp.oo, sp.oo))
    return sp.expand(quadratic.subs(z, peak) + sp.log(width))
