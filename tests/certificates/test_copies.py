"""Copies of a row are refused, and the chance repeats of a coarse table are not, in every form."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset, TensorDataset

import coldpac_utils as cp

FORMS = {
    "tensors": lambda x, y: (x, y),
    "arrays": lambda x, y: (x.numpy(), y.numpy()),
    "Dataset": TensorDataset,
    "loader": lambda x, y: DataLoader(TensorDataset(x, y), 64, shuffle=True),
}


def categories(n, *levels):
    return torch.stack([torch.randint(count, (n,)) for count in levels], 1).float()


FINE = {
    "real numbers": lambda n: torch.randn(n, 6),
    "one real column": lambda n: torch.cat([categories(n, 2, 3), torch.randn(n, 1)], 1),
    "many categories": lambda n: categories(n, *[5] * 14),
}
COARSE = {
    "bits": lambda n: categories(n, *[2] * 8),
    "one-hot": lambda n: F.one_hot(torch.randint(40, (n,))).float(),
    "one column": lambda n: categories(n, 60) / 7 + 2,
    "area and town": lambda n: torch.cat(
        [categories(n, 200), F.one_hot(torch.randint(2, (n,)), 3)], 1
    ),
    "age and sex": lambda n: categories(n, 300, 2),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def certify(x, data, prior_data=None, **options):
    posterior = cp.fit(nn.Linear(x.shape[1], 2), data, structure="isotropic")
    return cp.certify(posterior, data, prior_data=prior_data, draws=1, **options)


def oversampled(kind, n):
    x, y, rows = FINE[kind](n // 3), torch.randint(2, (n // 3,)), torch.randint(n // 3, (n,))
    return x[rows], y[rows]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", FINE)
def test_copies_within_the_sample_are_refused(kind, form):
    x, y = oversampled(kind, 300)
    with pytest.raises(ValueError, match="examples are copies of others"):
        certify(x, FORMS[form](x, y))


@pytest.mark.parametrize("form", FORMS)
def test_a_coarse_sample_may_repeat_but_not_as_a_whole(form):
    for make in COARSE.values():
        x = make(300)
        y = (x[:, 0] > x[:, 0].mean()).long()
        assert "taken as chance" in certify(x, FORMS[form](x, y)).assumptions[0]
        with pytest.raises(ValueError, match="examples are copies of others"):
            certify(x, FORMS[form](x.repeat(2, 1), y.repeat(2)))


def split_with_ids(x, y, first, ids):
    whole, n = TensorDataset(x, y), len(x)
    if ids == "Subsets":
        return certify(x, Subset(whole, range(first)), Subset(whole, range(first, n)))
    return certify(x, whole[:first], x[first:], row_ids=(range(first), range(first, n)))


@pytest.mark.parametrize("ids", ["Subsets", "row_ids"])
@pytest.mark.parametrize("kind", FINE)
def test_ids_do_not_excuse_copies_from_before_the_split(kind, ids):
    x, y = oversampled(kind, 900)
    first = x.unique(dim=0)[:50]  # The sample itself has no copies.
    with pytest.raises(ValueError, match=r"same inputs .* Remove copies before you split"):
        split_with_ids(torch.cat([first, x]), torch.cat([y[:50], y]), 50, ids)


@pytest.mark.parametrize("ids", ["Subsets", "row_ids"])
def test_ids_excuse_a_coarse_table_and_a_few_repeats_but_not_the_same_rows(ids):
    y = torch.randint(2, (600,))
    for make in COARSE.values():
        assert "taken as chance" in str(split_with_ids(make(600), y, 200, ids).assumptions)
    x = torch.randn(600, 6)
    x[0] = x[-1]
    assert split_with_ids(x, y, 200, ids).n == 200
    with pytest.raises(ValueError, match="300 of the 300 rows"):
        split_with_ids(x[:300].repeat(2, 1), y, 300, ids)
