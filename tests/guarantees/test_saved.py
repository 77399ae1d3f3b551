import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import texts
import torch
from certified import blobs, classifier, cost, fitted, held_out, single_draw
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import coldpac_utils as cp
from coldpac_utils.guarantees.certificate import Certificate

X, Y = blobs()
SITES = np.array(["Zürich", "Genève"] * 300)
VERSION_1 = Path(__file__).parents[1] / "records" / "certificates-v1"
KINDS = {
    "holdout": held_out,
    "abstaining": lambda: held_out(abstain_below=0.9, by="class"),
    "nll": lambda: held_out(loss="nll", smoothing=0.01),
    "single_draw": lambda: single_draw(lams=[0.1, 1], choices=2**80),
    "gibbs": lambda: cp.certify(fitted(), (X, Y), prior_data=None, draws=6000, method="catoni"),
}


@cache
def made(kind):
    return KINDS[kind]()


def model_of(found):
    model = classifier()
    if found.model is not None:
        model.load_state_dict(found.model.state_dict())
    return model


def reloaded(found, folder):
    found.save(folder / "c.json")
    return cp.load_certificate(folder / "c.json")


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_certificate_is_whole_and_passes(kind, tmp_path):
    saved = reloaded(found := made(kind), tmp_path)
    assert (saved.record, saved.bound, str(saved)) == (found.record, found.bound, str(found))
    saved.check(model_of(found), (X, Y))
    backwards = DataLoader(TensorDataset(X.flip(0).double(), Y.flip(0).int()), 7)
    reloaded(saved, tmp_path / "copy").check(model_of(found), backwards)


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_weight_or_row_is_noticed(kind, tmp_path):
    saved, model = reloaded(made(kind), tmp_path), model_of(made(kind))
    x, y = X.clone(), Y.clone()
    x[5, 0] = x[5, 0].nextafter(x.max())
    y[[0, 1]] = y[[1, 0]]
    for data, message in (((x, Y), "digest"), ((X, y), "digest"), ((X[1:], Y[1:]), "599 rows")):
        with pytest.raises(ValueError, match=message):
            saved.check(model, data)
    model.bias.data[0] = model.bias.data[0].nextafter(torch.tensor(9.0))
    with pytest.raises(ValueError, match="weights of model"):
        saved.check(model, (X, Y))


def with_first_group(**changes):
    def forged(record):
        first, *others = record.groups
        changed = {name: change(getattr(first, name)) for name, change in changes.items()}
        return replace(record, groups=(replace(first, **changed), *others))

    return forged


@pytest.mark.parametrize(
    ("kind", "forge", "message"),
    [
        ("holdout", with_first_group(empirical=lambda r: r - 1 / 600), "summed loss"),
        ("nll", with_first_group(empirical=lambda r: r * 0.99), "summed loss"),
        ("nll", lambda r: replace(r, loss=replace(r.loss, scale=1.0)), "scale"),
        ("nll", lambda r: replace(r, loss=replace(r.loss, binary=True)), "binary"),
        ("abstaining", with_first_group(answers=lambda n: n + 1), "answers|summed loss"),
        ("abstaining", with_first_group(n=lambda n: 2 * n), "rows"),
        ("single_draw", lambda r: replace(r, draw=replace(r.draw, log_ratio=1.0)), "ratio"),
        ("gibbs", lambda r: replace(r, posterior=replace(r.posterior, kl=9.0)), "KL"),
        ("gibbs", with_first_group(empirical=lambda r: r / 3), "loss on"),
    ],
)
def test_a_false_number_is_noticed_even_in_a_consistent_file(kind, forge, message, tmp_path):
    found = made(kind)
    saved = reloaded(Certificate.of(forge(found.record), posterior=found.posterior), tmp_path)
    with pytest.raises(ValueError, match=message):
        saved.check(model_of(found), (X, Y))


def test_other_code_with_the_same_weights_is_noticed(tmp_path):
    saved = reloaded(held_out(nn.Sequential(classifier(), nn.Identity())), tmp_path)
    with pytest.raises(ValueError, match="summed loss"):
        saved.check(nn.Sequential(classifier(), nn.Hardtanh()), (X, Y))


def test_a_function_and_labels_are_given_again(tmp_path):
    found = single_draw(loss=cost, by=SITES)
    saved, model = reloaded(found, tmp_path), model_of(found)
    saved.check(model, (X, Y), loss=cost, by=SITES)
    for options, message in (
        ({"by": SITES}, "again as loss="),
        ({"loss": cost}, "again as by="),
        ({"loss": cost, "by": SITES[::-1]}, "digest"),
        ({"loss": lambda o, y: cost(o, y) / 2, "by": SITES}, "summed loss"),
    ):
        with pytest.raises(ValueError, match=message):
            saved.check(model, (X, Y), **options)


