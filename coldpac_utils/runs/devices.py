"""Choosing the device. torch loads only when the answer depends on it."""

import re


def check_device_name(device: object) -> str:
    """Return ``device`` if it is well formed, whether or not this machine has it."""
    if not (isinstance(device, str) and re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9]\d*))?", device)):
        raise ValueError(f"Unknown device {device!r}; choose from auto, cpu, cuda, cuda:N, mps")
    return device


def resolve_device(device: str = "auto") -> str:
    """Return a device that exists. ``"auto"`` takes CUDA, then MPS, then the CPU."""
    if check_device_name(device) == "cpu":
        return device
    import torch

    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    present = ["cuda", *gpus] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if device == "auto":
        return present[0]
    if device not in present:
        raise ValueError(
            f"PyTorch finds no device {device!r} here; choose from auto, {', '.join(present)}"
        )
    return device
