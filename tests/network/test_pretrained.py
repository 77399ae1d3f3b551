"""Models from transformers, peft and timm, as those libraries make them."""

import pytest
import torch
from texts import OnIds, distilbert, loader, padded, sentences, with_lora
from torch.testing import assert_close
from zoo import outputs_at

import coldpac_utils as cp
from coldpac_utils.network.batches.reading import Reading
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.frozen import cut_frozen_layers
from coldpac_utils.network.isolation import isolated

ROWS = sentences(8)


def is_shortened(posterior, data):
    with isolated():
        batches = checked_examples(posterior.network, Reading.of(data, "data").kept())
        return cut_frozen_layers(posterior.network, batches)[1] is not batches


def average_of_draws(model, posterior, x, draws=2):
    chosen = posterior.parameter_names
    for name, weight in getattr(model, "model", model).named_parameters():
        weight.requires_grad_(name in chosen)
    return sum(outputs_at(model, w, x).softmax(1) for w in posterior.sample(draws)) / draws


@pytest.mark.parametrize(
    ("build", "subset"),
    [
        (distilbert, "last_layer"),
        (distilbert, "*classifier*"),
        (distilbert, ["*layer.1.*", "classifier.*"]),
        (lambda: with_lora(distilbert(), layers_to_transform=[1], task_type="SEQ_CLS"), None),
    ],
)
def test_a_transformer_skips_its_frozen_layers_and_predicts_as_it_would_whole(build, subset):
    model = build()
    posterior = cp.fit(model, loader(ROWS), subset=subset, prior_var=0.1)
    assert is_shortened(posterior, loader(ROWS))
    expected = average_of_draws(OnIds(model), posterior, padded(ROWS)[0])
    assert_close(posterior.predict(loader(ROWS, 5), draws=2), expected)


def test_a_lora_posterior_loads_into_fresh_adapters(tmp_path):
    saved = cp.fit(with_lora(distilbert(1)), loader(ROWS), subset=["*lora_*"])
    saved.save(tmp_path / "p", include_frozen=False)
    loaded = cp.load(tmp_path / "p", with_lora(distilbert(1), init_lora_weights=True))
    assert torch.equal(*(each.predict(loader(ROWS), draws=2) for each in (loaded, saved)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet10t", {"channels": (4, 4, 4, 4), "stem_width": 4}),
        ("vit_tiny_patch16_224", {"img_size": 32, "embed_dim": 6, "depth": 1}),
    ],
)
def test_an_image_model_with_a_new_head(name, options):
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **options).double()
    x, y = torch.randn(6, 3, 32, 32).double(), torch.arange(6) % 3
    posterior = cp.fit(model, (x, y), subset="last_layer", prior_var=1.0)
    assert is_shortened(posterior, (x, y)) and "diagonal" not in repr(posterior)
    assert_close(posterior.predict(x, draws=2), average_of_draws(model, posterior, x))


def test_a_downloaded_model_with_adapters(tmp_path):
    import transformers

    name = "distilbert/distilbert-base-uncased"
    torch.manual_seed(0)
    try:
        tokenise = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, use_kernels=False
        )
    except OSError:
        pytest.skip("the Hugging Face hub cannot be reached")
    model = with_lora(model, layers_to_transform=[5]).eval()
    texts = ["fine", "a dull film", "a joy to watch", "no"]
    batch = tokenise(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    batch["labels"] = torch.tensor([1, 0, 1, 0])
    posterior = cp.fit(model, batch)
    cold = cp.sweep(posterior, batch, [1e10], draws=2, tempering="posterior")
    assert cold.nll[0] == pytest.approx(model(**batch).loss.item(), abs=1e-4)
    assert "diagonal" not in repr(posterior)
    posterior.save(tmp_path / "p", include_frozen=False)
    assert (tmp_path / "p").stat().st_size < 10**7
