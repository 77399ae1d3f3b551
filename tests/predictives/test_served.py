"""Exported posteriors, saved samples, and what a posterior prepares only once."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from texts import collated, distilbert, sentences, with_lora
from torch import nn
from zoo import MODELS, case, mlp

import coldpac_utils as cp
from coldpac_utils.network import network
from coldpac_utils.posteriors import model_file


@pytest.mark.parametrize("name", MODELS)
def test_an_export_gives_the_log_of_what_predict_does(name):
    model, x, y = case(name)
    posterior = cp.fit(model, (x, y), structure="isotropic")
    served = posterior.export(12, seed=3).train()
    torch.testing.assert_close(served(x).exp(), posterior.predict(x, draws=12, seed=3))


def counted(rows):
    model, x, y = case("mlp", dtype=torch.float32)
    model[0].register_forward_pre_hook(lambda _, args: rows.append(len(args[0])))
    return cp.fit(model, (x, y), subset="last_layer"), x


def test_the_trunk_runs_once_and_a_second_call_copies_nothing(monkeypatch):
    posterior, x = counted(rows := [])
    served, first = posterior.export(50), posterior.predict(x[:1])
    monkeypatch.setattr(network, "private_copy", None)
    for call in (served, posterior.predict, posterior.at(5).predict):
        rows.clear()
        call(x[:1])
        assert rows == [1]
    assert torch.equal(posterior.predict(x[:1]), first)
    assert not torch.equal(posterior.predict(x[:1], seed=1), first)


def test_threads_share_a_posterior_and_its_export():
    posterior, x = counted([])
    served = posterior.export(5)

    def work(at):
        return posterior.at(1 + at % 3).predict(x[at % 9 :], draws=5), served(x[at % 9 :])

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, range(40)))
    torch.testing.assert_close(found, list(map(work, range(40))))


def test_a_prepared_posterior_and_its_export_can_be_copied():
    model, x, y = case("mlp")
    posterior = cp.fit(model, (x, y), subset="last_layer")
    expected, served = posterior.predict(x), posterior.export()
    for twin in (copy.deepcopy, lambda given: pickle.loads(pickle.dumps(given))):
        torch.testing.assert_close(twin(posterior).predict(x), expected)
        torch.testing.assert_close(twin(served)(x).exp(), expected)


def ensemble():
    """Its members differ in their BatchNorm statistics too."""
    _, x, y = case("normalised", dtype=torch.float32)
    members = [MODELS["normalised"][0]() for _ in range(3)]
    for at, member in enumerate(members):
        member(x + at)
    return cp.from_samples(members[0], {1: members, 4: members[:2]}, data=(x, y)), members, x


def test_exported_programs_run_where_coldpac_cannot_be_imported(tmp_path):
    samples, members, x = ensemble()
    expected = torch.stack([member.eval()(x).softmax(1) for member in members]).mean(0)
    torch.testing.assert_close(samples.export()(x).exp(), expected)
    regression = cp.fit(mlp(), (x, x[:, :3]), "regression")
    texts, labels = collated(sentences(), "mapping")
    adapted = cp.fit(with_lora(distilbert(1)), (texts, labels), structure="isotropic")
    free = {"dynamic_shapes": ({0: torch.export.Dim("rows")},)}
    head = cp.fit(distilbert(1), (texts, labels), subset="last_layer").export(50)
    shapes = torch.export.ShapesCollection()
    for part in texts.values():
        shapes[part] = {0: torch.export.Dim.DYNAMIC}
    graph = torch.export.export(head, (), texts, dynamic_shapes=shapes).graph
    assert str(graph).count("aten.embedding.") == 2  # One for the words, and one for their places.
    cases = [
        (samples.export(), (x,), {}, free, (x[:5],)),
        (regression.export(12), (x,), {}, free, (x[:5],)),
        (adapted.export(3), (), texts, {}, ()),
    ]
    for at, (served, args, named, options, other) in enumerate(cases):
        torch.export.save(
            torch.export.export(served, args, named, **options), tmp_path / f"{at}.pt2"
        )
        torch.save((other, named, served(*other, **named)), tmp_path / f"{at}.pt")
    script = """
import sys, torch
sys.modules["coldpac_utils"] = None
for at in range(3):
    args, named, expected = torch.load(f"{at}.pt")
    torch.testing.assert_close(torch.export.load(f"{at}.pt2").module()(*args, **named), expected)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("most_copied", [0, 2**28], ids=["mapped", "in memory"])
def test_samples_load_with_their_diagnostics(most_copied, tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "_MOST_COPIED", most_copied)
    samples, _, x = ensemble()
    samples.at(4).save(tmp_path / "s")
    loaded, data = cp.load(tmp_path / "s", MODELS["normalised"][0]()), (x, torch.arange(9) % 3)
    assert repr(loaded) == repr(samples.at(4)) and loaded.diagnostics.equals(samples.diagnostics)
    assert cp.sweep(loaded, data, [1, 4]).equals(cp.sweep(samples, data, [1, 4]))
    assert (loaded.export().shaped_by == samples.shaped_by).all() and len(samples.shaped_by) == 9


def test_damaged_samples_and_other_models_are_refused(tmp_path):
    cp.from_samples(mlp(), {1: [mlp(), mlp()]}).save(path := tmp_path / "s")
    with pytest.raises(ValueError, match="does not match"):
        cp.load(path, mlp(4))
    with pytest.raises(ValueError, match="computes something else"):
        cp.load(path, nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 3)))
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    with pytest.raises(ValueError, match="not a whole"):
        cp.load(path, mlp())
