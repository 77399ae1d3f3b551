"""An unusual model gets the right curvature, or is refused by the true cause."""

import copy
import threading
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from zoo import Custom, case, gauss_newton, mlp, outputs_at

import coldpac_utils as cp
from coldpac_utils.posteriors import cost, curvature, kronecker

_, X, Y = case("mlp", dtype=torch.float32)


def in_place(model):
    model.compile()
    return model


def of_forward(model):
    model.forward = torch.compile(model.forward)
    return model


class Decorated(nn.Sequential):
    @torch.compile
    def forward(self, x):
        return super().forward(x)


@pytest.mark.parametrize(
    "compiled",
    [
        torch.compile,
        in_place,
        of_forward,
        lambda model: Decorated(*model),
        lambda model: nn.Sequential(torch.compile(model[0]), *model[1:]),
    ],
)
def test_a_compiled_model_gives_the_plain_models_posterior(compiled):
    model, start = mlp(), mlp()
    plain = cp.fit(model, (X, Y), prior_var=1.0, prior_mean=start)
    given = compiled(copy.deepcopy(model))
    variances = dict.fromkeys(dict(given.named_parameters()), 1.0)
    found = cp.fit(given, (X, Y), prior_var=variances, prior_mean=torch.compile(start))
    assert (repr(found), found.kl()) == (repr(plain), plain.kl())
    assert torch.equal(found.predict(X, draws=3), plain.predict(X, draws=3))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_torchscript_says_that_it_gets_no_kronecker_factors():
    with pytest.warns(UserWarning, match="TorchScript hides"):
        cp.fit(torch.jit.script(mlp()), (X, Y))


def finite_difference_diagonal(model, x):
    centre = nn.utils.parameters_to_vector(model.parameters()).detach()
    steps = 1e-6 * torch.eye(len(centre), dtype=centre.dtype)
    slopes = [outputs_at(model, centre + s, x) - outputs_at(model, centre - s, x) for s in steps]
    return (torch.stack(slopes) / 2e-6).square().sum((1, 2))


@pytest.mark.parametrize("options", [{"padding_idx": 0}, {"scale_grad_by_freq": True}])
def test_an_embedding_gets_the_curvature_of_what_its_draws_do(options):
    torch.manual_seed(0)
    parts = {"embed": nn.Embedding(4, 2, **options), "head": nn.Linear(2, 1)}
    model = Custom(lambda m, x: m.head(m.embed(x).mean(1)), **parts).double()
    x = torch.randint(4, (20, 6))
    posterior = cp.fit(model, (x, torch.zeros(20)), "regression", "diagonal")
    found = torch.cat([block.curvature.flatten() for block in posterior.blocks])
    assert_close(found, finite_difference_diagonal(model, x))


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, upstream: -upstream)


@pytest.mark.parametrize(
    "features",
    [
        lambda m, x: m.a(x).detach(),
        lambda m, x: torch.no_grad()(m.a)(x),
        lambda m, x: Reversed.apply(m.a(x)),
        lambda m, x: (h := m.a(x)) + (h.sin() - h).detach(),
        lambda m, x: x @ m.a.weight.data + m.a.bias,
        lambda m, x: F.embedding((x > 0).long(), m.a.weight, padding_idx=0).mean(1) + m.a.bias,
    ],
)
def test_gradients_that_are_not_the_outputs_are_refused(features, tmp_path):
    torch.manual_seed(0)
    model = Custom(lambda m, x: m.head(features(m, x)), a=nn.Linear(4, 4), head=nn.Linear(4, 3))
    with pytest.raises(ValueError, match=r"Moving a\.weight.* otherwise than autograd says"):
        cp.fit(model, (X, Y))
    with patch("coldpac_utils.posteriors.problem.check_gradients"):
        cp.fit(model, (X, Y), structure="isotropic").save(tmp_path / "p")
    with pytest.raises(ValueError, match="otherwise than autograd says"):
        cp.load(tmp_path / "p", model).predict(X, predictive="linearised")
    model.a.requires_grad_(False)
    assert cp.fit(model, (X, Y)).size == 15


@pytest.mark.parametrize("scale", [0.0, 1e-6, 1e5])
@pytest.mark.parametrize("seed", range(5))
def test_kinks_zeros_and_unscaled_inputs_are_not_taken_for_wrong_gradients(scale, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 9), nn.ReLU(), nn.Linear(9, 1))
    for layer in model[::2]:
        nn.init.zeros_(layer.bias)
    posterior = cp.fit(model, (scale * X, Y), "regression", "diagonal")
    expected = gauss_newton(model, scale * X, noise_var=1.0).trace().item()
    assert posterior.curvature_trace() == pytest.approx(expected, rel=1e-4)


