"""A shared row is found in whatever form the two sets come, and no form is guessed at."""

import pytest
import torch
from texts import collated, loader, padded, reader
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from zoo import Custom

import coldpac_utils as cp

_GENERATOR = torch.Generator().manual_seed(0)
IMAGES, Y = torch.randn(40, 3, 4, 4, generator=_GENERATOR), torch.arange(20) % 3
ROWS = [(torch.randint(1, 12, (10 + at % 7,), generator=_GENERATOR), at % 3) for at in range(40)]
SHARED = "1 of the 20 rows of data have the same inputs"


def certify(model, data, prior_data):
    posterior = cp.fit(model, data, structure="isotropic")
    return cp.certify(posterior, data, prior_data=prior_data, draws=2)


def finds_just_the_shared_row(model, data, prepared, rows):
    """The sample is the last twenty of the rows."""
    assert "no input is in both" in str(certify(model, data, prepared(rows[:20])).assumptions)
    with pytest.raises(ValueError, match=SHARED):
        certify(model, data, prepared(rows[:21]))


def flat_model():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 3))


def bag():
    return Custom(lambda m, x: m.embed(x[:, :9]).mean(1), embed=nn.Embedding(13, 3))


FORMS = {
    "float16": lambda x: x.half(),
    "bfloat16": lambda x: x.bfloat16(),
    "channels last": lambda x: x.permute(0, 2, 3, 1),
    "channels last in float16": lambda x: x.permute(0, 2, 3, 1).half().numpy(),
    "flat": lambda x: x.flatten(1),
    "a Dataset without targets": TensorDataset,
    "a loader of bare inputs": lambda x: DataLoader(x, batch_size=6, shuffle=True),
    "a list of inputs and targets": lambda x: [x, [0] * len(x)],
    "other targets": lambda x: (x, torch.ones(len(x), 7)),
}


@pytest.mark.parametrize("form", FORMS)
def test_images_are_compared_in_any_form(form):
    finds_just_the_shared_row(flat_model(), (IMAGES[20:], Y), FORMS[form], IMAGES)


def test_the_sample_may_be_the_rounded_one():
    finds_just_the_shared_row(flat_model(), (IMAGES[20:].half(), Y), torch.clone, IMAGES)


def ids_of(rows, value=0, side="right", length=None):
    ids = [ids[:length] for ids, _ in rows]
    return nn.utils.rnn.pad_sequence(ids, True, padding_value=value, padding_side=side)


def masked(rows, **options):
    ids = ids_of(rows, 12, **options)
    return {"input_ids": ids, "attention_mask": ids != 12}


MASKED = {
    "longer": lambda rows: collated(rows, length=30),
    "by batch": lambda rows: loader(rows, 2, shuffle=True),
    "with its targets apart": lambda rows: collated(rows, "mapping"),
    "on the left with another token": lambda rows: masked(rows, side="left"),
    "truncated": lambda rows: masked(rows, length=11),
}


@pytest.mark.parametrize("form", MASKED)
def test_masked_sequences_are_compared_however_they_are_padded(form):
    finds_just_the_shared_row(reader(), loader(ROWS[20:], 3), MASKED[form], ROWS)


UNMASKED = {
    "longer": lambda rows: padded(rows, 30),
    "another token": lambda rows: nn.functional.pad(ids_of(rows, 12), (0, 3), value=12),
    "on the left": lambda rows: nn.functional.pad(ids_of(rows, 12, "left"), (3, 0), value=12),
    "not at all": lambda rows: DataLoader(rows),
    "truncated": lambda rows: ids_of(rows, length=11),
}


@pytest.mark.parametrize("form", UNMASKED)
def test_sequences_without_a_mask_are_compared_too(form):
    finds_just_the_shared_row(bag(), padded(ROWS[20:]), UNMASKED[form], ROWS)


def test_a_tuple_of_ids_and_mask_is_compared_too():
    finds_just_the_shared_row(
        reader(),
        loader(ROWS[20:], 3, "tuple"),
        lambda rows: collated(rows, "tuple", length=30),
        ROWS,
    )


@pytest.mark.parametrize(
    ("prior_data", "message"),
    [
        (padded(ROWS[:20])[0], "it has other inputs"),
        ({"train": padded(ROWS[:20])[0], "test": padded(ROWS[20:])[0]}, "it has other inputs"),
        ((collated(ROWS[:20]), collated(ROWS[20:])), "must be numbers"),
        ([loader(ROWS[:20]), loader(ROWS[20:])], "list of 2 parts"),
        ("Wikipedia", "prior_data must be"),
    ],
)
def test_prior_data_that_is_not_like_the_sample_is_refused(prior_data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        certify(reader(), collated(ROWS[20:]), prior_data)


def test_images_of_another_size_cannot_be_compared():
    with pytest.raises(ValueError, match="another size"):
        certify(flat_model(), (IMAGES[20:], Y), IMAGES[:, :, :3, :3])


def test_tokens_of_another_length_are_not_taken_for_targets():
    sample = padded(ROWS[20:])
    with pytest.raises(ValueError, match="looks like more inputs"):
        certify(bag(), sample, (padded(ROWS[:20], 30)[0], sample[0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_data": None, "row_ids": (range(20), range(20, 40))}, "needs prior_data"),
        ({"prior_data": IMAGES[:20], "row_ids": range(20)}, "must be a pair"),
    ],
)
def test_misplaced_row_ids_are_named(options, message):
    posterior = cp.fit(flat_model(), (IMAGES[20:], Y), structure="isotropic")
    with pytest.raises((TypeError, ValueError), match=message):
        cp.certify(posterior, (IMAGES[20:], Y), **options)


def test_a_stream_of_several_epochs_is_refused():
    class Epochs(IterableDataset):
        def __iter__(self):
            return iter(3 * list(zip(IMAGES, Y.repeat(2), strict=True)))

    with pytest.raises(ValueError, match="80 of its 120 examples are copies"):
        certify(flat_model(), Epochs(), None)
