import math
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, stats

from coldpac_utils import bounds
from coldpac_utils.theory import check, derive, symbols
from coldpac_utils.theory.calculus import add_up, log_gaussian_integral
from coldpac_utils.theory.linear_gaussian import LinearGaussian


@pytest.mark.parametrize("seed", range(10))
def test_the_numeric_bound_is_the_derived_one(seed):
    rng = np.random.default_rng(seed)
    scales = [name for name in symbols.BY_NAME if name not in ("lam", "posterior_var")]
    case = {name: 10 ** rng.uniform(-3, 3) for name in scales}
    case |= {"n": int(rng.integers(1, 10**4)), "d": int(rng.integers(1, 10**6))}
    case |= {"delta": rng.uniform(0.001, 0.5)}
    limit = float(derive().given(**case).lam_limit)
    lam = limit * rng.uniform(0.001, 0.999)

    numeric, symbolic = bounds.approximate(lam, **case), derive().given(lam=lam, **case)
    for term in ("risk", "moment", "kl_term", "total"):
        expected = float(getattr(symbolic, term).evalf(30))
        assert getattr(numeric, term) == pytest.approx(expected, rel=1e-9)
    with pytest.raises(ValueError, match="lam must be below"):
        bounds.approximate(limit * (1 + 1e-9), **case)


def test_every_size_stays_symbolic():
    assert derive().total.free_symbols == set(symbols.BY_NAME.values()) - {symbols.posterior_var}


@pytest.mark.parametrize(
    ("shape", "family"),
    [
        ("gaussian", stats.norm),
        ("laplace", lambda mean, sd: stats.laplace(mean, sd / 2**0.5)),
        ("uniform", lambda mean, sd: stats.uniform(mean - sd * 3**0.5, sd * 12**0.5)),
    ],
)
def test_the_kl_of_each_posterior_matches_quadrature(shape, family):
    case = dict(lam=3, d=2, h=5, prior_var=0.7, noise_var=2, mean_dist2=2 * 0.4**2)
    derived = derive(posterior=shape).given(**case)
    posterior = family(0.4, math.sqrt(derived.best_var))
    cross_entropy = -posterior.expect(stats.norm(0, math.sqrt(0.7)).logpdf)
    assert float(derived.kl) == pytest.approx(2 * (cross_entropy - posterior.entropy()), rel=1e-6)


def test_the_unrelaxed_moment_is_the_gaussian_integral():
    model = LinearGaussian(n=10, d=1, prior_var=0.2, grad_var=0.3, noise_var=2, label_var=0.5)

    def integrand(w):
        true_excess = (0.3 * (w - 2) ** 2 + 0.5) / (2 * 2)
        return math.exp(1.5 * 10 * true_excess + stats.norm.logpdf(w, 0, math.sqrt(0.2)))

    expected = math.log(integrate.quad(integrand, -20, 20)[0]) / (1.5 * 10)
    derived = derive(relax_log=False).given(lam=1.5, **vars(model))
    assert float(derived.moment) == pytest.approx(expected)
    assert model.moment_without_sample(1.5) == pytest.approx(expected)
    assert derived.moment < derive().given(lam=1.5, **vars(model)).moment


def test_given_takes_expressions_and_replaces_them_all_at_once():
    swapped = derive().given(prior_var=symbols.noise_var, noise_var=symbols.prior_var)
    expected = symbols.prior_var / (symbols.n * symbols.grad_var * symbols.noise_var)
    assert check(swapped.lam_limit, expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sigma": 1}, "'sigma' is not a symbol of the bound; choose from lam, n"),
        ({"n": 2.5}, "n must be a whole number"),
        ({"prior_var": 0}, "prior_var must be a finite number above 0"),
        ({"h": math.inf}, "h must be a finite number"),
        ({"delta": 1}, "delta must be strictly between 0 and 1"),
        (dict(lam=2, n=1, prior_var=1, grad_var=1, noise_var=1), "lam must be below 1, got 2"),
    ],
)
def test_given_refuses_what_the_bound_does_not_cover(values, message):
    with pytest.raises(ValueError, match=message):
        derive().given(**values)


def test_the_limit_is_enforced_across_calls():
    with pytest.raises(ValueError, match="lam must be below 1, got 2"):
        derive().given(lam=2).given(n=1, prior_var=1).given(grad_var=1, noise_var=1)


def test_an_unknown_posterior_lists_the_choices():
    with pytest.raises(ValueError, match="gaussian, laplace, uniform"):
        derive(posterior="cauchy")


def test_add_up_agrees_with_an_explicit_sum():
    m, a = sp.symbols("m a")
    summed = add_up((a + 1) * m**2 + a, 3, {m**2: 1 + 4 + 9})
    assert sp.expand(summed - sum((a + 1) * k**2 + a for k in (1, 2, 3))) == 0


@pytest.mark.parametrize("term", ["m**4", "m**2 + m", "m**2 * exp(m)"])
def test_add_up_refuses_a_term_that_the_totals_do_not_determine(term):
    with pytest.raises(ValueError, match="must be linear"):
        add_up(sp.sympify(term), symbols.d, {sp.Symbol("m") ** 2: symbols.mean_dist2})


def test_a_gaussian_integral_that_may_diverge_is_refused():
    z = sp.Symbol("z", real=True)
    with pytest.raises(ValueError, match="opens downward"):
        log_gaussian_integral((symbols.lam - 1) * z**2, z)


def test_theory_and_its_plots_do_not_load_torch():
    modules = "coldpac_utils.theory.linear_gaussian, coldpac_utils.plots.theory"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
