"""Under `pretrained_on`, the values that the KL does not pay for are compared with a checkpoint."""

import copy
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from texts import distilbert, loader, sentences, with_lora
from torch import nn

import coldpac_utils as cp

X = torch.randn(30, 20, generator=torch.Generator().manual_seed(0))
SAMPLE, TEXTS = (X, torch.arange(30) % 2), loader(sentences(8), 4)


def certify(model, data=SAMPLE, subset="last_layer", prior_mean="zero", **options):
    posterior = cp.fit(model, data, structure="isotropic", subset=subset, prior_mean=prior_mean)
    options = {"prior_data": None, "pretrained_on": "old data", "draws": 8} | options
    return " ".join(str(cp.certify(posterior, data, **options)).split())


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(20, 30), nn.ReLU(), nn.Linear(30, 2))


@pytest.fixture
def file(model, tmp_path):
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_every_kind_of_checkpoint_gives_the_same_digest(model, file):
    renamed = {f"other.{name}": tensor for name, tensor in model.state_dict().items()}
    torch.save({"state_dict": renamed, "epoch": 3}, file.with_name("nested.ckpt"))
    weights = SimpleNamespace(get_state_dict=lambda progress: safetensors.torch.load_file(file))
    kinds = [file, str(file), file.parent, file.with_name("nested.ckpt"), weights, [file]]
    texts = [certify(model, checkpoint=kind) for kind in kinds]
    assert len({text.split("(digest ")[1][:16] for text in texts}) == 1
    model[2].bias.data += 1
    safetensors.torch.save_file(model.state_dict(), file)
    assert certify(model, checkpoint=file) != texts[0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_the_model_may_have_another_precision(dtype, model, file):
    assert "digest" in certify(model.to(dtype), checkpoint=file)


@pytest.mark.parametrize("options", [{}, {"data_free": True}, {"subset": "*", "prior_mean": "map"}])
def test_one_changed_weight_is_named(options, model, file):
    model[0].weight.data[3, 4] += 1e-4
    with pytest.raises(ValueError, match=r"0\.weight have changed since the checkpoint"):
        certify(model, checkpoint=file, **options)


def test_a_small_tensor_that_was_trained_further_is_no_new_one(model, file):
    model[0].bias.data += 0.01 * torch.randn(30)
    with pytest.raises(ValueError, match=r"0\.bias have changed since the checkpoint"):
        certify(model, checkpoint=file, data_free=True)


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "finetuned.safetensors"])
def test_weights_saved_beside_the_checkpoint_are_no_part_of_it(name, model, file):
    model[0].reset_parameters()
    safetensors.torch.save_file(model.state_dict(), file.with_name(name))
    with pytest.raises(ValueError, match=r"does not pay for 0\.weight"):
        certify(model, checkpoint=file.parent)


def test_a_new_frozen_layer_must_be_random_or_declared(model, file):
    model.insert(1, nn.Linear(30, 30))
    with pytest.raises(ValueError, match=r"1\.weight, 1\.bias, whose values the checkpoint lacks"):
        certify(model, checkpoint=file)
    assert "1.weight" in certify(model, checkpoint=file, data_free=True)
    assert "1.weight" in certify(model, checkpoint=file, subset=["1.*", "3.*"], prior_mean="map")


def test_bad_checkpoints_are_named(model, file):
    file.with_name("cut.safetensors").write_bytes(file.read_bytes()[:99])
    torch.save(model, file.with_name("pickled.pt"))
    for options, message in [
        ({}, "names none on the hub. Give checkpoint="),
        ({"checkpoint": model}, "not a Sequential"),
        ({"checkpoint": model.state_dict()}, "in memory"),
        ({"checkpoint": "missing.safetensors"}, "Found no file .* on disk. "),
        ({"checkpoint": file.with_name("cut.safetensors")}, "is damaged"),
        ({"checkpoint": file.with_name("pickled.pt")}, "more than tensors"),
        ({"checkpoint": file, "pretrained_on": None}, "needs pretrained_on"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            certify(model, **options)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The folder of the model "tiny/model" in a Hugging Face cache, with no network."""
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    repository = tmp_path / "cache" / "models--tiny--model"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    return snapshot


@pytest.fixture
def downloaded(hub):
    """The checkpoint has the encoder alone, so the last two layers are new."""
    model = distilbert(1).float()
    model.distilbert.save_pretrained(hub)
    model.config.name_or_path = "tiny/model"
    return model


def test_a_transformer_names_its_own_checkpoint(downloaded):
    assert "tiny/model (digest" in certify(downloaded, TEXTS, ["*classifier*"], "map")
    with pytest.raises(ValueError, match=r"does not pay for pre_classifier\.weight"):
        certify(downloaded, TEXTS)


def test_adapters_are_accounted_for_only_while_they_are_random(downloaded):
    model = with_lora(downloaded, task_type="SEQ_CLS")
    assert "tiny/model" in certify(model, TEXTS, None, copy.deepcopy(model))
    with pytest.raises(ValueError, match=r"does not pay for .*lora_A"):
        certify(model, TEXTS, ["*classifier*"])
    with pytest.raises(ValueError, match=r"does not pay for .*q_lin\.weight"):
        certify(model.merge_and_unload(), TEXTS, ["*classifier*"])


def test_a_folder_is_no_evidence_even_under_the_hubs_name(downloaded, tmp_path):
    downloaded.distilbert.embeddings.word_embeddings.weight.data *= 1.1
    posterior = cp.fit(downloaded, TEXTS, subset=["*classifier*"])
    downloaded.save_pretrained("tiny/model")
    with pytest.raises(ValueError, match=r"word_embeddings\.weight have changed"):
        cp.certify(posterior, TEXTS, prior_data=None, pretrained_on="old data")
    with pytest.raises(ValueError, match="Give checkpoint="):
        certify(downloaded, TEXTS, ["*classifier*"])


def test_the_name_survives_saving_and_a_missing_checkpoint_is_named(downloaded, hub, tmp_path):
    cp.fit(downloaded, TEXTS, subset=["*classifier*"]).save(tmp_path / "p")
    posterior, options = cp.load(tmp_path / "p", distilbert(1).float()), {"draws": 8}
    assert cp.certify(posterior, TEXTS, prior_data=None, pretrained_on="old", **options).n == 8
    (hub / "model.safetensors").unlink()
    with pytest.raises(ValueError, match="cache or on the hub"):
        cp.certify(posterior, TEXTS, prior_data=None, pretrained_on="old")


def test_a_timm_model_names_its_own_checkpoint(hub):
    import timm

    model, images = timm.create_model("test_resnet", num_classes=2), torch.randn(4, 3, 32, 32)
    model(images)
    model.pretrained_cfg["hf_hub_id"], data = "tiny/model", (images, torch.arange(4) % 2)
    safetensors.torch.save_file(model.state_dict(), hub / "model.safetensors")
    assert "tiny/model (digest" in certify(model, data)
    model(images)
    with pytest.raises(ValueError, match=r"running_mean"):
        certify(model, data)
