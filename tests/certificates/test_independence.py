import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)
from zoo import case, mlp

import coldpac_utils as cp
from coldpac_utils.data import load_table, split_rows

MODEL, X, Y = case("mlp", n=200, dtype=torch.float32)
TRAIN, HELD, ALL = (X[:100], Y[:100]), (X[100:], Y[100:]), TensorDataset(X, Y)


def certify(data=HELD, prior_data=TRAIN, *, model=MODEL, fitted_on=HELD, fit=None, **options):
    posterior = cp.fit(model, fitted_on, structure="isotropic", **fit or {})
    return cp.certify(posterior, data, prior_data=prior_data, draws=100, **options)


@pytest.mark.parametrize(
    "prior_data",
    [
        HELD,
        (X[:101], Y[:101]),
        (X[:101].double().numpy(), Y[:101].int().numpy()),
        X[:101],
        DataLoader(ALL, batch_size=7, shuffle=True),
        DataLoader(ALL, sampler=WeightedRandomSampler([1] * 100 + [1e-9] * 100, 5)),
    ],
)
def test_even_one_shared_row_is_refused(prior_data):
    with pytest.raises(ValueError, match="same inputs as a row of prior_data"):
        certify(prior_data=prior_data)


def test_evidence_may_be_tuned_on_prior_data_only():
    tuned = {"prior_var": "evidence"}
    assert certify(fitted_on=TRAIN, fit=tuned).n == 100
    with pytest.raises(ValueError, match="was tuned on rows of data"):
        certify(fit=tuned)
    with pytest.raises(ValueError, match="rows that prior_data lacks"):
        certify(prior_data=X[:50], fitted_on=TRAIN, fit=tuned)
    with pytest.raises(ValueError, match="was tuned on rows"):
        certify(prior_data=None, fitted_on=TRAIN, fit=tuned)
    assert certify(fit=tuned, prior_vars=[0.1, 1]).choices == 2


@pytest.mark.parametrize("prior_mean", ["map", copy.deepcopy(MODEL)])
def test_a_prior_at_the_map_is_never_data_free(prior_mean):
    with pytest.raises(ValueError, match="prior mean is at the trained weights"):
        certify(prior_data=None, fit={"prior_mean": prior_mean}, data_free=True)
    assert certify(fit={"prior_mean": prior_mean}).n == 100


@pytest.mark.parametrize(
    ("name", "culprit"), [("normalised", "running_mean"), ("half_frozen", "0.weight")]
)
def test_frozen_weights_and_statistics_must_be_declared(name, culprit):
    model = case(name)[0]
    with pytest.raises(ValueError, match=culprit):
        certify(prior_data=None, model=model)
    assert culprit in str(certify(prior_data=None, model=model, data_free=True).assumptions)


