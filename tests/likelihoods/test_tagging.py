"""A label for each token or pixel, with Hugging Face's models as they are."""

from functools import partial

import pytest
import torch
import transformers
from texts import WORDS, sentences
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

import coldpac_utils as cp

ROWS = [ids for ids, _ in sentences(9)]


def tagger():
    torch.manual_seed(0)
    sizes = {"vocab_size": WORDS, "dim": 4, "hidden_dim": 6, "n_layers": 1, "n_heads": 2}
    config = transformers.DistilBertConfig(**sizes, num_labels=3, initializer_range=0.5)
    return transformers.DistilBertForTokenClassification(config).double().eval()


def language_model(words=WORDS):
    torch.manual_seed(0)
    sizes = {"vocab_size": words, "n_embd": 4, "n_layer": 1, "n_head": 2, "n_positions": 16}
    config = transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).double().eval()


def collated(rows, classes):
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    labels = (ids % classes).where(ids != 0, -100)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


@pytest.mark.parametrize(
    ("build", "classes", "subset"),
    [(tagger, 3, "last_layer"), (tagger, 3, "*lin*"), (language_model, WORDS, "*mlp*")],
)
def test_the_nll_is_the_models_own_loss_however_the_rows_are_batched(build, classes, subset):
    model, whole = build(), collated(ROWS, classes)
    ragged = DataLoader(ROWS, 2, collate_fn=partial(collated, classes=classes))
    posteriors = [cp.fit(model, data, subset=subset) for data in (whole, ragged)]
    assert posteriors[0].kl() == pytest.approx(posteriors[1].kl())
    for kind in ("sampled", "linearised"):
        tables = [cp.sweep(posteriors[0], data, [1], 3, kind) for data in (whole, ragged)]
        assert tables[0].nll[0] == pytest.approx(tables[1].nll[0])
        assert tables[1].attrs["map"]["nll"] == pytest.approx(model(**whole).loss.item(), rel=1e-6)
    options = {"prior_data": None, "data_free": True, "loss": "nll", "draws": 4}
    found = [cp.certify(posteriors[0], data, **options) for data in (whole, ragged)]
    assert found[0].n == 9 and found[0].empirical == pytest.approx(found[1].empirical)
    real = whole["attention_mask"] == 1
    torch.testing.assert_close(*(posteriors[0].predict(d, draws=3)[real] for d in (whole, ragged)))


def test_labels_that_are_already_the_next_tokens_are_not_shifted_again():
    model, ids = language_model(), torch.randint(WORDS, (6, 5))
    posterior = cp.fit(model, (ids[:, :-1], ids[:, 1:]), subset="*ln_f*")
    assert posterior.summed_nll / 24 == pytest.approx(model(ids, labels=ids).loss.item(), rel=1e-6)


class Largest(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_floating_point():
            self.size = max(self.size, result.numel())
        return result


def test_no_tensor_grows_with_the_square_of_the_vocabulary():
    model, ids = language_model(3000), torch.randint(3000, (4, 8))
    with Largest() as largest:
        posterior = cp.fit(model, (ids, ids), structure="diagonal", subset="*ln_f*")
        cp.sweep(posterior, (ids, ids), [1], 2)
    assert posterior.mc_samples == 1 and 4 * 8 * 3000 <= largest.size < 3000**2


def test_pixels_need_their_classes_last():
    model, data = nn.Conv2d(1, 3, 1), (torch.randn(5, 1, 4, 2), torch.randint(3, (5, 4, 2)))
    with pytest.raises(ValueError, match=r"movedim\(1, -1\)"):
        cp.fit(model, data)
    posterior = cp.fit(model, data, output=lambda out: out.movedim(1, -1))
    expected = nn.functional.cross_entropy(model(data[0]), data[1], reduction="sum")
    assert posterior.summed_nll == pytest.approx(expected.item())


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (torch.zeros(9), "pool or select"),
        (torch.zeros(9, 7), "not those of the labels"),
        (torch.full((9, 6), -100), "none of them counts"),
        (torch.full((9, 6), 3), "has 3 classes"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(ValueError, match=message):
        cp.fit(tagger(), collated(ROWS, 3) | {"labels": labels})


def test_a_plain_language_model_is_certified_on_its_next_tokens():
    model, ragged = (
        language_model(),
        DataLoader(ROWS, 2, collate_fn=partial(collated, classes=WORDS)),
    )
    wrong = [(model(ids[None]).logits[0, :-1].argmax(1) != ids[1:]).double().mean() for ids in ROWS]

    def share(logits, y):
        return ((logits.argmax(-1) != y) & (y != -100)).sum(1) / (y != -100).sum(1)

    for loss in ("error", share):
        found = cp.certify(model, ragged, prior_data=None, data_free=True, loss=loss)
        assert found.empirical == pytest.approx(torch.stack(wrong).mean().item())
