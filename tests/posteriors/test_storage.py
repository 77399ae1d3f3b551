from pathlib import Path

import pytest
import torch
from zoo import DEVICES, MODELS, case, mlp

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
    monkeypatch.setattr(storage, "FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="Upgrade"):
        cp.load(path, mlp())
