"""Two threads that share the processor, for work made of many small kernels.

One such stream of work keeps the other cores waiting while Python runs, and at the end of every
kernel. Two streams, each on half of the cores, fill each other's gaps.
"""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_worker = threading.local()


def interruptible(steps: Iterable[Item]) -> Iterator[Item]:
    """For long work inside `overlapped`: ends it once the caller or the other thread has failed."""
    stop = getattr(_worker, "stop", None)
    for step in steps:
        if stop is not None and stop.is_set():
            raise CancelledError
        yield step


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
        with lock:
            torch.get_num_threads()  # a thread's first use of torch would undo the next line
            torch.set_num_threads(share)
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

    try:
        # Threads that catch warnings at the same time can each put back the other's filters.
        with warnings.catch_warnings(), ThreadPoolExecutor(2, "coldpac") as pool:
            try:
                for future in [pool.submit(drain, (threads + extra) // 2) for extra in (0, 1)]:
                    future.result()
            finally:
                stop.set()  # so that an interrupt need not wait for all the items
    finally:
        torch.set_num_threads(threads)  # the workers' count has become the default of new threads
    return [results[index] for index in range(len(results))]
