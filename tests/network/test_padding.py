"""A model whose output depends on its padding is refused on every route, and no other is."""

from functools import partial

import pytest
import torch
from texts import Reader, collated, loader, padded, reader, sentences
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader
from zoo import Custom

import coldpac_utils as cp

ROWS = sentences(24)
refused = partial(pytest.raises, ValueError, match="changes with .* its padding")


class Careless(Reader):
    def forward(self, input_ids, attention_mask):
        return super().forward(input_ids, torch.ones_like(attention_mask))


FORMS = {
    "padded by a loader": lambda: loader(ROWS, 4, "tuple"),
    "already padded": lambda: collated(ROWS),
    "ready-made batches": lambda: DataLoader([collated(ROWS[:5]), collated(ROWS[5:])], None),
    "a batch sampler": lambda: DataLoader(
        ROWS, batch_sampler=[range(5), range(5, 24)], collate_fn=partial(collated, form="tuple")
    ),
}


def unpadded(model):
    return cp.fit(model, loader(ROWS, 1), structure="isotropic")


def samples(model):
    return cp.from_samples(model, {1.0: unpadded(model).sample(4)})


ROUTES = {
    "fit": cp.fit,
    "last layer": partial(cp.fit, subset="last_layer"),
    "fit_for_bound": cp.fit_for_bound,
    "hmc": lambda model, data: cp.hmc(model, data, [1.0]),
    "diagnose": lambda model, data: cp.diagnose(model, loader(sentences(40)[30:], 1), data),
    "sweep": lambda model, data: cp.sweep(unpadded(model), data, [1.0]),
    "predict": lambda model, data: unpadded(model).predict(data),
    "uncertainty": lambda model, data: unpadded(model).uncertainty(data),
    "sweep of samples": lambda model, data: cp.sweep(samples(model), data, [1.0]),
    "predict of samples": lambda model, data: samples(model).predict(data),
    "certify": lambda model, data: cp.certify(
        unpadded(model), data, prior_data=None, data_free=True
    ),
}


@pytest.mark.parametrize("form", ["padded by a loader", "already padded"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_refuses(route, form):
    with refused():
        ROUTES[route](Careless(), FORMS[form]())


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_tried_even_under_a_head_of_zeros(form):
    model = Careless()
    nn.init.zeros_(model.head.weight)
    with refused():
        cp.fit(model, FORMS[form](), subset="last_layer")
    assert_close(*(unpadded(reader()).predict(d) for d in (FORMS[form](), loader(ROWS, 1))))


def test_gpt2_padded_on_the_left_needs_its_positions():
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": 12, "n_embd": 8, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    options = {"subset": ["*ln_f*"], "output": lambda out: out.logits[:, -1, :3]}
    posterior = cp.fit(transformers.GPT2LMHeadModel(config), loader(ROWS, 1), **options)
    ids = nn.utils.rnn.pad_sequence([ids for ids, _ in ROWS], True, padding_side="left")
    x = {"input_ids": ids, "attention_mask": (ids > 0).long()}
    with refused():
        posterior.predict(x, draws=2)
    x["position_ids"] = (x["attention_mask"].cumsum(1) - 1).clamp_min(0)
    assert_close(*(posterior.predict(each, draws=2) for each in (x, loader(ROWS, 1))))


def test_another_input_of_the_same_length_is_not_taken_for_padding():
    class WithFeatures(Reader):
        def forward(self, features, **text):
            return super().forward(**text).logits * features.sum(1, keepdim=True)

    data = collated(ROWS)
    assert cp.fit(WithFeatures(), data | {"features": torch.rand(data["input_ids"].shape)}).size


def test_a_loader_may_augment_and_a_model_may_need_one_length():
    def noisy(rows):
        x, y = padded(rows, 6)
        return x + torch.randn(x.shape), y

    class Flat(Custom):
        def forward(self, input_ids, attention_mask):
            return self.head(input_ids.float())

    assert cp.fit(nn.Linear(6, 3), DataLoader(ROWS, 4, collate_fn=noisy)).size == 21
    assert cp.fit(Flat(None, head=nn.Linear(6, 3)), collated(ROWS, length=6)).size == 21
