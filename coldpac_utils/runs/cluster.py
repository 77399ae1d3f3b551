"""Computing units on a Dask cluster, whose workers need not share a disk with their client.

The client's cache is the record. A task carries the files of the units that it needs and returns
its own. So the loss of a worker repeats only the unit that it was on, and every stage sees the
weights that the client holds, even where training twice would give two networks.
"""

import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from warnings import catch_warnings, filterwarnings

from coldpac_utils import data
from coldpac_utils.files import data_folder, store_folder
from coldpac_utils.runs import provenance
from coldpac_utils.runs.progress import LISTENERS, counted, report
from coldpac_utils.runs.store import Damaged, Entry
from coldpac_utils.runs.units import Unit
from coldpac_utils.runs.worker import Worker

Files = dict[str, bytes]
CONNECT_SECONDS = 10
_POLL_SECONDS = 1
# Training seeds torch's global generator, so two threads of one process would spoil each other.
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield a client, once the scheduler has answered and its workers' library matches ours."""
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError as error:
        raise ValueError(
            "A scheduler needs Dask, which is not installed. Install coldpac with its `cluster` "
            "extra: in a clone, pip install '.[cluster]'"
        ) from error
    try:
        get_address_host_port(address)  # A blank or malformed address fails here at once.
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address!r} ({error}). Give the address that the "
            "scheduler printed, in the form tcp://HOST:PORT"
        ) from error
    with client:
        ours = _source()
        others = [name for name, s in client.run(_source, on_error="return").items() if s != ours]
        if others:
            raise _other_source(", ".join(others))
        yield client


def compute(address: str, local: Worker, units: Sequence[Unit]) -> Iterator[tuple[Entry, int]]:
    """Yield each unit's entry as it reaches the local cache, with the number of workers."""
    fingerprints = {name: data.identify(name).fingerprint for name in {u.dataset for u in units}}
    waiting, unfinished = list(units), set(units)
    running: dict[Any, Unit] = {}
    topic, known = f"coldpac-{uuid.uuid4().hex}", None
    with connected(address) as client:
        client.subscribe_topic(topic, lambda event: report(event[1]))
        while unfinished:
            workers = _count_workers(client, address)
            if workers != known:
                report(f"{counted(workers, 'worker')} at {address}{'' if workers else '; waiting'}")
                known = workers
            # One task to a worker, so that the scheduler never holds many networks' weights.
            places = max(workers, 1)
            ready = (unit for unit in waiting[:] if unfinished.isdisjoint(unit.needs))
            while len(running) < places and (unit := next(ready, None)):
                waiting.remove(unit)
                running[_submit(client, local, unit, fingerprints[unit.dataset], topic)] = unit
            for future in _finished(list(running)):
                unit = running.pop(future)
                unfinished.remove(unit)
                yield _keep(local, unit, fingerprints[unit.dataset], _result(future, unit)), places


def _count_workers(client: Any, address: str) -> int:
    with suppress(OSError):
        if client.status == "running":
            return len(client.nthreads())
    raise _lost(f"The scheduler at {address} has gone")


def _submit(client: Any, local: Worker, unit: Unit, fingerprint: str, topic: str) -> Any:
    needs = []
    for need in unit.needs:
        found = local.find(need, fingerprint, weights=True)
        store = local.shipped if found and found.origin == "shipped" else None
        needs.append((store or local.cache).export(need, fingerprint))
    arguments = (unit, fingerprint, needs, local.code["source"], local.device, topic)
    with catch_warnings():
        # Tasks carry their data, since scattered data would die with a worker.
        filterwarnings("ignore", "Sending large graph")
        return client.submit(_task, *arguments, key=f"{unit.stage}-{uuid.uuid4().hex}")


def _finished(futures: list[Any]) -> list[Any]:
    from distributed import wait

    with suppress(Exception):  # This is a timeout, or a failure that `_result` will explain.
        wait(futures, timeout=_POLL_SECONDS, return_when="FIRST_COMPLETED")
    return [future for future in futures if future.done()]


def _result(future: Any, unit: Unit) -> Files:
    from distributed import CancelledError, KilledWorker

    try:
        return future.result()
    except KilledWorker as error:
        raise _lost(
            f"Several workers died while computing {unit}, perhaps for lack of memory or time"
        ) from error
    except CancelledError as error:
        raise _lost(f"The cluster dropped {unit}") from error


def _keep(local: Worker, unit: Unit, fingerprint: str, files: Files) -> Entry:
    local.cache.install(unit, fingerprint, files, overwrite=False)
    if entry := local.cache.read(unit, fingerprint):
        return replace(entry, origin="computed")
    raise OSError(f"{unit} cannot be read back from {local.cache.folder}; check that disk")


def _task(
    unit: Unit, fingerprint: str, needs: list[Files], source: str, device: str, topic: str
) -> Files:
    """Compute a unit on a worker, with that worker's own data folder and store."""
    from distributed import get_worker

    host = get_worker()
    with _ONE_AT_A_TIME:
        worker = Worker.start(store_folder(), None, device)
        if worker.code["source"] != source:  # This worker may have joined after the first check.
            raise _other_source(host.address)
        if data.identify(unit.dataset).fingerprint != fingerprint:
            raise ValueError(
                f"The copy of {unit.dataset} in {data_folder()} on {host.address} differs from "
                "yours. Set the workers' COLDPAC_DATA to a folder with the same files"
            )
        for need, files in zip(unit.needs, needs, strict=True):
            with suppress(Damaged):
                if worker.cache.export(need, fingerprint) == files:
                    continue
            worker.cache.install(need, fingerprint, files, overwrite=True)
        LISTENERS.append(lambda line: host.log_event(topic, line))
        try:
            worker.resume(unit)
        finally:
            LISTENERS.pop()
        return worker.cache.export(unit, fingerprint)


def _source() -> str:
    return provenance.describe_code()["source"]


def _other_source(workers: str) -> ValueError:
    return ValueError(
        f"The coldpac on {workers} is missing or differs from this one, so its results would not "
        "be this library's. Install the same version there, and restart the workers after an edit"
    )


def _lost(cause: str) -> ConnectionError:
    return ConnectionError(f"{cause}. Finished units are kept: repeat the command to resume")
