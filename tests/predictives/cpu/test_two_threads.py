import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
import torch

from coldpac_utils.predictives.cpu.two_threads import interruptible, overlapped

pytestmark = pytest.mark.usefixtures("two_threads")


def left_as_it_was():
    with ThreadPoolExecutor(1) as pool:
        in_a_new_thread = pool.submit(torch.get_num_threads).result()
    stray = [thread for thread in threading.enumerate() if thread.name.startswith("coldpac")]
    return torch.get_num_threads() == in_a_new_thread == 2 and not stray


def test_two_items_run_at_once_on_a_core_each_and_come_back_in_order():
    meeting = threading.Barrier(2, timeout=60)

    def work(item):
        meeting.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    assert overlapped(work, range(6)) == [(item, 1, False) for item in range(6)]
    assert left_as_it_was()


@pytest.mark.parametrize("in_items", [False, True])
def test_an_error_stops_endless_work_and_reaches_the_caller(in_items):
    def fail(item):
        if item == 3:
            raise KeyError(item)

    with pytest.raises(KeyError):
        overlapped(str, map(fail, count())) if in_items else overlapped(fail, count())
    assert left_as_it_was()


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_stops_the_other_thread_within_its_item(failing):
    meeting = threading.Barrier(2, timeout=60)

    def work(item):
        meeting.wait()
        return {}[item] if item == failing else sum(interruptible(count()))

    with pytest.raises(KeyError):
        overlapped(work, range(2))


def test_a_thread_that_runs_out_of_items_lets_the_other_finish():
    def work(length):
        return sum(1 for _ in interruptible(range(length)))

    assert overlapped(work, [10**6, 1]) == [10**6, 1]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_stops_endless_work():
    workers, sent = set(), threading.Lock()

    def work(item):
        workers.add(threading.get_ident())
        if len(workers) == 2 and item > 1000 and sent.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            overlapped(work, count())
    finally:
        signal.signal(signal.SIGINT, before)
    assert left_as_it_was()
