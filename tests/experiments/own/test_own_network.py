import sys

import pytest
import torch

from coldpac_utils.experiments.own.network import any_size_network, read_own_network
from coldpac_utils.models.pixels import Standardiser

IMAGES = torch.randn(5, 1, 4, 4, generator=torch.Generator().manual_seed(0))
LINEAR = "nn.Sequential(nn.Flatten(), nn.Linear(16, 3))"

ALWAYS = "class Always(nn.Dropout):\n  def forward(self, x): return nn.functional.dropout(x)"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def written(body=LINEAR, top="", arguments="", file="mine.py", function="build"):
        text = f"import torch\nfrom torch import nn\n{top}\ndef build({arguments}): return {body}\n"
        (tmp_path / file).write_text(text)
        return read_own_network(f"{tmp_path / file}:{function}", IMAGES, 3)

    return written


def weights(network, seed):
    return any_size_network(network.name, 1, 3, seed=seed)[1].weight


def test_the_name_follows_the_content_and_not_the_path(read):
    assert read().name == read(file="other name.py").name != read(top="# An edit.").name


def test_an_edit_to_an_imported_module_changes_the_name_and_the_network(read, tmp_path):
    found, path = {}, list(sys.path)
    for rate in (0.1, 0.2):
        (tmp_path / "my_layers.py").write_text(f"RATE = {rate}")
        network = read(f"nn.Sequential(nn.Dropout(RATE), {LINEAR})", "from my_layers import RATE")
        found[network.name] = any_size_network(network.name, 1, 3, seed=0)[0].p
    assert list(found.values()) == [0.1, 0.2] and sys.path == path


def test_loaded_weights_enter_the_name_and_are_not_fresh(read, tmp_path):
    top = f"""def loaded():
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.Linear(8, 3))
    model[1].weight.data = torch.load({str(tmp_path / "w.pt")!r})
    return model"""
    names = set()
    for shift in (0, 1):
        torch.save(torch.arange(128.0).view(8, 16) + shift, tmp_path / "w.pt")
        names.add((network := read("loaded()", top)).name)
        assert not network.is_fresh
    assert len(names) == 2 and read().is_fresh


def test_a_setting_from_elsewhere_changes_the_name(read, monkeypatch):
    top = "import os\nclass Scaled(nn.Module):\n  def forward(_, x): return x * int(os.getenv('K'))"
    names = set()
    for factor in "232":
        monkeypatch.setenv("K", factor)
        names.add(read(f"{LINEAR}.append(Scaled())", top).name)
    assert len(names) == 2


@pytest.mark.parametrize("place", ["model[1].bias.data", "model.shift"])
def test_any_tensor_that_may_come_from_the_data_is_not_fresh(read, place):
    top = f"def made():\n  model = {LINEAR}\n  {place} = torch.tensor([.1, .2, .7])\n  return model"
    assert not read("made()", top).is_fresh
    assert read(f"{LINEAR}.append(nn.BatchNorm1d(3))").is_fresh


def test_the_seed_decides_the_weights_of_a_lazy_layer_too(read):
    network = read("nn.Sequential(nn.Flatten(), nn.LazyLinear(classes))", arguments="classes, k=1")
    assert weights(network, 0).shape == (3, 16)
    assert torch.equal(weights(network, 0), weights(network, 0))
    assert not torch.equal(weights(network, 0), weights(network, 1))


def test_training_one_network_leaves_the_next_untrained(read):
    network = read("MODEL", f"MODEL = {LINEAR}")
    weights(network, 0).data.zero_()
    assert weights(network, 0).all() and network == read("MODEL", f"MODEL = {LINEAR}")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"function": ""}, "as mine.py:build"),
        ({"function": "make"}, "no function make"),
        ({"top": "1 +"}, "as it was imported .SyntaxError"),
        ({"top": "raise SystemExit(2)"}, "line 3, failed as it was imported.*__main__"),
        ({"arguments": "a, b"}, "needs 2 arguments"),
        ({"body": "nn.Liner()"}, "line 4, failed to build"),
        ({"body": "None"}, "gave NoneType"),
        ({"body": "nn.Conv2d(3, 3, 1)"}, "N × 1 × 4 × 4"),
        ({"body": LINEAR.replace("3", "10")}, r"gave \(5, 10\).*your 3 classes"),
        ({"body": f"{LINEAR}.append(nn.Softmax(1))"}, "Remove its final softmax"),
        ({"body": f"{LINEAR}.append(nn.Sigmoid())"}, "softmax or sigmoid"),
        ({"body": f"{LINEAR}.append(Always(0.5))", "top": ALWAYS}, "follow self.training"),
        ({"body": f"{LINEAR}.requires_grad_(False)"}, "trainable"),
        ({"body": f"torch.seed() and {LINEAR}"}, "other weights each time"),
    ],
)
def test_a_bad_network_is_refused_with_its_cure(read, fault, words):
    with pytest.raises(ValueError, match=words):
        read(**fault)


def test_a_constant_channel_is_only_centred():
    pixels = torch.stack([50 + 9 * IMAGES[:, 0], torch.full((5, 4, 4), 255)], 3).numpy()
    deviation, mean = torch.std_mean(
        Standardiser.of(pixels)(pixels, "cpu"), (0, 2, 3), correction=0
    )
    assert mean.abs().max() < 1e-6 and deviation.tolist() == pytest.approx([1, 0])
