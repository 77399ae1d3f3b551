"""Every result that a release shipped keeps its key, so no stored figure expires by accident."""

import json
from pathlib import Path

import pytest

from coldpac_utils.experiments.studies import STUDIES
from coldpac_utils.files import shipped_folder
from coldpac_utils.runs.store import Store, read_provenance

# To replace a result on purpose, raise its stage's version, ship it, and change its line there.
PINNED = json.loads(Path(__file__).with_name("keys.json").read_text())


@pytest.mark.parametrize("experiment", PINNED)
def test_the_declared_units_have_the_pinned_keys(experiment):
    store = Store(shipped_folder())
    found = {
        store.path(unit, fingerprint)
        for unit in STUDIES[experiment].shipped_units()
        for fingerprint in store.fingerprints(unit)
    }
    assert {store.folder / experiment / name for name in PINNED[experiment]} <= found
    assert found == set(store.folders(experiment))
    assert all(read_provenance(folder)["key"][:12] == folder.name[-12:] for folder in found)