class AssignsData(nn.Module):
    """Under torch.func, the assignment would leave a dangling tensor in the buffer."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(30, 4))
        self.register_buffer("norm", torch.ones(()))

    def forward(self, x):
        self.norm.data = self.weight.data.norm()
        return x @ self.weight.T


def test_a_model_that_assigns_to_data_runs_everywhere():
    model = AssignsData()
    posterior = cp.fit(model, (X, Y))
    assert posterior.curvature_trace() == pytest.approx(gauss_newton(model, X).trace().item(), 1e-4)
    assert_close(*(posterior.predict(X, draws=3, predictive=p) for p in ("linearised", "sampled")))
    assert cp.certify(posterior, (X, Y), prior_data=None, data_free=True, draws=20).n == 9


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize(("structure", "kind"), [("diagonal", "sampled"), ("kfac", "linearised")])
def test_squeezing_a_lone_row_gives_the_careful_models_results(batch_size, structure, kind):
    _, x, y = case("cnn")
    parts = {"conv": nn.Conv2d(2, 3, 2), "norm": nn.LayerNorm(3), "head": nn.Linear(3, 3)}

    def results(squeeze):
        def run(m, x):
            pooled = squeeze(m.conv(x).tanh().mean((2, 3), keepdim=True))
            return m.head(m.norm(pooled)).log_softmax(1)

        model = Custom(run, **copy.deepcopy(parts)).double()
        posterior = cp.fit(model, (x, y), structure=structure, batch_size=batch_size)
        table = cp.sweep(posterior, (x, y), [1], 4, kind, batch_size=batch_size)
        certificate = cp.certify(posterior, (x, y), prior_data=None, draws=9)
        bound = certificate.bound if kind == "sampled" else certificate.kl
        return table.to_numpy(), bound, posterior.predict(x[:1], predictive=kind)

    assert_close(results(torch.squeeze), results(lambda h: h.flatten(1)))


def test_a_layer_too_wide_for_kronecker_factors_gets_its_diagonal_and_says_so(monkeypatch):
    monkeypatch.setattr(curvature, "widest_factor", lambda device: 5)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 5), nn.Linear(5, 3))
    with pytest.warns(UserWarning, match=r"0\.weight, 2\.weight would need .* 5 wide") as caught:
        posterior = cp.fit(model, (X, Y))
    assert caught[0].filename == __file__
    assert [block.left is not None for block in posterior.blocks] == [False] * 4 + [True] * 2
    found = torch.cat([block.curvature.flatten() for block in posterior.blocks[:4]])
    assert_close(found, gauss_newton(model, X).diagonal()[:65], rtol=1e-4, atol=1e-6)


def test_a_layer_of_fifty_thousand_inputs_fits():
    with pytest.warns(UserWarning, match="diagonal block"):
        posterior = cp.fit(nn.Linear(50_176, 2), (torch.randn(3, 50_176), Y[:3] % 2))
    assert "100,354 in diagonal blocks" in repr(posterior)


def test_factors_do_not_depend_on_how_many_directions_are_taken_at_once(monkeypatch):
    model = mlp(7).double()
    together = cp.fit(model, (X, Y), prior_var=1.0)
    monkeypatch.setattr(kronecker, "_DIRECTIONS_AT_ONCE", 4)
    assert cp.fit(model, (X, Y), prior_var=1.0).kl() == pytest.approx(together.kl(), rel=1e-10)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_slow_fit_says_so_before_it_starts_and_names_the_cure():
    model, data = nn.Linear(64, 1000), (torch.randn(5000, 64), torch.zeros(5000))
    with pytest.raises(UserWarning, match=r"999 backward passes .* 5,000 rows.*mc_samples=1"):
        cp.fit(model, data)
    assert cp.fit(model, data, mc_samples=1).mc_samples == 1


def test_a_slow_fit_of_one_output_is_not_told_to_use_mc_samples(monkeypatch):
    monkeypatch.setattr(cost, "_PATIENCE", 0)
    with pytest.warns(UserWarning, match="Fewer rows"):
        cp.fit(mlp(1), (X, X[:, :1]), "regression")


def around_mlp(run, **parts):
    return lambda: Custom(run, f=mlp(), **parts)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (around_mlp(lambda m, x: F.dropout(m.f(x))), "from call to call"),
        (around_mlp(lambda m, x: m.f(x - x.mean(0))), "the rest of the batch"),
        (around_mlp(lambda m, x: F.pad(m.f(x - x.mean(0)), (0, 1), value=-1e9)), "the batch"),
        (around_mlp(lambda m, x: m.f(x).argmax(1)), "returns torch.int64"),
        (around_mlp(lambda m, x: {"scores": m.f(x)}), "returns a dict"),
        (around_mlp(lambda m, x, mask: m.f(x)), "missing 1 required positional argument: 'mask'"),
        (around_mlp(lambda m, x: m.f(x), lock=threading.Lock()), "cannot be copied.*lock"),
        (
            around_mlp(lambda m, x: m.f(m.g[0](x)), g=[mlp(4)]),
            r"'g\[0\]\..* outside its registered",
        ),
        (around_mlp(lambda m, x: m.f(x), z=nn.Parameter(torch.ones(1) * 1j)), "'z' is complex"),
        (lambda: nn.LazyLinear(3), "no values in 'weight'"),
        (lambda: nn.Linear(4, 3, device="meta"), "no values in 'weight'"),
    ],
)
def test_what_cannot_be_supported_is_refused_by_its_cause(build, cause):
    with pytest.raises(ValueError, match=cause):
        cp.fit(build(), (X, Y))
