import numpy as np
import pandas as pd
import pytest
import torch

from coldpac_utils.runs import formats


def round_trip(table):
    return formats.decode_table(*formats.encode_table(table, dataset="abalone", seed=2))


def test_only_floats_lose_digits():
    exact = {
        "whole": [1.0, 2.0, 3.0, 4.0],
        "count": [2**62 + 1, -1, 0, 1234567],
        "flag": [True, False, True, True],
        "word": ["NA", "", "007", 'λ, "cold"\nline'],
    }
    table = round_trip(pd.DataFrame({"value": [np.pi * 1e-300, np.nan, np.inf, -np.inf], **exact}))
    assert list(table) == ["dataset", "seed", "value", *exact]
    assert table[list(exact)].to_dict("list") == exact
    assert (table.whole.dtype, table.flag.dtype, table.seed.dtype) == (float, bool, np.int64)
    np.testing.assert_array_equal(table.value, [3.14159e-300, np.nan, np.inf, -np.inf])


def test_a_named_index_and_an_empty_table_survive():
    table = pd.DataFrame({"lam": [1.0], "kl": [2.0]})
    assert round_trip(table.set_index("lam")).lam.tolist() == [1.0]
    assert round_trip(table[:0]).shape == (0, 4)


@pytest.mark.parametrize("cells", [["a", None], [[1], [2]], [1, "a"]])
def test_a_column_that_would_not_come_back_is_refused(cells):
    with pytest.raises(ValueError, match="Column 'odd'"):
        round_trip(pd.DataFrame({"odd": cells}))


def test_weights_keep_their_shape_and_order():
    weights = {
        "strided": torch.arange(6.0, requires_grad=True).view(2, 3).T,
        "one": torch.tensor(2),
    }
    for name, array in formats.decode_weights(formats.encode_weights(weights)).items():
        assert torch.equal(torch.from_numpy(array), weights.pop(name))
    assert not weights
