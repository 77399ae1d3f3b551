"""Seeds for code that would draw from torch's global generators."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import get_worker_info

_SAMPLERS = {
    *("rand", "randn", "randint", "randperm", "bernoulli", "multinomial", "normal", "poisson"),
    *("rand_like", "randn_like", "randint_like", "uniform_", "normal_", "random_", "bernoulli_"),
    *("exponential_", "geometric_", "cauchy_", "log_normal_", "kaiming_uniform_"),
    *("_standard_gamma", "_sample_dirichlet", "binomial"),
}


class PrivateGenerator(TorchFunctionMode):
    """Within it, this thread's draws on the CPU come from a generator of their own.

    Other threads keep the global generator, and it does not move.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        samples = getattr(func, "__name__", None) in _SAMPLERS and kwargs.get("generator") is None
        # A loader's forked workers inherit this mode, but have been seeded apart.
        if samples and _on_cpu(args, kwargs) and get_worker_info() is None:
            kwargs = kwargs | {"generator": self.generator}
        return func(*args, **kwargs)


def _on_cpu(args: Any, kwargs: dict[str, Any]) -> bool:
    devices = (each.device for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor))
    device = kwargs.get("device") or next(devices, None) or torch.get_default_device()
    return torch.device(device).type == "cpu"


@contextmanager
def seeded(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed the CPU's generator and the device's, and put both back afterwards.

    Dropout takes no other generator. Every thread shares these, so only the studies use this.
    """
    device = torch.device(device)
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        torch.default_generator.manual_seed(seed)
        if others:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
