"""Every form of the same examples gives the results of one plain, padded tensor."""

import weakref

import pytest
import torch
from pandas.testing import assert_frame_equal
from texts import OnIds, collated, loader, padded, reader, sentences
from torch.testing import assert_close
from torch.utils.data import DataLoader, Dataset, IterableDataset
from zoo import curvature, mlp

import coldpac_utils as cp
from coldpac_utils.network.batches import pieces

ROWS, LAMS = sentences(), [0.5, 20]
FORMS = {
    "one mapping": collated(ROWS),
    "a mapping and labels": collated(ROWS, "mapping"),
    "a tuple and labels": collated(ROWS, "tuple"),
    "ragged mappings": loader(ROWS),
    "ragged pairs": loader(ROWS, 4, "mapping"),
    "ragged tuples": loader(ROWS, 2, "tuple"),
    "shuffled": loader(ROWS, 4, shuffle=True, drop_last=True),
    "unpadded": loader(ROWS, 1),
    "overpadded": loader(ROWS, 7, length=11),
}
every_form = pytest.mark.parametrize("form", FORMS)


@pytest.fixture(scope="module")
def plain():
    return cp.fit(OnIds(reader()), padded(ROWS), prior_var=0.5)


@pytest.fixture(scope="module")
def posterior():
    return cp.fit(reader(), collated(ROWS), prior_var=0.5)


def inputs_of(data):
    return data[0] if isinstance(data, tuple) else data


@every_form
@pytest.mark.parametrize("structure", ["isotropic", "diagonal", "kfac"])
def test_a_fit_depends_on_neither_form_nor_padding(form, structure):
    expected = cp.fit(OnIds(reader()), padded(ROWS), structure=structure)
    found = cp.fit(reader(), FORMS[form], structure=structure)
    assert_close(curvature(found), curvature(expected))
    assert found.log_evidence() == pytest.approx(expected.log_evidence())


@every_form
@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
def test_predictions_depend_on_neither_form_nor_padding(form, predictive, posterior):
    options, whole = {"draws": 4, "predictive": predictive}, FORMS["one mapping"]
    data, x = FORMS[form], inputs_of(FORMS[form])
    assert_close(posterior.predict(x, **options), posterior.predict(whole, **options))
    assert_frame_equal(*(posterior.uncertainty(each, **options) for each in (x, whole)))
    assert_frame_equal(*(cp.sweep(posterior, each, LAMS, **options) for each in (data, whole)))


def test_a_mapping_predicts_as_the_plain_tensor_does(plain, posterior):
    options = {"draws": 4, "predictive": "linearised"}
    found = posterior.predict(collated(ROWS), **options)
    assert_close(found, plain.predict(padded(ROWS)[0], **options))


def test_output_picks_the_predictions(plain):
    with pytest.raises(ValueError, match=r"returns a SimpleNamespace.*output="):
        cp.fit(reader("scores"), loader(ROWS))
    found = cp.fit(reader("scores"), loader(ROWS), prior_var=0.5, output=lambda out: out.scores)
    assert_close(curvature(found), curvature(plain))
    assert cp.sweep(found, loader(ROWS), [1e12], tempering="posterior", draws=2).nll[
        0
    ] == pytest.approx(plain.summed_nll / len(ROWS), rel=1e-4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (collated(ROWS, "mapping")[0], 'a mapping with "labels"'),
        (collated(ROWS) | {"attention_mask": torch.ones(3, 6)}, "'attention_mask' has 3"),
        (collated(ROWS) | {"extra": torch.ones(10)}, "cannot take the inputs.*extra"),
        (collated(ROWS) | {"text": ["a word"] * 10}, "'text' in data must be numbers"),
    ],
)
def test_a_faulty_mapping_is_named(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cp.fit(reader(), data)


class Generated(Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, row):
        return torch.arange(row, row + 4.0).double().cos(), row % 3


class Stream(IterableDataset):
    def __iter__(self):
        return map(Generated().__getitem__, range(200))


@pytest.mark.parametrize("dataset", [Generated(), Stream()])
@pytest.mark.parametrize("subset", [None, "last_layer"])
def test_a_large_loader_is_streamed_and_gives_the_same_results(dataset, subset, monkeypatch):
    alive, counts = weakref.WeakSet(), []

    def collate(rows):
        x, y = torch.utils.data.default_collate(rows)
        alive.add(x.untyped_storage())
        counts.append(len(alive))
        return x, y

    def results(data):
        posterior = cp.fit(model, data, subset=subset, batch_size=8)
        return [
            cp.sweep(posterior, data, LAMS, 4, kind, batch_size=8)
            for kind in ("sampled", "linearised")
        ]

    torch.manual_seed(0)
    model = mlp().double()
    expected = results(next(iter(DataLoader(dataset, 200))))
    monkeypatch.setattr(pieces, "MOST_BYTES", 300)  # That is one batch of the 25.
    for found, wanted in zip(
        results(DataLoader(dataset, 8, collate_fn=collate)), expected, strict=True
    ):
        assert_frame_equal(found, wanted)
    assert max(counts) <= 4 and not alive
