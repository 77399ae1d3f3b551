from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

import coldpac_utils as cp
from coldpac_utils.experiments import causes
from coldpac_utils.experiments.causes import compute, summary, tables
from coldpac_utils.experiments.causes.protocol import LADDER, SET_UPS
from coldpac_utils.experiments.causes.tasks import make_task
from coldpac_utils.runs import run
from coldpac_utils.theory.tempered_linear import kl_along_ladder


def test_each_cause_changes_only_what_it_names():
    control, noisy, plain, augmented = (
        make_task(SET_UPS[name], 0, 0) for name in ("control", "noisy", "unaugmented", "augmented")
    )
    assert np.array_equal(control.x, noisy.x)
    assert (control.test_y != noisy.test_y).mean() == pytest.approx(0.2 * 2 / 3, abs=0.03)
    copies = augmented.augmented.reshape(4, *plain.x.shape)
    assert (copies[..., 2:] == plain.x[:, 2:]).all() and (copies[1:, :, :2] != plain.x[:, :2]).all()


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
def test_exact_copies_count_once_and_each_task_is_what_hmc_gives(folders):
    unit = causes.units("quick")[0]
    unit = replace(unit, config=unit.config | {"copies": 3, "lams": [0.3, 1], "laplace": False})
    stored, problem = run([unit], device="cpu")["chains"], compute._Problem.of(unit, "cpu")
    for number, task in enumerate(problem.tasks):
        train, test = problem.splits(task)
        chains = cp.hmc(problem.network.model, train, [0.3, 1], draws=200, steps=16)
        direct, own = cp.sweep(chains, test, [0.3, 1]), stored[stored.task == number].reset_index()
        assert ((direct.nll - own.nll).abs() < 4 * np.hypot(direct.nll_se, own.nll_se)).all()


def test_the_map_is_a_stationary_point_of_the_posterior():
    problem = compute._Problem.of(causes.units("quick")[0], "cpu")
    model = problem.network.copy_with_weights(compute._modes(problem, 0)[1].float()).model
    x, y = problem.splits(problem.tasks[1])[0]
    torch.nn.functional.cross_entropy(model(x), y, reduction="sum").backward()
    assert max((weight.grad + weight).abs().max() for weight in model.parameters()) < 0.01


def tasks(curves):
    rows = [
        {"seed": 0, "task": task, "lam": lam, "nll": nll, "nll_slope": 0.0, "mixed": lam < 3}
        for task, curve in enumerate(curves)
        for lam, nll in zip([0.3, 1.0, 3.0], curve, strict=True)
    ]
    return pd.DataFrame(rows)


def test_a_gain_is_not_bought_by_choosing_on_the_same_tasks():
    # Each task prefers the λ that the other dislikes.
    assert summary.best_of(tasks([[0.0, 1.0, 1.5], [1.5, 1.0, 0.1]])).gain == -0.5
    found = summary.best_of(tasks([[2.0, 1.0, 0.5], [3.0, 2.0, 1.7], [2.0, 1.0, 0.9]]))
    assert (found.best_lam, found.least_lam, found.mixed_at_best) == (3, 3, 0)
    assert (found.gain, found.gain_margin) == pytest.approx((0.3, 4.3027 * 0.2 / 3**0.5), rel=1e-4)


def test_a_ladder_of_chains_gives_a_linear_models_kl():
    x, unit = torch.randn(10, 3, generator=torch.Generator().manual_seed(0)), torch.eye(3)
    data, model = (x, x.sum(1, keepdim=True)), torch.nn.Linear(3, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    ladder = cp.hmc(model, data, LADDER, "regression", chains=96, draws=200, steps=4).diagnostics
    exact = []
    for lam in LADDER:
        precision = lam * x.T @ x + unit
        mean = torch.linalg.solve(precision, lam * x.T @ x.sum(1))
        posterior = MultivariateNormal(mean, precision_matrix=precision)
        exact.append(float(kl_divergence(posterior, MultivariateNormal(0 * mean, unit))))
    found = kl_along_ladder(ladder.lam, ladder.log_likelihood_var)
    np.testing.assert_allclose(found, exact, rtol=0.06, atol=0.02)


def test_the_two_temperings_are_never_pooled():
    stored = causes.stored_results()
    likelihood, whole = (
        summary.chains(stored, real=None, tempering=t) for t in (None, "posterior")
    )
    assert set(likelihood.tempering) == {"likelihood"} and set(whole.tempering) == {"posterior"}
    assert len(likelihood) + len(whole) == len(stored["chains"])
    assert likelihood.groupby(["study", "task"]).lam.is_monotonic_increasing.all()
    table = tables.by_tempering(stored["chains"])
    row, marks = table.loc["narrow prior"], table.xs("gain", axis=1, level=1).loc["MNIST"]
    assert marks.str.endswith("✗").tolist() == [True, False]
    assert (row["likelihood", "best λ"], row["whole posterior", "best λ"][0]) == ("3", "1")


def test_the_tables_of_two_tasks_worked_by_hand():
    rows = pd.DataFrame(
        {"task": [0, 0, 1, 1], "lam": [1.0, 3.0] * 2, "nll": [0.5, 0.4, 0.7, 0.5]}
    ).assign(study="curated", structure="hmc", predictive="sampled", seed=0, nll_slope=-0.1)
    rows["mixed"] = rows.lam == 1
    # The gains are 0.1 and 0.2, and Student's t with one degree of freedom reaches 12.706.
    assert tables.best_lams(rows).loc["curated"].tolist() == [
        "3",
        "0.150 ± 0.635",
        "-0.100 ± 0.000",
        "0% ✗",
    ]
    assert tables.gains(rows).to_dict() == {"curated": {("exact (HMC)", "sampled"): "0.150 ✗"}}
    assert list(tables.panels(rows)) == ["The labels", "The sample's size"]
