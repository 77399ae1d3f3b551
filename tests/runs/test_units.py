import hashlib
import pickle

import numpy as np
import pytest

from coldpac_utils.runs import Unit


def test_the_key_is_the_documented_digest(toy):
    text = (
        '{"data":"abc","unit":{"config":{"a":1,"b":[0.5]},"dataset":"abalone","experiment":"toy",'
        '"needs":[],"seed":3,"stage":"train","version":1}}'
    )
    unit = Unit(toy.STUDY, "train", "abalone", np.int64(3), {"b": np.array([0.5]), "a": 1})
    assert unit.key("abc") == hashlib.sha256(text.encode()).hexdigest()
    assert pickle.loads(pickle.dumps(unit)) == unit


def test_the_last_bits_of_a_grid_do_not_change_a_unit(toy):
    assert toy.units(lams=[0.1 + 0.2]) == toy.units(lams=[0.3]) != toy.units(lams=[0.300001])


@pytest.mark.parametrize("config", [{"a": float("nan")}, {"a": {1: 2}}, {"a": {1, 2}}])
def test_a_configuration_must_be_json(toy, config):
    with pytest.raises(ValueError, match="cannot hold"):
        Unit(toy.STUDY, "train", "abalone", 0, config)


def test_unknown_names_are_refused(toy):
    with pytest.raises(ValueError, match="choose from train, sweep"):
        Unit(toy.STUDY, "trian", "abalone", 0).recipe()
    with pytest.raises(ValueError, match="lower-case letters"):
        Unit(toy.STUDY, "train", "../abalone", 0)
