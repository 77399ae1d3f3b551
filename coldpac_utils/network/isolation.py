"""Keeps the caller's global state out of our results, and our work out of that state."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from coldpac_utils.network.kernels import keep_freed_memory


@contextmanager
def preserved_random_state() -> Iterator[None]:
    """Put back the global generators, which loaders and user code advance."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def isolated() -> Iterator[None]:
    """Full float32, no autocast, no gradients, and the random state restored afterwards.

    TF32 and bfloat16 round more coarsely than a cold posterior's noise.
    """
    keep_freed_memory()
    backends = torch.backends
    with ExitStack() as stack:
        kernel: Any
        for kernel in (
            backends.cuda.matmul,
            backends.cudnn.conv,  # type: ignore[attr-defined]
            backends.cudnn.rnn,  # type: ignore[attr-defined]
            backends.mkldnn.matmul,  # type: ignore[attr-defined]
        ):
            stack.callback(setattr, kernel, "fp32_precision", kernel.fp32_precision)
            kernel.fp32_precision = "ieee"
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        stack.enter_context(preserved_random_state())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        yield


@contextmanager
def unfused(model: torch.nn.Module) -> Iterator[None]:
    """Turn off the fused attention and recurrent kernels, which lack some derivatives."""
    backends = torch.backends
    with ExitStack() as stack:
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
        backends.mha.set_fastpath_enabled(False)
        if any(isinstance(module, torch.nn.RNNBase) for module in model.modules()):
            for library in (backends.cudnn, backends.mkldnn):
                stack.callback(setattr, library, "enabled", library.enabled)
                library.enabled = False  # type: ignore[attr-defined]
        yield
