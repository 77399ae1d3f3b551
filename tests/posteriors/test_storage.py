import warnings
from pathlib import Path

import pytest
import torch
from texts import collated, distilbert, sentences, with_lora
from torch import nn
from zoo import DEVICES, MODELS, Custom, case, mlp

import coldpac_utils as cp
from coldpac_utils.posteriors import storage


@pytest.mark.parametrize("name", ["normalised", "half_frozen", "tied", "fixup"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_posterior_loads_whole_into_an_untrained_model(name, device, tmp_path):
    model, x, y = case(name, device=device)
    saved = cp.fit(model, (x, y), prior_var="evidence", mc_samples=2).at(7)
    saved.save(tmp_path / "posterior.safetensors")
    blank = MODELS[name][0]().to(device)
    before = [p.clone() for p in blank.parameters()]
    loaded = cp.load(tmp_path / "posterior.safetensors", blank)
    assert (repr(loaded), loaded.kl()) == (repr(saved), saved.kl())
    assert loaded.log_evidence() == saved.log_evidence()
    assert torch.equal(loaded.predict(x, draws=3), saved.predict(x, draws=3))
    assert all(map(torch.equal, before, blank.parameters()))
    with pytest.raises(ValueError, match="evidence"):
        cp.certify(loaded, (x, y), prior_data=None, data_free=True)


def test_a_version_1_file_still_opens():
    model, x, _ = case("normalised")
    loaded = cp.load(Path(__file__).with_name("posterior-v1.safetensors"), model)
    refitted = cp.fit(model, (x, x[:, :3]), "regression", noise_var=0.5, prior_var="evidence").at(7)
    assert loaded.kl() == pytest.approx(refitted.kl(), rel=1e-4)
    torch.testing.assert_close(
        *(p.predict(x, predictive="linearised") for p in (loaded, refitted)), rtol=1e-4, atol=1e-5
    )


def test_a_version_2_file_opens_with_what_it_knew():
    model, x, y = case("normalised")
    loaded = cp.load(Path(__file__).with_name("posterior-v2.safetensors"), model)
    refitted = cp.fit(model, (x, y), prior_mean="map", prior_var=0.5).at(2, tempering="posterior")
    assert repr(loaded) == repr(refitted) and loaded.kl() == pytest.approx(refitted.kl(), rel=1e-6)
    assert cp.certify(loaded, (x, y), prior_data=x + 1, method="catoni", draws=9).choices == 6
    with pytest.raises(ValueError, match="at the trained weights"):
        cp.certify(loaded, (x, y), prior_data=None, data_free=True)
    moved = cp.load(Path(__file__).with_name("posterior-v2-moved.safetensors"), model)
    with pytest.raises(ValueError, match=r"prior_mean differ in 1\.running_mean"):
        cp.certify(moved, (x, y), prior_data=x + 1)


def scaled(scale=1.0, kept=1.0, activation=torch.tanh):
    parts = {"a": nn.Linear(4, 5), "b": nn.Linear(5, 3), "kept": [torch.tensor(kept)]}
    return Custom(lambda m, x: m.b(activation(scale * m.a(x))) + m.kept[0], **parts)


def adapted(**options):
    return with_lora(distilbert(1), init_lora_weights=True, **options)


@pytest.mark.parametrize(
    ("build", "changed"),
    [
        (scaled, {"scale": 1.1}),
        (scaled, {"kept": 2.0}),
        (scaled, {"activation": torch.sin}),
        (adapted, {"lora_alpha": 16}),
        (adapted, {"use_rslora": True}),
    ],
)
def test_a_model_that_computes_something_else_is_refused(build, changed, tmp_path):
    data = case("mlp", dtype=torch.float32)[1:] if build is scaled else collated(sentences())
    cp.fit(build(), data, structure="isotropic").save(tmp_path / "p")
    cp.load(tmp_path / "p", build()).save(tmp_path / "again")
    for name in ("p", "again"):
        with pytest.raises(ValueError, match="computes something else"):
            cp.load(tmp_path / name, build(**changed))


def test_the_file_holds_none_of_the_rows(path):
    rows = case("mlp")[1]
    for values in (rows.numpy(), rows.float().numpy()):
        assert not any(value.tobytes() in path.read_bytes() for value in values.flat)


@pytest.fixture
def path(tmp_path):
    model, x, y = case("mlp")
    cp.fit(model, (x, y), structure="diagonal").save(tmp_path / "p")
    return tmp_path / "p"


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b""]
)
def test_a_damaged_file_is_not_believed(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="not a whole posterior file"):
        cp.load(path, mlp())


