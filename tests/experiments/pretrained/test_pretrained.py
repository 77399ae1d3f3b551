import dataclasses
import itertools

import numpy as np
import pytest
import torch

from coldpac_utils.certificates import training
from coldpac_utils.data import load_images
from coldpac_utils.experiments import pretrained, tight
from coldpac_utils.experiments.certified import shown_rows
from coldpac_utils.experiments.pretrained import features, protocol, summary
from coldpac_utils.experiments.pretrained.inputs import sentence_loaders
from coldpac_utils.files import book_root
from coldpac_utils.models import pretrained as backbones
from coldpac_utils.models.sentences import pooled
from coldpac_utils.runs import run
from coldpac_utils.runs.units import Context

transformers = pytest.importorskip("transformers")
FILLERS = [f"w{number}" for number in range(20)]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "it", "was", ".", "bad", "good", *FILLERS]


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    """The folder of a tiny DistilBERT, with made-up sentences where SST-2 would be."""
    rng, folder = np.random.default_rng(0), str(tmp_path / "encoder")
    for split, count in (("train", 200), ("test", 40)):
        lines = [
            " ".join([*[WORDS[8 + label]] * 3, *rng.choice(FILLERS, rng.integers(4, 8))])
            + f"\t{label}\n"
            for label in rng.integers(2, size=count)
        ]
        (tmp_path / f"sst2_{split}.tsv").write_text("".join([*lines, lines[0]]))
    config = transformers.DistilBertConfig(
        vocab_size=len(WORDS), n_layers=2, n_heads=2, dim=16, hidden_dim=16, initializer_range=0.3
    )
    torch.manual_seed(0)
    transformers.DistilBertModel(config).save_pretrained(folder)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    transformers.DistilBertTokenizer(vocab=vocabulary).save_pretrained(folder)
    monkeypatch.setenv("COLDPAC_DATA", str(tmp_path))
    monkeypatch.setitem(protocol.PRETRAINED_ON, folder, "nothing")
    monkeypatch.setattr(training, "_FEWEST_STEPS", 5)
    return folder


def on(encoder, unit, **changes):
    config = unit.config | {"backbone": encoder} | changes
    needs = tuple(on(encoder, need) for need in unit.needs)
    return dataclasses.replace(unit, config=config, needs=needs)


def route(name):
    [unit] = [u for u in pretrained.units("gpu", ["sst2"]) if u.config.get("route") == name]
    return unit


@pytest.mark.parametrize(("name", "weights"), [("head", 34), ("lora", 34 + 4 * 4 * 16)])
def test_a_route_certifies_each_sentence_once_and_pays_its_code(encoder, name, weights):
    unit = on(encoder, route(name), passes=2, epochs=1)
    if name == "head":
        unit = dataclasses.replace(unit, config=unit.config | {"single_draws": 3})
    [row] = run([unit], live=True)["certificates"].itertuples()
    assert (row.n, row.test_rows, row.weights, row.prior) == (200, 41, weights, "pretrained")
    # The prior variance of each parameter costs over a hundred choices, learned or stated.
    assert row.choices > protocol.choices(unit.config, 0) * 100 ** (2 if name == "head" else 6)
    assert row.empirical < 0.4 and row.test_error < row.bound


@pytest.mark.parametrize("name", ["head", "prompted_head"])
def test_features_are_those_of_each_sentence_alone(encoder, name):
    model, tokens = backbones.backbone(encoder), transformers.AutoTokenizer.from_pretrained(encoder)
    loader = sentence_loaders(on(encoder, route(name)))["test"]
    batch = next(iter(loader))
    found = pooled(model, batch["input_ids"], batch["attention_mask"], batch["read"])
    for row, (text, _) in zip(found, loader.dataset, strict=True):
        alone = tokens(text + " it was [MASK] ." * (name != "head"), return_tensors="pt")
        [states] = model(alone["input_ids"]).last_hidden_state
        expected = states.mean(0) if name == "head" else states[-3]
        torch.testing.assert_close(row, expected)


