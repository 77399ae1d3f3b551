import pytest
import torch

from coldpac_utils.runs.devices import resolve_device


def pretend(monkeypatch, *, gpus, mps):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)


@pytest.mark.parametrize(
    ("gpus", "mps", "expected"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_takes_cuda_then_mps_then_the_cpu(monkeypatch, gpus, mps, expected):
    pretend(monkeypatch, gpus=gpus, mps=mps)
    assert resolve_device("auto") == expected


@pytest.mark.parametrize("missing", ["cuda:1", "mps"])
def test_a_missing_device_lists_those_present(monkeypatch, missing):
    pretend(monkeypatch, gpus=1, mps=False)
    assert resolve_device("cuda:0") == "cuda:0"
    with pytest.raises(ValueError, match=r"choose from auto, cuda, cuda:0, cpu$"):
        resolve_device(missing)