class Augmented(Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return 100

    def __getitem__(self, index):
        return X[100 + index] + float(self.noise()), Y[100 + index]


@pytest.mark.parametrize(
    "data",
    [
        Augmented(lambda: torch.rand(1)),
        DataLoader(Augmented(np.random.rand), batch_size=8),
        DataLoader(Augmented(np.random.default_rng(0).random), batch_size=8),
        DataLoader(ALL, sampler=RandomSampler(ALL, replacement=True)),
        DataLoader(ALL, sampler=RandomSampler(ALL, num_samples=400)),
        DataLoader(ALL, sampler=WeightedRandomSampler([1] * 200, 200)),
        DataLoader(ALL, sampler=SubsetRandomSampler([1, 2, 2])),
        Subset(ALL, [1, 2, 2]),
        ConcatDataset([ALL, ALL]),
    ],
)
def test_augmented_or_resampled_data_is_refused(data):
    with pytest.raises(ValueError, match=r"augments|resamples"):
        certify(data, None)


def test_a_shuffling_loader_gives_the_same_certificate_as_its_tensors():
    loader = DataLoader(TensorDataset(*HELD), batch_size=7, shuffle=True, drop_last=True)
    assert certify(loader).bound == certify(HELD).bound


def test_subsets_of_one_dataset_are_compared_by_position():
    same_rows = TensorDataset(X[:1].expand(200, -1), Y)
    first, second = Subset(same_rows, range(100)), Subset(same_rows, range(100, 200))
    assert certify(DataLoader(second), first).n == 100
    with pytest.raises(ValueError, match="1 rows of data are also in prior_data"):
        certify(Subset(same_rows, range(99, 200)), first)
    with pytest.raises(ValueError, match="same inputs"):
        certify(TensorDataset(*HELD), TensorDataset(*HELD))


def test_row_ids_settle_a_table_of_repeats():
    data = (X[:100].sign(), Y[:100])
    with pytest.raises(ValueError, match="row_ids"):
        certify(data, X[100:].sign())
    assert certify(data, X[100:].sign(), row_ids=(range(100), range(100, 200))).n == 100
    for ids, message in [
        ((range(100), range(99, 199)), "1 rows of data are also in prior_data"),
        ((range(100), [str(n) for n in range(99, 199)]), "1 rows of data are also"),
        (([0] * 100, range(100, 200)), "has 1 distinct ids"),
        ((range(99), range(100, 200)), "one id per row"),
    ]:
        with pytest.raises(ValueError, match=message):
            certify(data, X[100:].sign(), row_ids=ids)


def test_the_chance_repeats_of_diamonds_pass_and_a_leak_does_not():
    table = load_table("diamonds")
    rows = split_rows(len(table.y), {"prior": 30_000, "sample": 10_000}, seed=0)
    options = {"model": nn.Linear(9, 2), "fitted_on": (table.x[:9], np.zeros(9))}
    data = (table.x[rows["sample"]], np.zeros(10_000))
    assert "taken as chance" in str(certify(data, table.x[rows["prior"]], **options).assumptions)
    with pytest.raises(ValueError, match="too many to pass as chance"):
        certify(data, table.x[np.append(rows["prior"], rows["sample"][:100])], **options)


def test_prior_data_that_cannot_be_compared_needs_ids():
    for prior_data in (DataLoader(Augmented(np.random.rand), batch_size=8), (Y[:100], X[:100])):
        with pytest.raises(ValueError, match="cannot be compared"):
            certify(prior_data=prior_data)
        found = certify(prior_data=prior_data, row_ids=(range(100), range(100, 200)))
        assert "their values cannot be compared" in str(found.assumptions)


def test_workers_do_not_multiply_a_stream():
    class Stream(IterableDataset):
        def __iter__(self):
            return zip(*HELD, strict=True)

    assert certify(DataLoader(Stream(), batch_size=8, num_workers=2)).n == 100


@pytest.mark.parametrize("register", [nn.Module.register_buffer, setattr])
def test_integer_buffers_and_plain_tensors_must_be_declared(register):
    model = copy.deepcopy(MODEL)
    register(model[0], "mask", torch.tensor([1, 0, 1], dtype=torch.int8))
    with pytest.raises(ValueError, match=r"0\.mask"):
        certify(prior_data=None, model=model)


def test_a_prior_can_be_certified_if_its_posterior_could():
    free, centred = (
        cp.fit(MODEL, HELD, structure="isotropic", prior_mean=mean).prior()
        for mean in (mlp(), "map")
    )
    assert cp.certify(free, HELD, prior_data=None, draws=100).kl == 0
    with pytest.raises(ValueError, match="at the trained weights"):
        cp.certify(centred, HELD, prior_data=None)


def test_tuning_and_searching_are_not_forgotten():
    tuned = cp.fit(MODEL, HELD, structure="isotropic", prior_var="evidence")
    with pytest.raises(ValueError, match="was tuned on rows"):
        cp.certify(tuned, HELD, prior_data=None, prior_vars=[1e-9, tuned.prior_var])
    chosen = certify(prior_vars=[0.1, 1], lams=[1, 2, 3]).posterior
    for method, paid in (("maurer", 2), ("catoni", 6)):
        assert cp.certify(chosen, HELD, prior_data=TRAIN, draws=100, method=method).choices == paid


def test_diagnose_remembers_what_it_chose_on_the_held_out_rows(tmp_path):
    found = cp.diagnose(MODEL, TRAIN, HELD, max_draws=4)
    found.posterior.save(tmp_path / "p")
    posterior, options = cp.load(tmp_path / "p", MODEL), {"prior_data": TRAIN, "draws": 9}
    assert cp.certify(posterior, HELD, **options).choices == 1
    assert (
        cp.certify(posterior, HELD, method="catoni", **options).choices >= found.table.lam.nunique()
    )
    train, held = ((x, x[:, :3]) for x, _ in (TRAIN, HELD))
    posterior = cp.diagnose(MODEL, train, held, "regression", max_draws=4).posterior
    options |= {"loss": "clipped", "clip": 1.0}
    with pytest.raises(ValueError, match="tuned on rows of data"):
        cp.certify(posterior, held, **options)
    assert cp.certify(posterior, held, prior_vars=[0.1], **options).n == 100
