import math

import numpy as np
import pytest
import torch
from certified import binomial_limit, blobs, classifier, held_out, kl_inverse, text
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset
from zoo import DEVICES

import coldpac_utils as cp
from coldpac_utils.network.batches.hashes import row_hashes

X, Y = blobs()
MISTAKES = int((classifier()(X).argmax(1) != Y).sum())


class Then(nn.Module):
    """The classifier, and then any function of its logits."""

    def __init__(self, function):
        super().__init__()
        self.inner, self.function = classifier(), function

    def forward(self, x):
        return self.function(self.inner(x))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("choices", [1, 7])
def test_the_error_gets_the_exact_binomial_bound(choices, device):
    found = held_out(classifier().to(device), delta=0.035, choices=choices)
    assert found.bound == pytest.approx(binomial_limit(MISTAKES, 600, 0.035 / choices), rel=1e-9)
    assert (found.method, found.n, found.empirical) == ("holdout", 600, MISTAKES / 600)
    assert sum(cost for _, cost in found.ledger) == pytest.approx(found.bound)
    assert "the error rate of this model is at most" in text(found) and found.posterior is None


def test_choices_beyond_any_float_are_still_paid():
    found = held_out(data=blobs(4000), choices=2**2000)
    nats = 2000 * math.log(2) + math.log(20)
    assert found.bound == pytest.approx(kl_inverse(found.empirical, nats / 4000))


def test_other_losses_get_the_kl_bound():
    p = classifier()(X).double().softmax(1)[range(600), Y].detach()
    nll, worst = float(-(0.9 * p + 0.1 / 3).log().mean()), math.log(30)
    found = held_out(loss="nll", smoothing=0.1)
    assert found.bound == pytest.approx(worst * kl_inverse(nll / worst, math.log(20) / 600))
    clipped = float(((classifier()(X).detach() - X).abs().mean(1) / 3).clamp_max(1).mean())
    found = held_out(data=(X, X), prior_data=blobs(9, 1)[0], loss="clipped", clip=3)
    assert found.bound == pytest.approx(kl_inverse(clipped, math.log(20) / 600))


def test_the_bound_fails_about_as_often_as_delta_allows():
    model, generator = nn.Linear(2, 1, bias=False), torch.Generator().manual_seed(0)
    model.weight.data = torch.ones(1, 2)  # It is at 45° to the truth, and so errs 1 time in 4.
    options = {"prior_data": None, "data_free": True, "delta": 0.5}
    samples = torch.randn(100, 200, 2, generator=generator)
    failures = sum(cp.certify(model, (x, x[:, 0] > 0), **options).bound < 0.25 for x in samples)
    assert 32 <= failures <= 62


def test_the_certified_model_is_a_copy_in_eval_mode():
    model = nn.Sequential(classifier(), nn.Dropout(0.9))
    found = held_out(model)
    assert model.training and not found.model.training
    nn.init.zeros_(model[0].weight)
    assert int((found.model(X).argmax(1) != Y).sum()) == MISTAKES == round(600 * found.empirical)


def test_a_half_precision_model_is_certified_as_it_is():
    model = classifier().bfloat16()
    model.bias.data += 300  # Now rounding decides many rows.
    mistakes = int((model(X.bfloat16()).argmax(1) != Y).sum())
    found = held_out(model)
    assert round(600 * found.empirical) == mistakes > MISTAKES + 10
    assert found.model.weight.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda: classifier().requires_grad_(False), {}),
        (lambda: classifier().double(), {}),
        (lambda: torch.jit.script(classifier()), {}),
        (lambda: Then(lambda z: z.softmax(1)), {}),
        (lambda: Then(lambda z: {"logits": z}), {}),
        (lambda: Then(lambda z: (None, z)), {"output": lambda out: out[1]}),
        (lambda: Then(lambda z: z.masked_fill(z < z.amax(1, True), -math.inf)), {}),
        (lambda: Then(lambda z: z.argmax(1)), {"loss": lambda labels, y: labels != y}),
    ],
)
def test_any_module_will_do(build, options):
    assert held_out(build(), **options).empirical == MISTAKES / 600


def test_a_module_from_torch_export_will_do():
    program = torch.export.export(classifier(), (X,), dynamic_shapes=[{0: torch.export.Dim("n")}])
    assert held_out(program.module()).empirical == MISTAKES / 600


