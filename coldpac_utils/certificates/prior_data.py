"""Reads `prior_data`, and refuses a form that could mean two things."""

from collections.abc import Sized
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from coldpac_utils.certificates.iid_sample import MOST_SHARED, Rows, origins
from coldpac_utils.certificates.overlap import are_tokens
from coldpac_utils.network.batches.hashes import row_hashes
from coldpac_utils.network.batches.inputs import Bundle, parts_of
from coldpac_utils.network.batches.reading import Reading

_AMBIGUOUS = (
    "prior_data is read as (inputs, targets), but its second part looks like more inputs. Give the "
    "inputs alone, as one array: join several with torch.cat."
)


def _is_pair_of_arrays(parts: tuple | list, sample: Rows) -> bool:
    """Pairs of pairs, or of Datasets, could be several sets of rows."""
    if len(parts) != 2 or any(isinstance(part, Dataset | DataLoader) for part in parts):
        return False
    if isinstance(sample.first[0], Bundle) and hasattr(parts[1], "shape"):
        return True  # Then its inputs are several too, and reading them checks their lengths.
    nested = any(
        isinstance(p, tuple | list) and len(p) == 2 and hasattr(p[0], "shape") for p in parts
    )
    return (
        not nested and all(isinstance(p, Sized) for p in parts) and len(set(map(len, parts))) == 1
    )


def read_prior_data(prior_data: Any, sample: Rows) -> Rows:
    """Every input that it can supply. The inputs alone will do."""
    if isinstance(prior_data, tuple | list) and not _is_pair_of_arrays(prior_data, sample):
        raise ValueError(
            f"prior_data is a {type(prior_data).__name__} of {len(prior_data)} parts, and not an "
            "(inputs, targets) pair of equal lengths. Give all its inputs as one array: join "
            "several with torch.cat, or several Datasets with ConcatDataset."
        )
    if isinstance(prior_data, DataLoader) and origins(prior_data) is None:
        whole_set = prior_data.dataset  # One pass of a resampling loader would miss rows.
        if origins(whole_set) is not None:
            prior_data = DataLoader(whole_set, batch_size=256, collate_fn=prior_data.collate_fn)
    rows = Rows.read(Reading.of(prior_data, "prior_data", labelled=False), origins(prior_data))
    _check_second_part(rows, sample)
    return rows


def _could_be_inputs(row: Tensor, like: Tensor) -> bool:
    """Whether it has the size of such an input, or differs from it only as sequences do."""
    along_sequence = (are_tokens(row) and are_tokens(like)) or row.ndim == like.ndim > 2
    along_sequence &= row.numel() > 0 and row.shape[2:] == like.shape[2:]
    return along_sequence or row.numel() == like.numel()


def _check_second_part(prior: Rows, sample: Rows) -> None:
    """Refuse "targets" that have the size of inputs, unless they are targets' size too and new."""
    (x, second), (their_x, their_y) = prior.first, sample.first
    like = parts_of(their_x)[0]
    if not (isinstance(x, Tensor) and _could_be_inputs(x, like) and _could_be_inputs(second, like)):
        return
    if second.numel() != their_y.numel():
        raise ValueError(_AMBIGUOUS)
    as_inputs = prior.rehashed(lambda _, y: row_hashes(y))
    if np.isin(sample.hashes, as_inputs).mean() > MOST_SHARED:
        raise ValueError(_AMBIGUOUS)
