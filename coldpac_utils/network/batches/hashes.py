"""A 64-bit hash of each example's values, whatever their type, shape and padding."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
from torch import Tensor

from coldpac_utils.network.batches.inputs import Inputs, mask_of, parts_of, row_size

_FLOATS_AT_ONCE = 2**22


def _rows(values: Tensor) -> np.ndarray:
    return (values.float() + 0.0).cpu().contiguous().numpy()  # Adding 0 turns −0 to 0.


def _hashed(contents: Iterable[bytes]) -> np.ndarray:
    digests = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    return np.frombuffer(digests, dtype="<i8").copy()


def _trimmed(row: np.ndarray, end: int) -> np.ndarray:
    """A row without the run of equal positions at its start (0) or its end (−1)."""
    others = np.flatnonzero((row != row[end]).reshape(len(row), -1).any(1))
    if not len(others):
        return row[:0]
    return row[: others[-1] + 1] if end else row[others[0] :]


def _of_part(part: Tensor, mask: Tensor | None, end: int | None) -> np.ndarray:
    rows: Iterable[np.ndarray] = _rows(part)
    if mask is not None and part.shape[:2] == mask.shape:
        rows = (row[real] for row, real in zip(rows, mask.cpu().numpy(), strict=True))
    elif end is not None:
        rows = (_trimmed(row, end) for row in rows)
    # Rows of one length stay distinct without their final zeros, and padded ones become equal.
    return _hashed(row.tobytes().rstrip(b"\0") for row in rows)


def row_hashes(x: Inputs, padded: Mapping[int, int] | None = None) -> np.ndarray:
    """Positions that an attention mask hides, and zeros at the end of a row, do not count.

    `padded` names, by the number of an input, an end at which any repeated value is padding.
    """
    found = []
    for batch in x.split(max(1, _FLOATS_AT_ONCE // max(1, row_size(x)))):
        mask, ends = mask_of(batch), padded or {}
        each = [_of_part(part, mask, ends.get(at)) for at, part in enumerate(parts_of(batch))]
        found.append(each[0] if len(each) == 1 else _hashed(map(bytes, np.stack(each, 1))))
    return np.concatenate(found)


def whole_row_hashes(x: Tensor) -> np.ndarray:
    """The hashes in a posterior file of version 1, in which a row's final zeros count."""
    return _hashed(row.tobytes() for row in _rows(x))
