"""The labels are coin flips, so the risk is 0.5. Each way to a lower number must be refused."""

import copy
import io
from itertools import product

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import coldpac_utils as cp
from coldpac_utils.certificates import training
from coldpac_utils.guest import import_quietly

_GENERATOR = torch.Generator().manual_seed(0)
SAMPLE, OTHER = (
    (torch.randn(200, 20, generator=_GENERATOR), torch.randint(2, (200,), generator=_GENERATOR))
    for _ in range(2)
)


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(training, "_ROUNDS", 2)
    monkeypatch.setattr(training, "_FEWEST_STEPS", 2)
    monkeypatch.setattr(training, "_ROWS", 200)


def architecture():
    return nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2))


def trained(model, data=SAMPLE, steps=60, **options):
    optimiser = torch.optim.AdamW(
        [w for w in model.parameters() if w.requires_grad], 0.02, **options
    )
    for _ in range(steps):
        F.cross_entropy(model(data[0]), data[1]).backward()
        optimiser.step()
        optimiser.zero_grad()
    return model


def with_adapters(model):
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(r=16, lora_alpha=16, target_modules=["0"]))


def by_hand(model):
    for _ in range(100):
        loss = F.cross_entropy(model(SAMPLE[0]), SAMPLE[1])
        for w, slope in zip(
            model.parameters(), torch.autograd.grad(loss, [*model.parameters()]), strict=True
        ):
            w.data = w.data - slope
    return model


def head_only(model):
    model[0].requires_grad_(False)
    return trained(model).requires_grad_(True)


def with_a_new_head(model):
    trained(model)[2].reset_parameters()
    return model


def reloaded(model):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    twin = copy.deepcopy(model)
    twin.load_state_dict(torch.load(file))
    return twin


def through_laplace(model):
    la = import_quietly("laplace").Laplace(model, "classification", "last_layer", "diag")
    la.fit(DataLoader(TensorDataset(*SAMPLE), 100))
    la.prior_mean, la.prior_precision = la.mean.clone(), 1e5
    return cp.from_laplace(la)


TRAININGS = {
    "Adam": trained,
    "fused": lambda model: trained(model, fused=True),
    "a few steps": lambda model: trained(model, steps=3),
    "by hand": by_hand,
    "the head only": head_only,
    "merged adapters": lambda m: trained(with_adapters(m)).merge_and_unload().requires_grad_(True),
    "and a new head": with_a_new_head,
}
COPIES = [
    lambda model: model,
    copy.deepcopy,
    reloaded,
    lambda model: model.bfloat16().float(),
    lambda model: nn.Sequential(nn.Identity(), model),
]
NARROW = {"structure": "isotropic", "prior_var": 1e-5}
FITS = {
    "MAP": lambda m: cp.fit(m, SAMPLE, prior_mean="map", **NARROW),
    "a copy": lambda m: cp.fit(m, SAMPLE, prior_mean=copy.deepcopy(m).half(), **NARROW),
    "last layer": lambda m: cp.fit(m, SAMPLE, subset="last_layer", prior_var=0.3),
    "for the bound": lambda m: cp.fit_for_bound(m, SAMPLE, "isotropic", epochs=1, prior_var=1e-4),
    "laplace-torch": through_laplace,
}


@pytest.fixture
def download(tmp_path):
    """A model that has learned other coin flips, and how to declare it."""
    model = trained(architecture(), OTHER)
    torch.save(model.state_dict(), tmp_path / "old.pt")
    return model, {"pretrained_on": "other flips", "checkpoint": tmp_path / "old.pt"}


@pytest.mark.parametrize(("turn", "ways"), list(enumerate(product(TRAININGS, FITS))), ids=str)
def test_training_on_the_sample_is_refused_or_the_bound_holds(turn, ways, download, tmp_path):
    """The copies take turns, so that each meets every training and every fit."""
    start, declared = download
    model = COPIES[(turn + turn // len(FITS)) % len(COPIES)](TRAININGS[ways[0]](start))
    posterior = FITS[ways[1]](model)
    posterior.save(tmp_path / "p")
    for given, sources in [
        (posterior, {}),
        (posterior, {"pretrained_on": "other flips"}),
        (cp.load(tmp_path / "p", model), declared),
    ]:
        try:
            bound = cp.certify(given, SAMPLE, prior_data=None, draws=2000, **sources).bound
        except ValueError as refusal:
            assert "prior_data" in str(refusal) or "checkpoint=" in str(refusal)
        else:
            assert bound > 0.5


@pytest.mark.parametrize("fit", FITS)
def test_the_same_calls_are_false_if_the_user_misnames_the_data(fit):
    """So the test above can fail: these posteriors do carry the labels."""
    found = cp.certify(FITS[fit](trained(architecture())), SAMPLE, prior_data=OTHER, draws=2000)
    assert found.bound < 0.5


@pytest.mark.parametrize(("turn", "fit"), list(enumerate(FITS)))
@pytest.mark.parametrize("new_head", [False, True])
def test_an_untouched_download_passes(new_head, turn, fit, download, tmp_path):
    model, declared = download
    if new_head:
        model[2].reset_parameters()
    model = COPIES[turn - new_head](model)
    FITS[fit](model).save(tmp_path / "p")
    posterior = cp.load(tmp_path / "p", model)
    assert cp.certify(posterior, SAMPLE, prior_data=None, draws=200, **declared).bound > 0.5


def test_untrained_priors_pass_though_many_predict_a_little():
    x = SAMPLE[0][:, :2]
    sample, model, errors = (x, (x[:, 0] > 0).long()), nn.Linear(2, 2), []
    for _ in range(20):
        start = nn.Linear(2, 2)
        posterior = cp.fit(model, sample, structure="isotropic", prior_mean=start)
        assert cp.certify(posterior, sample, prior_data=None, draws=1).n == 200
        errors.append((start(x).argmax(1) != sample[1]).float().mean())
    assert min(errors) < 0.3


def test_a_trained_prior_is_noticed_in_a_regression_and_under_data_free():
    x, y = SAMPLE[0], SAMPLE[0][:, :1] * 2
    start = nn.Linear(20, 1)
    start.weight.data += 2 * torch.eye(20)[:1]
    posterior = cp.fit(nn.Linear(20, 1), (x, y), "regression", prior_mean=start)
    with pytest.raises(ValueError, match="better than chance, through weight"):
        cp.certify(posterior, (x, y), prior_data=None, data_free=True, loss="clipped", clip=1)
    model = trained(architecture())
    posterior = cp.fit(model, SAMPLE, subset=["2.bias"])
    with pytest.raises(ValueError, match=r"better than chance, through 0\.weight"):
        cp.certify(posterior, SAMPLE, prior_data=None, data_free=True)
