"""Models that came trained: `pretrained_on`, `subset`, frozen trunks and real architectures."""

import copy
from fnmatch import fnmatchcase

import pytest
import torch
from texts import distilbert, loader, sentences, with_lora
from torch import nn
from torch.nn import functional as F

import coldpac_utils as cp
from coldpac_utils.certificates import training

_INPUTS = torch.randn(3, 300, 5, generator=torch.Generator().manual_seed(0))
OUTSIDE, OTHER, SAMPLE = ((x, (x[:, 0] > 0).long()) for x in _INPUTS)
DECLARED = {"prior_data": None, "pretrained_on": "ImageNet-1k", "draws": 300}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(training, "_ROUNDS", 2)
    monkeypatch.setattr(training, "_FEWEST_STEPS", 2)
    monkeypatch.setattr(training, "_ROWS", 24)


def train(model, data, weights=None, steps=20):
    """It leaves no gradients behind."""
    optimiser = torch.optim.Adam(weights or model.parameters(), 0.05)
    for _ in range(steps):
        F.cross_entropy(model(data[0]), data[1]).backward()
        optimiser.step()
        model.zero_grad()
    return model


def architecture():
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))


@pytest.fixture
def declared(tmp_path):
    """How to declare a model as it stands now."""

    def saved(model):
        torch.save(model.state_dict(), tmp_path / "old.pt")
        return DECLARED | {"checkpoint": tmp_path / "old.pt"}

    return saved


@pytest.fixture
def downloaded():
    torch.manual_seed(0)
    return train(architecture(), OUTSIDE).eval()


def words(certificate):
    return " ".join(str(certificate).split())


def test_a_downloaded_model_certifies_on_fresh_data(downloaded, declared):
    posterior = cp.fit(downloaded, SAMPLE, prior_mean="map", prior_var=1e-5)
    certificate = cp.certify(posterior, SAMPLE, **declared(downloaded))
    assert (downloaded(OTHER[0]).argmax(1) != OTHER[1]).float().mean() < certificate.bound < 0.15
    text = words(certificate)
    assert "independent of ImageNet-1k (as declared; this cannot be checked)" in text
    assert "no data but ImageNet-1k shaped the checkpoint" in text and "unpaid values" not in text
    with pytest.raises(ValueError, match="give pretrained_on"):
        cp.certify(posterior, SAMPLE, prior_data=None)


def test_further_training_is_named_in_prior_data_which_is_still_compared(downloaded):
    posterior = cp.fit(train(downloaded, OTHER), SAMPLE, prior_mean="map")
    text = words(cp.certify(posterior, SAMPLE, **DECLARED | {"prior_data": OTHER}))
    assert "depend only on ImageNet-1k and on the 300 rows of prior_data" in text
    assert "cannot be checked" in text and "no data but" not in text
    with pytest.raises(ValueError, match="same inputs as a row of prior_data"):
        cp.certify(posterior, SAMPLE, **DECLARED | {"prior_data": SAMPLE})


@pytest.mark.parametrize("in_training_mode", [False, True])
def test_a_head_may_be_trained_if_batchnorm_stays_still(in_training_mode, downloaded, declared):
    sources = declared(downloaded)
    downloaded[:3].requires_grad_(False)
    start = copy.deepcopy(downloaded)
    train(downloaded.train(in_training_mode), SAMPLE)
    for prior_mean in ("zero", start):
        posterior = cp.fit(downloaded, SAMPLE, prior_mean=prior_mean, prior_var=1.0)
        if in_training_mode:
            with pytest.raises(ValueError, match=r"1\.running_mean"):
                cp.certify(posterior, SAMPLE, **sources)
        else:
            assert cp.certify(posterior, SAMPLE, **sources).bound < 0.3


@pytest.mark.parametrize(
    ("fit", "options", "message"),
    [
        ({"prior_var": "evidence"}, {}, "was tuned on rows"),
        ({}, {"data_free": True}, "needs a checkpoint"),
        ({}, {"pretrained_on": " "}, "must be the name"),
        ({}, {"pretrained_on": OUTSIDE}, "belongs in prior_data"),
        ({}, {"tempering": "prior"}, "tempering"),
    ],
)
def test_pretrained_on_excuses_nothing_else(fit, options, message, downloaded):
    with pytest.raises((TypeError, ValueError), match=message):
        cp.certify(cp.fit(downloaded, SAMPLE, **fit), SAMPLE, **DECLARED | options)


def test_a_subset_is_certified_as_its_head_on_the_features_would_be(downloaded, declared):
    sources = declared(downloaded)
    features = (downloaded[:3](SAMPLE[0]).detach(), SAMPLE[1])
    whole = cp.fit_for_bound(downloaded, SAMPLE, subset="last_layer", epochs=1)
    head = cp.fit_for_bound(downloaded[3], features, epochs=1)
    assert whole.parameter_names == ("3.weight", "3.bias")
    assert all(weight.requires_grad for weight in downloaded.parameters())
    found, expected = cp.certify(whole, SAMPLE, **sources), cp.certify(head, features, **sources)
    assert found.as_row() == pytest.approx(expected.as_row(), rel=1e-5)
    with pytest.raises(ValueError, match=r"does not pay for 1\.running_mean"):
        cp.certify(cp.fit(downloaded, SAMPLE, subset=["3.*"]), SAMPLE, prior_data=None)


