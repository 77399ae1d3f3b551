"""HMC against the closed-form linear posterior, quadrature, and Pyro's NUTS."""

import numpy as np
import pytest
import torch
from torch import nn

import coldpac_utils as cp
from coldpac_utils.likelihoods.categorical import Categorical
from coldpac_utils.likelihoods.gaussian import Gaussian
from coldpac_utils.network.batches import InMemory
from coldpac_utils.network.network import Network
from coldpac_utils.posteriors.chains import hamiltonian, targets
from coldpac_utils.weights.noise import stream

LAMS, PRIOR_VAR, NOISE_VAR = [0.2, 1.0, 20.0], 0.3, 0.5


def linear_data(count=12, seed=0):
    generator = torch.Generator().manual_seed(seed)
    # The scales differ, so that the masses have something to do.
    x = torch.randn(count, 2, generator=generator).double() * torch.tensor([10, 0.3])
    return x, x @ torch.tensor([[0.1], [2.0]]).double() + torch.randn(count, 1, generator=generator)


def exact(x, y, lam, tempering):
    design = torch.column_stack([x, torch.ones(len(x))])
    prior = (lam if tempering == "posterior" else 1) / PRIOR_VAR
    precision = lam * design.T @ design / NOISE_VAR + prior * torch.eye(3)
    return torch.linalg.solve(precision, lam * design.T @ y[:, 0] / NOISE_VAR), precision


def exact_nll(train, test, lam, tempering):
    mean, precision = exact(*train, lam, tempering)
    design = torch.column_stack([test[0], torch.ones(len(test[0]))])
    variance = (design @ precision.inverse() * design).sum(1) + NOISE_VAR
    return (
        -torch.distributions.Normal(design @ mean, variance.sqrt()).log_prob(test[1][:, 0]).mean()
    )


@pytest.mark.parametrize("tempering", ["likelihood", "posterior"])
def test_a_linear_model_has_its_closed_form_posterior_nll_and_slope(tempering):
    train, test = linear_data(), linear_data(50, seed=1)
    torch.manual_seed(0)
    # A shorter warm-up can leave one of so many chains with a step at the edge of stability.
    found = cp.hmc(
        nn.Linear(2, 1).double(), train, LAMS, "regression", prior_var=PRIOR_VAR,
        noise_var=NOISE_VAR, tempering=tempering, chains=16, draws=200, warm_up=300, steps=6,
    )  # fmt: skip
    assert found.diagnostics.mixed.all() and found.diagnostics.acceptance.between(0.7, 0.95).all()
    for row in cp.sweep(found, test, LAMS).itertuples():
        mean, precision = exact(*train, row.lam, tempering)
        whitened = (found.at(row.lam).sample(3200) - mean) @ torch.linalg.cholesky(precision)
        assert whitened.mean(0).abs().max() < 0.1
        torch.testing.assert_close(whitened.T.cov(), torch.eye(3).double(), atol=0.15, rtol=0)
        here, colder = (exact_nll(train, test, row.lam * k, tempering) for k in (1, 1 + 1e-6))
        assert abs(row.nll - here) < 4 * row.nll_se < 0.1
        assert abs(row.nll_slope - (colder - here) / 1e-6) < 4 * row.nll_slope_se < 0.15


def test_divergences_are_named_with_their_own_cure(monkeypatch):
    monkeypatch.setattr(hamiltonian._Tuning, "learn", lambda *_: None)
    with pytest.warns(UserWarning, match=r"\d+ trajectories diverged.*Raise warm_up"):
        cp.hmc(nn.Linear(2, 1).double(), linear_data(), [20], "regression", draws=8, steps=6)


def test_the_metropolis_step_corrects_a_coarse_integrator(monkeypatch):
    # Leapfrog alone, with steps of 1.5, would give a unit Gaussian over twice its variance.
    monkeypatch.setattr(hamiltonian, "_FIRST_STEP", 1.5)
    flat = lambda w, _: (torch.zeros(len(w)), torch.zeros_like(w))  # noqa: E731
    sampler = hamiltonian.Sampler(flat, torch.ones(500), torch.ones(1), False, 3, stream(0, "test"))
    run = sampler.run(torch.zeros(500, 1), draws=60, warm_up=0)
    assert float(run.draws[:, 20:].var()) == pytest.approx(1, abs=0.05)


class Branching(nn.Module):
    """One logit, behind control flow that vmap refuses."""

    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return x * (self.slope if self.slope > 0 else 2 * self.slope)


def test_a_skewed_posterior_agrees_with_quadrature():
    x, y = torch.tensor([[1.0], [2.0], [-1.0]]), torch.tensor([1, 1, 1])
    found = cp.hmc(
        Branching(), (x, y), [2.0], prior_var=4.0, chains=2, draws=400, steps=4, warm_up=60
    )
    grid = np.linspace(-15, 15, 30_001)
    logits = np.where(grid > 0, grid, 2 * grid) * x.numpy()
    density = np.exp(-2 * np.logaddexp(0, -logits).sum(0) - grid**2 / 8)
    expected = np.average(1 / (1 + np.exp(-logits)), axis=1, weights=density)
    np.testing.assert_allclose(found.predict(x)[:, 1], expected, atol=0.025)


