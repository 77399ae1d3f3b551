"""Fixtures for the tests of the runner and of the studies."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from coldpac_utils.data import TABLES, images
from coldpac_utils.experiments import classification, ship
from coldpac_utils.runs import executors, provenance, run


@pytest.fixture
def folders(monkeypatch, tmp_path):
    """Empty cache, shipped and data folders, no cluster, and no way to download."""
    monkeypatch.setenv("COLDPAC_STORE", str(tmp_path / "cache"))
    monkeypatch.setenv("COLDPAC_DATA", str(tmp_path / "data"))
    for name in ("COLDPAC_RECOMPUTE", "COLDPAC_SCHEDULER"):
        monkeypatch.delenv(name, raising=False)
    for module in (executors, ship):
        monkeypatch.setattr(module, "shipped_folder", lambda: tmp_path / "shipped")
    monkeypatch.setattr(provenance, "source_digest", lambda _: provenance._SOURCE_AT_IMPORT)
    nowhere = ((tmp_path / "nowhere").as_uri(),)
    monkeypatch.setitem(TABLES, "kc_house", replace(TABLES["kc_house"], urls=nowhere))

    def offline(name, *_):
        raise OSError(f"a test asked to download {name}")

    monkeypatch.setattr(images, "_official_split", offline)


@pytest.fixture
def toy(folders):
    """A fresh import of the toy study."""
    yield import_module("toy_study")
    del sys.modules["toy_study"]


@contextmanager
def _single_threaded():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@pytest.fixture
def one_thread(monkeypatch):
    """The same order of sums here and in child processes, so that tables can be equal."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    with _single_threaded():
        yield


@pytest.fixture(scope="session")
def unbroken():
    """The quick classification study, run straight through in this process."""
    with _single_threaded():
        return run(classification.units("quick"), device="cpu", live=True)


@pytest.fixture
def assert_unbroken(unbroken, one_thread):
    """Check that each unit of a run has exactly the tables of the unbroken one."""
    expected = {entry.unit: entry.tables for entry in unbroken.entries}

    def check(results):
        for entry in results.entries:
            assert entry.tables.keys() == expected[entry.unit].keys()
            for name, table in entry.tables.items():
                assert_frame_equal(table, expected[entry.unit][name], check_exact=True)

    return check


@pytest.fixture
def synthetic(folders, tmp_path):
    """Save 8 × 8 colour noise in the test's own data folder, under a set's name."""

    def save(name, rows=160):
        rng = np.random.default_rng(0)
        x, y = rng.integers(256, size=(rows, 8, 8, 3), dtype=np.uint8), np.arange(rows) % 10
        path = tmp_path / "data" / f"{name}.npz"
        path.parent.mkdir(exist_ok=True)
        np.savez(path, x_train=x, y_train=y, x_test=x[:10], y_test=y[:10], note="Noise.")
        return path

    return save