def test_a_module_needs_no_parameters_and_may_squeeze():
    assert held_out(nn.Identity()).empirical == int((X.argmax(1) != Y).sum()) / 600
    found = held_out(Then(torch.squeeze), data=(X[:1], Y[:1]))
    assert (found.n, found.bound) == (1, pytest.approx(0.95))


def test_a_shuffled_loader_gives_the_same_certificate():
    loader = DataLoader(TensorDataset(X, Y), batch_size=7, shuffle=True)
    assert held_out(data=loader).record == held_out().record


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += len(x)
        return super().forward(x) + (self.calls > 700) * torch.arange(3)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Then(lambda z: z + 1e-3 * torch.randn_like(z)), {}, "from call to call"),
        (Then(lambda z: nn.functional.dropout(z, 0.1)), {}, "from call to call"),
        (Counting(3, 3), {}, "from call to call"),
        (Then(lambda z: z - z.mean(0)), {}, "rest of the batch"),
        (Then(lambda z: z.cumsum(0)), {}, "rest of the batch"),
        (nn.BatchNorm1d(3, track_running_stats=False), {}, "rest of the batch"),
        (Then(lambda z: (z, z)), {}, "output="),
        (Then(lambda z: z.argmax(1)), {}, "real logits"),
        (Then(lambda z: z.softmax(1)), {"loss": "nll"}, r"output=torch.log\."),
        (Then(lambda z: z.softmax(1)), {"abstain_below": 0.9}, r"output=torch.log\."),
        (Then(lambda z: z[:, 0].sigmoid()), {"data": (X, Y == 0)}, "output=torch.logit"),
        (nn.Linear(4, 3), {}, "cannot take the inputs"),
        (None, {"prior_data": (X[:40], Y[:40])}, "same inputs as a row of prior_data"),
        (None, {"prior_data": None}, "nothing says where the model comes from"),
        (None, {"prior_data": None, "pretrained_on": "a survey"}, "its checkpoint"),
        (None, {"loss": "average_error"}, "no average"),
        (None, {"likelihood": "poisson"}, "likelihood"),
        (None, {"method": "single_draw"}, "needs a posterior"),
        (None, {"lams": [1]}, "lams does not apply"),
        (None, {"draws": 9}, "draws does not apply"),
    ],
)
def test_what_would_be_false_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        held_out(model, **options)


def test_a_model_that_sees_its_padding_is_refused():
    class Mean(nn.Linear):
        def forward(self, x):
            return super().forward(x.mean(1))

    def padded(items):
        return pad_sequence([x for x, _ in items], True), torch.stack([y for _, y in items])

    rows = [(X[at : at + 1 + at % 4], Y[at]) for at in range(40)]
    loader = DataLoader(rows, 8, collate_fn=padded)
    with pytest.raises(ValueError, match="padding"):
        held_out(Mean(3, 3), loader, prior_data=None, data_free=True)


def test_a_download_must_still_be_its_checkpoint(tmp_path):
    model = classifier()
    torch.save(model.state_dict(), path := tmp_path / "old.pt")
    options = {"prior_data": None, "pretrained_on": "a survey", "checkpoint": path}
    assert "independent of a survey" in text(held_out(model, **options))
    model.bias.data += 0.01
    with pytest.raises(ValueError, match="does not hold the values of bias"):
        held_out(model, **options)


def exported(rows, function=lambda z: z):
    model = Then(function)
    model.shaped_by = row_hashes(rows)
    return model


def test_an_export_remembers_the_rows_that_shaped_it():
    for model in (exported(X[:3]), nn.Sequential(nn.Identity(), exported(X[:3]))):
        with pytest.raises(ValueError, match="3 of the 600 rows of data shaped this model"):
            held_out(model)
    assert held_out(exported(blobs(50, seed=1)[0])).bound == held_out().bound


def test_chance_repeats_pass_only_where_prior_data_explains_them():
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randint(4, (900, 3), generator=generator).float(), blobs(900)[1]
    options = {"data": (x[:600], y[:600]), "row_ids": np.split(np.arange(900), [600])}
    assert "taken as chance" in text(held_out(exported(x[600:]), prior_data=x[600:], **options))
    with pytest.raises(ValueError, match="shaped this model"):
        held_out(exported(x[600:]), prior_data=x[600:] + 0.5, **options)


def test_an_exported_regression_is_scored_by_its_mean():
    options = {"data": (X, X), "prior_data": blobs(9, 1)[0], "loss": "clipped", "clip": 3}
    served = exported(blobs(9, 1)[0], lambda z: (z, z.exp()))
    assert held_out(served, **options).bound == held_out(**options).bound
