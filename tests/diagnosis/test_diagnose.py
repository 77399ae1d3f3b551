import io
from contextlib import redirect_stdout

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from texts import loader, reader, sentences
from torch import nn
from torch.nn.functional import cross_entropy
from zoo import mlp

import coldpac_utils as cp
from coldpac_utils.diagnosis.answer import Gain
from coldpac_utils.diagnosis.curves import Score
from coldpac_utils.weights.noise import stream

DRAWS = 8


def trained(classes=3, noise=0.3):
    torch.manual_seed(0)
    x = torch.randn(360, 4).double()
    y = (x + noise * torch.randn_like(x))[:, :classes].argmax(1)
    model = mlp(classes).double()
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(30):
        optimiser.zero_grad()
        cross_entropy(model(x[:60]), y[:60]).backward()
        optimiser.step()
    return model, (x[:60], y[:60]), (x[60:], y[60:])


def halves(count):
    order = torch.randperm(count, generator=stream(0, "halves"))
    return [half.sort().values for half in order.tensor_split(2)]


def words(found):
    return " ".join(str(found).split())


def diagnosed(*args, max_draws=DRAWS, **options):
    with redirect_stdout(io.StringIO()) as printed:
        found = cp.diagnose(*args, max_draws=max_draws, **options)
    assert printed.getvalue() == f"{found}\n"
    return found


@pytest.fixture(scope="module")
def found():
    hits = {"hits": lambda p, y: (p.argmax(1) == y).double().mean()}
    return diagnosed(*trained(), prior_var=100.0, metrics=hits)


def test_the_curves_are_sweeps_of_two_disjoint_halves(found):
    x, y = trained()[2]
    for name, rows in zip(("choosing", "grading"), halves(len(y)), strict=True):
        curves = found.table[found.table.rows == name].groupby(["method", "tempering"])
        assert curves.ngroups == 4
        for (predictive, tempering), curve in curves:
            curve = curve[curve.draws == DRAWS]
            data = x[rows], y[rows]
            swept = cp.sweep(
                found.posterior, data, curve.lam, DRAWS, predictive, tempering=tempering
            )
            columns = ["kl", "nll", "error"]
            np.testing.assert_allclose(curve[columns], swept[columns])
            np.testing.assert_allclose(curve.hits, 1 - swept.error)


def test_the_grading_rows_choose_nothing(found):
    model, train, (x, y) = trained()
    grading = halves(len(y))[1]
    y[grading] = (y[grading] + 1) % 3
    other = diagnosed(model, train, (x, y), prior_var=100.0)
    ours, theirs = (each.table.groupby("rows").nll.apply(list) for each in (found, other))
    assert repr(other.posterior) == repr(found.posterior)
    assert ours["choosing"] == theirs["choosing"] and min(theirs["grading"]) > 1


def test_the_baselines_are_the_map_and_a_temperature_from_the_choosing_rows(found):
    model, _, (x, y) = trained()
    (choosing, grading), logits = halves(len(y)), model(x).detach()

    def nll(temperature, rows):
        return float(cross_entropy(logits[rows] / temperature, y[rows]))

    best = minimize_scalar(nll, bounds=(0.1, 10), args=(choosing,)).x
    graded = found.table[found.table.rows == "grading"].set_index("method").nll
    assert graded["MAP"] == pytest.approx(nll(1, grading))
    assert graded["temperature scaling"] == pytest.approx(nll(best, grading), rel=1e-3)