def test_the_frozen_trunk_sees_each_row_once_whatever_the_search(downloaded, declared):
    seen = []
    downloaded[0].register_forward_pre_hook(lambda _, args: seen.append(len(args[0])))

    def rows_seen(n, **search):
        seen.clear()
        data = (SAMPLE[0][:n], SAMPLE[1][:n])
        posterior = cp.fit_for_bound(downloaded, data, subset="last_layer", epochs=1)
        cp.certify(posterior, data, **declared(downloaded) | search)
        return sum(seen)

    # The checks add a fixed number of rows, and the two calls take one pass each.
    assert rows_seen(300, lams=[0.1, 1, 10], draws=3000) - rows_seen(200) == 2 * 100


def test_a_trunk_whose_hook_feeds_the_head_is_not_skipped():
    class Tapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.trunk = nn.Sequential(nn.Linear(5, 9), nn.Linear(9, 9)).requires_grad_(False)
            self.trunk[0].register_forward_hook(self.keep)
            self.upper, self.lower = nn.Linear(9, 2), nn.Linear(9, 2)

        def keep(self, _module, _args, output):
            self.tapped = output

        def forward(self, x):
            return self.upper(self.trunk(x)) + self.lower(self.tapped)

    torch.manual_seed(0)
    model = Tapped()
    error = (model(SAMPLE[0]).argmax(1) != SAMPLE[1]).float().mean().item()
    posterior = cp.fit(model, SAMPLE, prior_var=1e-14)
    assert cp.certify(posterior, SAMPLE, prior_data=OTHER, draws=300).empirical == pytest.approx(
        error
    )


@pytest.mark.parametrize("tempering", ["likelihood", "posterior"])
def test_each_tempering_is_certified_with_its_own_noise_and_kl(tempering):
    """One weight and a constant input, so the Gibbs risk is a normal tail."""
    model, data = nn.Linear(1, 1, bias=False), (torch.ones(4, 1), torch.ones(4))
    nn.init.constant_(model.weight, 0.3)
    posterior = cp.fit(model, data, prior_var=2.0)
    found = cp.certify(posterior, data, prior_data=None, lams=[4], tempering=tempering)
    precision = 4 * posterior.curvature_trace() + (4 if tempering == "posterior" else 1) / 2
    ours = torch.distributions.Normal(0.3, precision**-0.5)
    kl = torch.distributions.kl_divergence(ours, torch.distributions.Normal(0, 2**0.5))
    assert found.kl == pytest.approx(kl.item(), rel=1e-5)
    assert found.empirical == pytest.approx(ours.cdf(torch.zeros(())).item(), abs=0.005)
    assert ("on the whole posterior" in words(found)) == (tempering == "posterior")


def test_training_keeps_its_tempering(downloaded, declared):
    posterior = cp.fit_for_bound(downloaded, SAMPLE, epochs=1, tempering="posterior")
    certificate = cp.certify(posterior, SAMPLE, **declared(downloaded))
    assert certificate.posterior.tempering == "posterior" and certificate.kl == posterior.kl()


def resnet():
    from torchvision.models.resnet import BasicBlock, ResNet

    torch.manual_seed(0)
    model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=3)
    model.layer3 = model.layer4 = nn.Identity()
    model.fc = nn.Linear(128, 3)
    return model, (torch.randn(8, 3, 16, 16), torch.arange(8) % 3)


def text(layers=1, **lora):
    model = with_lora(distilbert(layers), **lora) if lora else distilbert(layers)
    return model, loader(sentences(8), 4)


@pytest.mark.parametrize(
    ("build", "subset"),
    [
        (resnet, "*"),
        (resnet, "fc.*"),
        (text, "*"),
        (text, "classifier.*"),
        (lambda: text(2, layers_to_transform=[1]), "*lora_*"),
    ],
    ids=["ResNet", "ResNet's head", "DistilBERT", "DistilBERT's head", "LoRA"],
)
def test_real_architectures_are_not_refused(build, subset, declared):
    model, data = build()
    start = copy.deepcopy(model)
    for name, weight in model.named_parameters():
        if fnmatchcase(name, subset):
            weight.data += 0.01 * torch.randn_like(weight)
    posterior = cp.fit(model, data, structure="isotropic", prior_mean=start, subset=subset)
    assert cp.certify(posterior, data, **declared(start) | {"draws": 8}).kl > 0


def test_lora_and_a_head_train_for_their_bound(declared):
    model, data = text(task_type="SEQ_CLS", init_lora_weights=True)
    posterior = cp.fit_for_bound(model, data, epochs=1, batch_size=4)
    assert cp.certify(posterior, data, **declared(model) | {"draws": 8}).kl > 0


def test_merged_lora_is_refused():
    model, data = text(task_type="SEQ_CLS")
    model.merge_adapter()
    with pytest.raises(ValueError, match=r"never reads its trained .*lora_A"):
        cp.certify(cp.fit(model, data, structure="isotropic"), data, **DECLARED)
