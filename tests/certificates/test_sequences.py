"""Several inputs, output objects and padding, in `certify` and `fit_for_bound`."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from texts import Reader, collated, loader, padded, reader, sentences
from torch import nn
from torch.utils.data import DataLoader, IterableDataset
from zoo import Custom

import coldpac_utils as cp
from coldpac_utils.certificates import training
from coldpac_utils.network.batches import pieces

ROWS = sentences(23)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(ROWS)


FORMS = {
    "mapping": lambda: collated(ROWS, "mapping", length=9),
    "tuple": lambda: collated(ROWS, "tuple"),
    "ragged": lambda: loader(ROWS, 3),
    "ragged tuples, shuffled": lambda: loader(ROWS, 4, "tuple", shuffle=True, drop_last=True),
    "one by one": lambda: loader(ROWS, 1, "mapping"),
    "stream": lambda: loader(Stream(), 5),
}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(training, "_ROUNDS", 2)
    monkeypatch.setattr(training, "_FEWEST_STEPS", 2)
    monkeypatch.setattr(training, "_ROWS", 23)


@pytest.fixture(scope="module")
def posterior():
    return cp.fit(reader(), collated(ROWS), prior_var=0.5)


def certified(posterior, data, draws=23):
    """The loss is continuous, so it shows any change in the draws."""
    return cp.certify(posterior, data, prior_data=None, data_free=True, loss="nll", draws=draws)


@pytest.mark.parametrize("draws", [4, 40], ids=["groups", "a draw each"])
@pytest.mark.parametrize("form", FORMS)
def test_a_certificate_depends_on_neither_form_nor_padding(form, draws, posterior):
    found, plain = (certified(posterior, d, draws) for d in (FORMS[form](), collated(ROWS)))
    assert (found.n, found.draws) == (23, plain.draws)
    assert found.empirical == pytest.approx(plain.empirical, rel=1e-9)
    assert ("ignores padding" in str(found.assumptions)) == (form not in ("mapping", "tuple"))


@pytest.mark.parametrize("form", ["ragged", "stream"])
def test_data_too_large_for_memory_gives_the_same_certificate(form, posterior, monkeypatch):
    expected = certified(posterior, collated(ROWS), 4).empirical
    monkeypatch.setattr(pieces, "MOST_BYTES", 300)
    assert certified(posterior, FORMS[form](), 4).empirical == pytest.approx(expected, rel=1e-9)


def trained(data, model=None, **options):
    options = {"prior_var": 0.5, "epochs": 1, "batch_size": 8, "untrained": True} | options
    return cp.fit_for_bound(model or reader(), data, **options)


@pytest.mark.parametrize("form", ["tuple", "ragged", "ragged tuples, shuffled"])
def test_training_depends_on_neither_form_nor_padding(form):
    # In a Kronecker basis, Adam turns rounding into steps that add one number to all the logits.
    found, plain = (trained(d, structure="diagonal") for d in (FORMS[form](), collated(ROWS)))
    assert found.lam == plain.lam and found.kl() == pytest.approx(plain.kl(), rel=1e-9)
    torch.testing.assert_close(found.mean, plain.mean)


def test_output_picks_the_logits():
    found = trained(loader(ROWS), reader("scores"), output=lambda out: out.scores)
    plain = trained(loader(ROWS))
    assert certified(found, loader(ROWS)).bound == certified(plain, loader(ROWS)).bound


class Careless(Reader):
    def forward(self, input_ids, attention_mask):
        return super().forward(input_ids, torch.ones_like(attention_mask))


@pytest.mark.parametrize("form", ["ragged", "ragged tuples, shuffled", "stream"])
def test_a_model_that_sees_its_batchs_padding_is_refused(form):
    torch.manual_seed(0)
    posterior = cp.fit(Careless(), loader(ROWS, 1), structure="isotropic")
    with pytest.raises(ValueError, match="changes with the others in its batch"):
        certified(posterior, FORMS[form]())
    assert certified(posterior, loader(ROWS, form="tuple", length=6)).n == 23


def test_padding_without_a_mask_is_tried_too():
    def bag(pool):
        torch.manual_seed(0)
        embed = nn.Embedding(12, 3)
        return Custom(lambda m, x: pool(m.embed(x) * (x != 0)[..., None], 1), embed=embed)

    data = DataLoader(ROWS, 4, collate_fn=padded)
    assert certified(cp.fit(bag(torch.sum), data), data).n == 23
    with pytest.raises(ValueError, match="changes with the others in its batch"):
        certified(cp.fit(bag(torch.mean), data), data)


@pytest.mark.parametrize("augments", [False, True])
def test_a_stream_may_shuffle_and_pad_but_not_augment(augments):
    class Shuffled(IterableDataset):
        def __iter__(self):
            for ids, label in (ROWS[at] for at in torch.randperm(23)):
                yield ids[torch.randperm(len(ids))] if augments else ids, label

    def collate(rows):
        ids, y = padded(rows)
        return ids.where(ids != 0, 12), y

    torch.manual_seed(0)
    model = Custom(
        lambda m, x: (m.embed(x) * (x != 12)[..., None]).sum(1), embed=nn.Embedding(13, 3)
    )
    data = DataLoader(Shuffled(), 2, collate_fn=collate)
    with pytest.raises(ValueError, match="augments") if augments else nullcontext():
        assert certified(cp.fit(model, data), data).n == 23


def test_a_loader_that_centres_each_batch_is_refused():
    def collate(centred, rows):
        x, y = padded(rows, 6)
        return x - centred * x.float().mean(0), y

    posterior = cp.fit(nn.Linear(6, 3), collate(0, ROWS))
    assert certified(posterior, DataLoader(ROWS, 4, collate_fn=partial(collate, 0))).n == 23
    with pytest.raises(ValueError, match="changes with the others in its batch"):
        certified(posterior, DataLoader(ROWS, 4, collate_fn=partial(collate, 1)))