def test_a_gibbs_certificate_takes_its_posterior_and_no_other(tmp_path):
    found = made("gibbs")
    saved = reloaded(found, tmp_path)
    saved.check(found.posterior, (X, Y))
    with pytest.raises(ValueError, match="KL"):
        saved.check(found.posterior.at(2), (X, Y))


def test_the_checkpoint_is_compared_if_it_is_given(tmp_path):
    torch.save(classifier().state_dict(), path := tmp_path / "old.pt")
    torch.save(nn.Linear(3, 3).state_dict(), other := tmp_path / "other.pt")
    saved = reloaded(held_out(prior_data=None, pretrained_on="a survey", checkpoint=path), tmp_path)
    saved.check(classifier(), (X, Y), checkpoint=path)
    with pytest.raises(ValueError, match="checkpoint"):
        saved.check(classifier(), (X, Y), checkpoint=other)


def test_the_posterior_beside_it_must_be_its_own_and_certifies_nothing_else(tmp_path):
    saved, beside = reloaded(made("single_draw"), tmp_path), tmp_path / "c.posterior.safetensors"
    assert sorted(tmp_path.iterdir()) == [tmp_path / "c.json", beside]
    with pytest.raises(ValueError, match="only to check it"):
        single_draw(cp.load(beside, classifier()))
    fitted().save(beside)
    with pytest.raises(ValueError, match="not the posterior that was saved"):
        saved.check(made("single_draw").model, (X, Y))
    beside.unlink()
    with pytest.raises(ValueError, match="saved beside"):
        saved.check(made("single_draw").model, (X, Y))


def test_no_row_or_hash_of_one_is_saved(tmp_path):
    rows = blobs(300, seed=1)
    posterior = cp.fit(classifier(), rows, prior_var="evidence")
    assert len(posterior.provenance.tuned_on) == 300
    single_draw(posterior, prior_data=rows).save(tmp_path / "c.json")
    tensors = safetensors.torch.load_file(tmp_path / "c.posterior.safetensors")
    assert max(tensor.numel() for tensor in tensors.values()) < 300
    assert len(json.loads((tmp_path / "c.json").read_text())["groups"]) == 1
    assert (tmp_path / "c.json").stat().st_size < 2500


def test_a_near_tie_may_fall_the_other_way(tmp_path):
    class Rounding(nn.Module):
        def __init__(self, error):
            super().__init__()
            self.error = error

        def forward(self, x):
            return x * torch.tensor([1, 1 + self.error, 1])

    x, y = X.clone(), Y.clone()
    x[:4, :2], y[:4] = x[:4, :1].abs() + 9, 0
    here, there = (held_out(Rounding(error), (x, y)) for error in (0, 1e-6))
    assert round(600 * (there.empirical - here.empirical)) == 4
    reloaded(here, tmp_path).check(Rounding(1e-6), (x, y))


def test_files_of_version_1_pass_with_other_kernels(tmp_path):
    # The processor's oldest instructions round otherwise than those that wrote the files.
    script = """
import safetensors.torch, torch
import coldpac_utils as cp
rows = safetensors.torch.load_file("rows.safetensors")
for name in ("holdout", "single_draw", "gibbs"):
    model = torch.nn.Linear(3, 3)
    model.load_state_dict(safetensors.torch.load_file(f"{name}.model.safetensors"))
    cp.load_certificate(f"{name}.json").check(model, (rows["x"], rows["y"]))
"""
    oldest = {"ATEN_CPU_CAPABILITY": "default", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2"}
    folder = shutil.copytree(VERSION_1, tmp_path / "moved")
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=os.environ | oldest, check=True)


@pytest.mark.parametrize("method", ["holdout", "single_draw", "maurer"])
def test_a_text_model_passes_however_its_rows_are_padded(method, tmp_path):
    model, rows = texts.reader(), texts.sentences(30)
    data, options = texts.loader(rows), {"prior_data": None, "data_free": True, "by": "class"}
    if method == "holdout":
        found = cp.certify(model, data, **options)
    else:
        found = cp.certify(
            cp.fit(model, data, prior_var=1.0), data, method=method, draws=9, **options
        )
    reloaded(found, tmp_path).check(found.model or model, texts.loader(rows, 7, length=9))
