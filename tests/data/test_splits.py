import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from coldpac_utils.data import Scaler, split_rows


def test_splits_partition_the_rows_and_follow_the_seed():
    sizes = {"train": 751, "test": 835, "validation": 84}
    rows = split_rows(4177, sizes, seed=0)
    assert {name: len(part) for name, part in rows.items()} == sizes | {"rest": 2507}
    assert sorted(np.concatenate(list(rows.values()))) == list(range(4177))
    assert set(rows["test"]) != set(split_rows(4177, sizes, seed=1)["test"])


def test_the_rows_of_a_seed_never_change():
    assert split_rows(10, {"train": 4}, seed=0)["train"].tolist() == [2, 8, 4, 9]


@pytest.mark.parametrize("sizes", [{"a": 6, "b": 5}, {"a": -1}, {"rest": 1}])
def test_impossible_splits_are_refused(sizes):
    with pytest.raises(ValueError, match="rows"):
        split_rows(10, sizes, seed=0)


def test_scaling_uses_the_training_rows_alone():
    train, test = np.random.default_rng(0).normal(5, 3, size=(2, 30, 3))
    train[:, 1] = 0.1
    scaler = Scaler.standard(train)
    np.testing.assert_allclose(scaler(test), StandardScaler().fit(train).transform(test))
    np.testing.assert_allclose(scaler.invert(scaler(test)), test)
    assert Scaler.by_maximum(np.array([1.0, 4.0]))(np.array([8.0])) == 2
