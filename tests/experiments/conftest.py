import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

from coldpac_utils import experiments
from coldpac_utils.data import TABLES
from coldpac_utils.experiments import executors, provenance, ship


@pytest.fixture
def toy(monkeypatch, tmp_path):
    """The toy experiment, with empty cache, shipped and data folders, and no way to download."""
    monkeypatch.setenv("COLDPAC_STORE", str(tmp_path / "cache"))
    monkeypatch.setenv("COLDPAC_DATA", str(tmp_path / "data"))
    monkeypatch.delenv("COLDPAC_RECOMPUTE", raising=False)
    for module in (executors, ship):
        monkeypatch.setattr(module, "shipped_folder", lambda: tmp_path / "shipped")
    monkeypatch.setattr(provenance, "source_digest", lambda _: provenance._SOURCE_AT_IMPORT)
    nowhere = ((tmp_path / "nowhere").as_uri(),)
    monkeypatch.setitem(TABLES, "kc_house", replace(TABLES["kc_house"], urls=nowhere))
    folder = str(Path(__file__).parent / "toy")
    monkeypatch.setattr(experiments, "__path__", [*experiments.__path__, folder])
    yield import_module("coldpac_utils.experiments.toy")
    del sys.modules["coldpac_utils.experiments.toy"]