def test_a_network_predicts_as_pyros_nuts_does():
    import pyro
    from pyro.infer import MCMC, NUTS

    torch.manual_seed(0)
    x, new = torch.randn(15, 1), torch.linspace(-2, 2, 5)[:, None]
    y, lam = (x[:, 0] + 0.5 * torch.randn(15) > 0).long(), 2.0

    def logits(w, x):
        return (x * w[:2] + w[2:4]).tanh() @ w[4:8].view(2, 2).T + w[8:]

    def energy(point):
        nll = nn.functional.cross_entropy(logits(point["w"], x), y, reduction="sum")
        return lam * nll + point["w"].square().sum() / 2

    pyro.set_rng_seed(0)
    kernel = NUTS(potential_fn=energy, max_tree_depth=4)
    nuts = MCMC(kernel, 400, 60, initial_params={"w": torch.zeros(10)}, disable_progbar=True)
    nuts.run()
    theirs = torch.stack([logits(w, new).softmax(1) for w in nuts.get_samples()["w"]]).mean(0)
    model = nn.Sequential(nn.Linear(1, 2), nn.Tanh(), nn.Linear(2, 2))
    ours = cp.hmc(model, (x, y), [lam], chains=8, draws=200, steps=12)
    torch.testing.assert_close(ours.predict(new), theirs, atol=0.03, rtol=0)


@pytest.mark.parametrize("likelihood", [Categorical(), Gaussian(0.4)])
def test_the_dense_pass_is_autograd_on_each_tasks_own_data(likelihood):
    torch.manual_seed(0)
    layers = [nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 2)]
    model = nn.Sequential(*layers).double()
    network = Network(model, likelihood, dict(model.named_parameters()))
    x, weights = torch.randn(2, 7, 3).double(), torch.randn(6, 53).double()
    y = torch.randint(2, (2, 7)) if isinstance(likelihood, Categorical) else x[..., :2].sin()
    found = targets.Dense.of(model, likelihood, x, y)(weights)
    for task, own in enumerate(weights.chunk(2)):
        batches = InMemory(x[task], y[task])
        expected = targets.ByAutograd(network, batches, own)(own)
        torch.testing.assert_close([part.chunk(2)[task] for part in found], list(expected))
    assert isinstance(targets.target_for(network, batches, weights), targets.Dense)
    model[1].register_forward_hook(lambda _module, _inputs, output: 2 * output)
    assert isinstance(targets.target_for(network, batches, weights), targets.ByAutograd)


def test_chains_in_different_modes_warn_and_are_marked_everywhere():
    class TwoModes(nn.Linear):
        def forward(self, x):
            return x[:, :1] * self.weight.abs() + x[:, 1:] * self.weight

    model, x = TwoModes(1, 1, bias=False), torch.tensor([[1.0, 0.02], [1.0, -0.02]]).repeat(10, 1)
    nn.init.zeros_(model.weight)
    with pytest.warns(UserWarning, match=r"not mixed at lam = 50 \("):
        found = cp.hmc(
            model, (x, 2 + 0 * x[:, :1]), [0.002, 50], "regression", chains=8, draws=250, steps=12
        )
    assert found.diagnostics.mixed.tolist() == [True, False] and "NOT MIXED" in repr(found.at(50))
    with pytest.warns(UserWarning, match="not mixed"):
        table = cp.sweep(found, (x, x[:, :1]), found.lams)
    crosses = [line for line in cp.plot(table).axes[0].lines if line.get_label() == "Not mixed"]
    assert [list(line.get_xdata()) for line in crosses] == [[50]]


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
def test_a_seed_fixes_the_chains_and_only_the_subset_moves():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2))
    before, state = [w.clone() for w in model.parameters()], torch.get_rng_state()
    data = linear_data()[0].float(), torch.arange(12) % 2
    first, again, other = (
        cp.hmc(model, data, 1, subset="last_layer", draws=8, warm_up=20, steps=2, seed=seed).sample(
            32
        )
        for seed in (0, 0, 1)
    )
    assert first.shape == (32, 8) and torch.equal(first, again) and not torch.equal(first, other)
    assert all(map(torch.equal, before, model.parameters())) and torch.equal(
        state, torch.get_rng_state()
    )


@pytest.mark.parametrize(
    ("inputs", "rows", "options", "message"),
    [
        (500_000, 2, {}, "too large to sample.*GB.*last_layer"),
        (1_000, 5_000, {"steps": 10**6}, "too large to sample.*day"),
        (2, 5, {"prior_var": "evidence"}, "prior_var must be"),
        (2, 5, {"tempering": "prior"}, "tempering must be"),
        (2, 5, {"draws": 1}, "draws must be"),
    ],
)
def test_what_cannot_be_sampled_is_refused_at_once(inputs, rows, options, message):
    data = torch.zeros(rows, inputs), torch.zeros(rows).long()
    with pytest.raises((TypeError, ValueError), match=message):
        cp.hmc(nn.Linear(inputs, 2), data, [1], **options)