def test_the_posterior_ties_with_the_choosing_rows_best_and_predicts_as_it_was_graded(
    found, tmp_path
):
    table, (x, y) = found.table.dropna(subset="lam"), trained()[2]
    choosing, grading = table[table.rows == "choosing"], halves(len(y))[1]
    method = "linearised" if "linearised" in repr(found.posterior) else "sampled"
    [best] = choosing[choosing.chosen & (choosing.method == method)].itertuples()
    assert best.nll <= choosing[choosing.resolved].nll.min() + 0.05
    graded = table.set_index(["rows", "method", "tempering", "lam"]).sort_index()
    graded = graded.loc["grading", best.method, best.tempering, best.lam]
    found.posterior.save(tmp_path / "p")
    for posterior in (found.posterior, cp.load(tmp_path / "p", mlp())):
        p = posterior.predict(x[grading], draws=int(graded.draws))
        assert float(cross_entropy(p.log(), y[grading])) == pytest.approx(graded.nll)
    assert f"Chosen posterior: {best.method}" in words(found)
    assert f"with an NLL of {graded.nll:.3f}" in words(found)


def test_the_range_reaches_the_map(found):
    graded = found.table[found.table.rows == "grading"]
    coldest = graded[(graded.method == "sampled") & (graded.tempering == "posterior")].iloc[-1]
    assert coldest.nll == pytest.approx(graded[graded.method == "MAP"].nll.item(), abs=0.005)


def test_the_plot_shows_the_graded_curves_and_the_map(found):
    graded = found.table[found.table.rows == "grading"]
    for ax, predictive in zip(found.plot().axes, ("sampled", "linearised"), strict=True):
        drawn = {line.get_label(): list(line.get_ydata()) for line in ax.lines}
        curve = graded[(graded.method == predictive) & (graded.tempering == "posterior")]
        assert drawn["Tempering the whole posterior"] == list(curve.nll)
        assert drawn["MAP"] == 2 * list(graded[graded.method == "MAP"].nll)


def test_an_overconfident_regression_needs_warming_and_the_range_follows():
    torch.manual_seed(0)
    model, x = nn.Linear(4, 1), torch.randn(400, 4)
    y = model(x).detach() + torch.randn(400, 1)
    found = diagnosed(model, (x[:200], y[:200]), (x[200:], y[200:]), "regression", noise_var=0.05)
    assert "Linearised predictive: warming helps." in words(found)
    assert found.table.lam.min() < found.posterior.lam < 0.01
    assert found.posterior.predict(x)[1].mean() == pytest.approx(1, rel=0.6)


def with_free_weights(**options):
    torch.manual_seed(0)
    model, x = nn.Linear(30, 1), torch.randn(210, 30)
    y = model(x).detach() + 0.1 * torch.randn(210, 1)
    train, held_out = (x[:10], y[:10]), (x[10:], y[10:])
    return diagnosed(model, train, held_out, "regression", prior_var=1.0, **options)


def test_weights_that_the_data_leave_free_need_the_whole_posterior_cooled():
    found = with_free_weights(noise_var=0.01)
    assert "Linearised predictive: cooling helps." in words(found)
    assert found.posterior.tempering == "posterior"


def test_no_best_lam_is_named_from_too_few_draws():
    found = with_free_weights(noise_var=0.01)
    sampled = words(found).partition("Linearised")[0]
    assert "unresolved" in sampled and "larger max_draws" in sampled and "help" not in sampled
    assert not found.table.query("method == 'sampled' and lam == 1").resolved.any()
    marks = [{line.get_marker() for line in ax.lines} & {"o", "v"} for ax in found.plot().axes]
    assert marks == [{"v"}, {"o"}]


def test_more_draws_keep_a_right_posterior_from_being_cooled():
    """The model is linear, so its sampled predictive is its linearised one but for the draws."""
    torch.manual_seed(0)
    x = torch.randn(410, 20)
    y = x @ torch.randn(20, 1) + 0.3 * torch.randn(410, 1)
    model, precision = nn.Linear(20, 1, bias=False), x[:10].T @ x[:10] / 0.09 + torch.eye(20)
    model.weight.data = torch.linalg.solve(precision, x[:10].T @ y[:10] / 0.09).T
    parts, options = ((x[:10], y[:10]), (x[10:], y[10:])), {"prior_var": 1.0, "noise_var": 0.09}
    found = diagnosed(model, *parts, "regression", max_draws=1024, **options)
    at_one = found.table.query("lam == 1").groupby("method")
    assert at_one.draws.min()["sampled"] > 64 and np.ptp(at_one.nll.mean()) < 0.1
    assert "cooling helps" not in words(found)


