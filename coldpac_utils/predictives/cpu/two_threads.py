"""Two threads that share the processor, for work made of many small kernels.

One such stream of work keeps the other cores waiting while Python runs, and at the end of every
kernel. Two streams, each on half of the cores, fill each other's gaps.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_worker = threading.local()
_CHANGING_CORES = threading.Lock()


def interruptible(steps: Iterable[Item]) -> Iterator[Item]:
    """For long work inside `overlapped`: ends it once the caller or the other thread has failed."""
    stop = getattr(_worker, "stop", None)
    for step in steps:
        if stop is not None and stop.is_set():
            raise CancelledError
        yield step


def _take_cores(share: int) -> None:
    """Give this thread its share of the cores, and leave the default for new threads as it was."""
    # Each thread reads the default when it first uses torch, and setting a count changes it.
    with _CHANGING_CORES, ThreadPoolExecutor(1) as other:
        default = other.submit(torch.get_num_threads).result()
        torch.get_num_threads()  # Later, that first use would undo the next line.
        torch.set_num_threads(share)
        other.submit(torch.set_num_threads, default).result()


def overlapped(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`work` on each item, without gradients. Only one thread at a time advances `items`."""
    threads = torch.get_num_threads()
    # Only OpenMP lets each thread have its own share of the cores.
    if threads < 2 or not torch.backends.openmp.is_available():
        return [work(item) for item in items]
    numbered, results = enumerate(items), {}
    lock, stop = threading.Lock(), threading.Event()

    def drain(share: int) -> None:
        _worker.stop = stop
        _take_cores(share)
        try:
            with torch.no_grad():
                while not stop.is_set():
                    with lock:
                        taken = next(numbered, None)
                    if taken is None:
                        return
                    results[taken[0]] = work(taken[1])
        except BaseException as error:
            cancelled = isinstance(error, CancelledError) and stop.is_set()
            stop.set()
            if not cancelled:
                raise

    with ThreadPoolExecutor(2, "coldpac") as pool:
        try:
            for future in [pool.submit(drain, (threads + extra) // 2) for extra in (0, 1)]:
                future.result()
        finally:
            stop.set()  # An interrupt should not have to wait for all the items.
    return [results[index] for index in range(len(results))]
