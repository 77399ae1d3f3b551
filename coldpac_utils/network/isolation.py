"""Keeps the caller's torch settings out of our results, and our work out of those settings."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from coldpac_utils.guest import alone, no_new_filters
from coldpac_utils.network.kernels import keep_freed_memory


class _FullFloat32:
    """Turns off TF32 and bfloat16 kernels from the first thread's entry to the last one's exit.

    These switches belong to the whole process, so they are touched only if they are on.
    """

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._changed: list[tuple[Any, str]] = []

    def __enter__(self) -> None:
        backends: Any = torch.backends
        switches = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
        if torch.cuda.is_initialized():
            switches += [backends.cudnn, backends.cuda.matmul]
            switches += [backends.cudnn.conv, backends.cudnn.rnn]
        with self._lock:
            self._calls += 1
            if not any(map(_is_reduced, switches)):
                return
            # A switch that follows its parent stops doing so once it is set. So parents go first,
            # and a child is set only if it has not followed.
            for switch in (backends, *switches):
                if _is_reduced(switch) or (switch is backends and switch.fp32_precision == "none"):
                    self._changed.append((switch, switch.fp32_precision))
                    switch.fp32_precision = "ieee"

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._calls -= 1
            while self._changed and not self._calls:
                switch, before = self._changed.pop()
                if switch.fp32_precision == "ieee":  # Otherwise the user has chosen anew.
                    switch.fp32_precision = before


def _is_reduced(switch: Any) -> bool:
    return switch.fp32_precision not in ("none", "ieee")


_FULL_FLOAT32 = _FullFloat32()


@contextmanager
def _unmoved_generators() -> Iterator[None]:
    """Undo what the user's own model or Dataset drew from the global generators.

    Beside another thread we leave them, since rewinding would make that thread's numbers repeat.
    """
    if not alone():
        yield
        return
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        if alone():
            random.setstate(python)
            np.random.set_state(numpy)
            torch.set_rng_state(cpu)
            torch.cuda.set_rng_state_all(gpus)


@contextmanager
def isolated() -> Iterator[None]:
    """Full float32, no autocast and no gradients. Every public call that runs a model enters it.

    TF32 and bfloat16 round more coarsely than a cold posterior's noise.
    """
    keep_freed_memory()
    with ExitStack() as stack:
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        for context in (_FULL_FLOAT32, _unmoved_generators(), no_new_filters()):
            stack.enter_context(context)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        yield