def regression(rows, width, steps, seed):
    torch.manual_seed(seed)
    x = torch.randn(rows + 400, 2)
    y = x[:, :1] + 0.3 * torch.randn(len(x), 1)
    model = nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 1))
    optimiser = torch.optim.LBFGS(model.parameters(), 1, steps, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        (value := (model(x[:rows]) - y[:rows]).square().mean()).backward()
        return value

    optimiser.step(loss)
    return model, (x[:rows], y[:rows]), (x[rows:], y[rows:])


def test_the_noise_of_an_overfitted_regression_comes_from_the_choosing_rows():
    model, train, (x, y) = regression(20, 16, 300, 0)
    squares, (choosing, grading) = (model(x) - y).detach().square(), halves(len(y))
    assert (model(train[0]) - train[1]).square().mean() < 0.01 * squares.mean()
    posterior = diagnosed(model, train, (x, y), "regression").posterior
    assert posterior.uncertainty(x).aleatoric[0] == pytest.approx(squares[choosing].mean().item())
    mean, variance = posterior.predict(x[grading])
    assert ((mean - y[grading]).abs() < 1.96 * variance.sqrt()).float().mean() > 0.88


@pytest.mark.parametrize("seed", range(3))
def test_a_tie_keeps_bayes_posterior(seed):
    """With so many rows for so few weights, no cooling changes the NLL by much."""
    assert diagnosed(*regression(400, 3, 30, seed), "regression").posterior.lam == 1


def test_one_wild_row_does_not_make_a_tie():
    least = Score({"nll": 0.0, "nll_se": 0.0}, torch.zeros(100))
    wild = Score({"nll": 5.0, "nll_se": 0.0}, 500 * torch.eye(100)[0])
    assert wild.nll < 2 * wild.se(least) and not wild.ties_with(least)


def test_a_plateau_above_the_map_is_pointed_out():
    found = with_free_weights(noise_var=4.0)
    assert "Tempering only the likelihood never reaches the MAP" in words(found)


def test_ragged_text_with_a_subset():
    rows = sentences(50)
    held_out = loader(rows[20:], 10)
    found = diagnosed(reader(), loader(rows[:20]), held_out, subset="last_layer", prior_var=1.0)
    assert found.posterior.predict(held_out).shape == (30, 3)
    assert found.table.nll.notna().all()


def test_two_classes_without_an_error_still_get_an_answer():
    model, train, (x, _) = trained(2, noise=0)
    found = diagnosed(model, train, (x[:20], model(x[:20]).argmax(1)))
    assert np.isfinite(found.table.nll).all() and "nan" not in words(found)
    found.plot().savefig(io.BytesIO())


def test_rows_that_are_too_few_or_not_held_out_are_named():
    model, train, (x, y) = trained()
    with pytest.raises(ValueError, match="held_out has 5 rows"):
        cp.diagnose(model, train, (x[:5], y[:5]))
    with pytest.warns(UserWarning, match="in train too"):
        diagnosed(model, train, train)


def test_the_noise_of_a_gain_is_paired_and_counts_the_draws():
    nlls = torch.tensor([1.0, 5.0, 9.0, 13.0])
    gaps = torch.tensor([0.0, 0.2, 0.4, 0.6])
    score = Score({"nll": 7.0, "nll_se": 0.1, "nll_bias": 0.01}, nlls)
    over = Score({"nll": 7.3, "nll_se": 0.0, "nll_bias": 0.0}, nlls + gaps)
    noise = 2 * (gaps.var() / 4 + 0.1**2).sqrt() + 0.01
    assert Gain.of(score, over)[:2] == pytest.approx((0.3, float(noise)), rel=1e-5)
    assert not Gain.of(score, over).is_clear