def test_a_prompt_outside_the_vocabulary_is_not_paid_for(encoder):
    with pytest.raises(ValueError, match="vocabulary"):
        sentence_loaders(on(encoder, route("head"), prompt=["superb"]))


def test_the_shares_of_all_sentence_routes_fit_in_delta():
    def share(words, blocks):
        options = {"length": 0, "rank": 0, "halvings": 0, "blocks": blocks, "prompt": [""] * words}
        routes = 64 * (16 * 8 if blocks else 1) * 30_522**words
        return routes / 2 ** protocol.code_bits(options)

    assert 0.9 < sum(itertools.starmap(share, itertools.product(range(40), range(8)))) < 1


@pytest.mark.parametrize("change", [{"length": 64}, {"length": 0.5}, {"rank": 16}, {"blocks": 8}])
def test_a_choice_outside_the_code_is_refused(change):
    with pytest.raises(ValueError, match="code"):
        protocol.choices(route("prompted_lora").config | change, 0)


def test_seeds_and_profiles_that_share_images_share_their_features():
    wanted = pretrained.units("gpu", ["cifar10"], [0, 1]) + pretrained.units("paper", ["cifar10"])
    assert len({unit for unit in wanted if unit.stage == "features"}) == 1


def test_the_shares_of_all_image_routes_fit_in_delta():
    assert 64 * 512 * 2.0 ** -protocol.code_bits({"length": 10, "pixels": 224}) <= 1


def test_interrupted_features_go_on_from_the_last_finished_part(tmp_path, monkeypatch):
    seen = []

    def flattened(model, images, pixels):
        seen.append(len(images))
        if sum(seen) > 1200 and interrupting:
            raise KeyboardInterrupt
        return torch.tensor(images).flatten(1).float()

    monkeypatch.setattr(features, "_IMAGES_A_CHECKPOINT", 500)
    monkeypatch.setattr(backbones, "backbone", lambda name: torch.nn.Module())
    monkeypatch.setattr(backbones, "image_features", flattened)
    unit = on("any", pretrained.units("quick")[0], test_images=5)
    context, interrupting = Context("cpu", (), tmp_path), True
    with pytest.raises(KeyboardInterrupt):
        features.compute(unit, context)
    seen, interrupting = [], False
    found = features.compute(unit, context).weights["train"]
    images = load_images("digits").x_train
    assert sum(seen) == len(images) - 1000 + 5
    assert found.tolist() == images.reshape(len(images), -1).tolist()


def test_the_readme_repeats_the_heads_certificates():
    readme = (book_root() / "README.md").read_text(encoding="utf-8")
    heads = summary.table(pretrained.stored_results()).query("route == 'head'")
    assert set(heads.study) == {"cifar10", "cifar100", "sst2"}
    for row in heads.itertuples():
        assert f"| {row.n:,} | {row.single_bound:.3f} | {row.single_holdout:.3f} |" in readme


def test_the_chapters_text_is_true_of_the_stored_run():
    stored = pretrained.stored_results()
    rows, said = shown_rows(stored), summary.numbers(stored, tight.stored_results())
    heads, text = rows.query("route == 'head'"), rows.loc["sst2"]
    assert (heads.single_holdout < heads.single_bound).all()
    assert (heads.single_bound < heads.bound).all()
    assert abs(said["prompts"] - said["single_cifar10"]) < 0.01
    assert said["single_cifar10"] < said["transfer"] < said["scratch"]
    assert said["many_kl"] > 4 * said["cifar_kl"]
    assert said["many_error"] < said["single_cifar100"] / 2
    assert text.bound.idxmin() == "head" and text.bound["lora"] < 0.5 < text.bound["prompted_lora"]
    assert text.empirical["prompted_head"] > text.empirical["head"] > text.bound["head"] / 2
    assert abs(text.empirical["lora"] - text.empirical["head"]) < 0.01
    assert text.kl["lora"] > text.kl["head"]