def test_another_architecture_is_named(path):
    with pytest.raises(ValueError, match=r"'2.bias' is \(4,\) in the model and \(3,\) in the file"):
        cp.load(path, mlp(4))


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    monkeypatch.setattr(storage, "FORMAT", storage.FORMAT._replace(version=0))
    with pytest.raises(ValueError, match="Upgrade"):
        cp.load(path, mlp())


def with_buffer(make, run):
    def build():
        model = Custom(lambda m, x: m.head(run(m.kept, x)), head=nn.Linear(4, 3))
        model.register_buffer("kept", make(torch.randn(4, 4)))
        return model

    return build


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 3).double()

    def forward(self, x):
        return self.b(self.a(x.float()).tanh().double())


def growing():
    """Its buffer is filled by the first pass, as a cache of positions is."""

    def run(m, x):
        if m.steps is None:
            m.steps = torch.arange(4.0)
        return m.head(x + m.steps)

    model = Custom(run, head=nn.Linear(4, 3))
    model.register_buffer("steps", None, persistent=False)
    return model


ODD = {
    "sparse": with_buffer(lambda t: t.relu().to_sparse(), lambda t, x: (t @ x.T).T),
    "csr": with_buffer(lambda t: t.relu().to_sparse_csr(), lambda t, x: (t @ x.T).T),
    "complex": with_buffer(
        lambda t: torch.fft.fft(t.double()).conj(), lambda t, x: (x * t[0]).imag.float()
    ),
    "boolean": with_buffer(lambda t: t > 0, lambda t, x: x * t[0]),
    "empty": with_buffer(lambda t: t[:0], lambda t, x: x),
    "empty_parameter": lambda: Custom(
        lambda m, x: m.head(x.to(m.where.device)), head=mlp(), where=nn.Parameter(torch.empty(0))
    ),
    "mixed": Mixed,
    "growing": growing,
    "compiled": lambda: torch.compile(mlp()),
}


@pytest.mark.parametrize("name", ODD)
def test_whatever_fits_also_saves_and_loads(name, tmp_path):
    _, x, y = case("mlp", dtype=torch.float32)
    with warnings.catch_warnings(action="ignore"):  # torch calls its sparse formats a beta.
        model, blank = ODD[name](), ODD[name]()
    if name == "growing":
        model(x)
    saved = cp.fit(model, (x, y), prior_var=1.0)
    saved.save(tmp_path / "p")
    loaded = cp.load(tmp_path / "p", blank)
    for predictive in ("sampled", "linearised"):
        found, expected = (p.predict(x, draws=3, predictive=predictive) for p in (loaded, saved))
        assert torch.equal(found, expected)


def test_a_version_1_file_of_a_compiled_model_still_opens():
    model, x, y = case("mlp")
    path = Path(__file__).with_name("posterior-v1-compiled.safetensors")
    expected = cp.fit(model, (x, y), structure="diagonal").predict(x)
    for given in (mlp(), torch.compile(mlp())):
        torch.testing.assert_close(cp.load(path, given).predict(x), expected)


@pytest.fixture
def without_frozen(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3000), nn.Tanh(), nn.Linear(3000, 4), nn.BatchNorm1d(4))
    model.append(nn.Linear(4, 3))
    _, x, y = case("mlp", dtype=torch.float32)
    model(x)
    saved = cp.fit(model, (x, y), subset="last_layer")
    saved.save(tmp_path / "p", include_frozen=False)
    return saved, model, x, tmp_path / "p"


def test_frozen_weights_can_be_left_out(without_frozen):
    saved, model, x, path = without_frozen
    assert path.stat().st_size < 5000  # They would take 108,000 bytes.
    model[4].reset_parameters()
    model[3].reset_running_stats()
    assert torch.equal(cp.load(path, model).predict(x), saved.predict(x))


def test_a_model_with_other_frozen_weights_is_refused(without_frozen):
    _, model, _, path = without_frozen
    model[2].weight.data[1, 7] += 1e-6
    with pytest.raises(ValueError, match=r"without its frozen weights.*differ in 2\.weight\."):
        cp.load(path, model)


def test_a_posterior_that_needs_output_asks_for_it(tmp_path):
    _, x, y = case("mlp", dtype=torch.float32)
    model, first = Custom(lambda m, x: (m.net(x), x), net=mlp()), lambda out: out[0]
    saved = cp.fit(model, (x, y), output=first)
    saved.save(tmp_path / "p")
    with pytest.raises(ValueError, match="fitted with output="):
        cp.load(tmp_path / "p", model)
    assert torch.equal(cp.load(tmp_path / "p", model, output=first).predict(x), saved.predict(x))
