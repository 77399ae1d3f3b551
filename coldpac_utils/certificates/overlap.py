"""Shows that no row of the sample is in `prior_data`, by ids, by origins or by values."""

from typing import Any

import numpy as np
import torch
from scipy.stats import poisson
from torch import Tensor

from coldpac_utils.certificates.iid_sample import Rows
from coldpac_utils.network.batches.hashes import row_hashes
from coldpac_utils.network.batches.inputs import (
    Bundle,
    Inputs,
    mapped,
    mask_of,
    parts_of,
    with_parts,
)

MOST_SHARED = 0.02  # Repeats in more than this share of the sample could hide a real leak.
CHANCE_QUANTILE = 0.999
_TELLING = 8  # A shorter start of a sequence is too often shared by chance.
_SPLIT = "Certify on rows that were held out from everything behind the prior."


def check_disjoint(sample: Rows, prior: Rows, row_ids: Any) -> str:
    """Raise if they share rows, or cannot be compared. Otherwise say how we know."""
    if row_ids is not None:
        return _check_ids(row_ids, len(sample), len(prior))
    if _settled_by_origins(sample, prior.origins):
        return "they are disjoint subsets of one Dataset"
    if cause := _incomparable(sample, prior) or ("" if prior.is_steady() else "it is augmented"):
        raise ValueError(
            f"prior_data cannot be compared with data, because {cause}. Give its rows prepared "
            "as those of data are, or row_ids=(ids of data, ids of prior_data)."
        )
    return _check_contents(*_comparable_hashes(sample, prior))


def _shapes(*sets: Rows) -> list[set[torch.Size]]:
    """The shapes that each input has anywhere in these sets."""
    layouts = [layout for rows in sets for layout in rows.layouts]
    return [{shape for shape, _ in each} for each in zip(*layouts, strict=True)]


def are_tokens(part: Tensor) -> bool:
    """Pixels are bytes, and tokens are wider integers."""
    return part.ndim == 2 and part.dtype in (torch.int32, torch.int64)


def _incomparable(sample: Rows, prior: Rows) -> str:
    ours, theirs = sample.first[0], prior.first[0]
    names = [x.call.names if isinstance(x, Bundle) else () for x in (ours, theirs)]
    if names[0] != names[1] or len(parts_of(ours)) != len(parts_of(theirs)):
        return "it has other inputs"
    masked = mask_of(ours) is not None
    for at, shapes in enumerate(_shapes(sample, prior)):
        if len({shape.numel() for shape in shapes}) == 1:
            continue
        # Only a sequence's length may differ.
        ragged = any(len(_shapes(rows)[at]) > 1 for rows in (sample, prior))
        tokens = all(are_tokens(parts_of(x)[at]) for x in (ours, theirs))
        if len({shape[1:] for shape in shapes}) > 1 or not (
            masked or ragged or tokens or isinstance(ours, Bundle)
        ):
            return "its inputs have another size"
    return ""


def _cuts(sample: Rows, prior: Rows, uneven: list[int]) -> dict[int, int]:
    """Where to cut each input that one set may have truncated sooner than the other."""
    cuts = {}
    for at in uneven:
        ours, theirs = (max(shape[0] for shape in _shapes(rows)[at]) for rows in (sample, prior))
        if ours != theirs and min(ours, theirs) > _TELLING:
            cuts[at] = min(ours, theirs) - 1  # A tokeniser may end a truncated row with a mark.
    return cuts


def _comparable_hashes(sample: Rows, prior: Rows) -> tuple[np.ndarray, np.ndarray]:
    """A row of hashes for each example. Two examples are equal if they have any in common.

    The sets may differ in precision, in the order of their axes, and in padding and truncation.
    """
    dtypes = [{dtype for layout in rows.layouts for _, dtype in layout} for rows in (sample, prior)]
    halves = [t for t in (torch.float16, torch.bfloat16) if (t in dtypes[0]) != (t in dtypes[1])]
    shapes = _shapes(sample, prior)
    uneven = [at for at, each in enumerate(shapes) if len({s.numel() for s in each}) > 1]
    axes = ({tuple(n for n in shape if n > 1) for shape in each} for each in shapes)
    permuted = not uneven and any(
        len(each) > len({tuple(sorted(s)) for s in each}) for each in axes
    )
    # Without a mask we do not know the padding's value, nor which rows have any.
    unmasked = uneven if mask_of(sample.first[0]) is None else []
    paddings = [{}, *(dict.fromkeys(unmasked, end) for end in ((0, -1) if unmasked else ()))]
    cuts = _cuts(sample, prior, uneven)
    if not (halves or permuted or unmasked or cuts):
        return sample.hashes[:, None], prior.hashes[:, None]

    def common(part: Tensor) -> Tensor:
        for half in halves if part.is_floating_point() else ():
            part = part.to(half)
        return part.reshape(len(part), -1).float().sort(1).values if permuted else part

    def hashed(given: Inputs, _: Tensor) -> np.ndarray:
        x = mapped(given, common)
        found = [row_hashes(x, padding) for padding in paddings]
        if cuts:
            starts = (p[:, : cuts[at]] if at in cuts else p for at, p in enumerate(parts_of(x)))
            found.append(row_hashes(with_parts(x, starts)))
        return np.stack(found, 1)

    return sample.rehashed(hashed), prior.rehashed(hashed)


def _check_ids(row_ids: Any, sample_size: int, prior_size: int) -> str:
    try:
        ours, theirs = (np.asarray(ids).reshape(-1).tolist() for ids in row_ids)
    except (TypeError, ValueError):
        raise TypeError("row_ids must be a pair: (ids of data, ids of prior_data).") from None
    if (len(ours), len(theirs)) != (sample_size, prior_size):
        raise ValueError(
            f"row_ids has {len(ours)} and {len(theirs)} ids, but data and prior_data have "
            f"{sample_size} and {prior_size} rows. Give one id per row."
        )
    if len(set(ours)) < len(ours):
        raise ValueError("row_ids repeats an id within data. Give each example once.")
    _refuse_shared(len(set(ours) & set(theirs)))
    return "their row ids differ"


def _refuse_shared(count: int) -> None:
    if count:
        raise ValueError(f"{count:,} rows of data are also in prior_data. {_SPLIT}")


def _settled_by_origins(sample: Rows, theirs: Any) -> bool:
    if sample.origins is None or theirs is None:
        return False
    _refuse_shared(len(set(sample.origins) & set(theirs)))
    # Two Dataset objects may wrap the same rows, so only places within one of them count.
    return len({dataset for dataset, _ in [*sample.origins, *theirs]}) == 1


def _repeated_pairs(hashes: np.ndarray) -> int:
    counts = np.unique(hashes, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def _check_contents(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Allow as many equal inputs across the sets as the repeats within them predict."""
    shared = int(np.isin(ours, theirs).any(1).sum())
    if not shared:
        return "no input is in both"
    n, m = len(ours), len(theirs)
    pairs_within = max(1, (n * (n - 1) + m * (m - 1)) // 2)
    # Padding can hide a repeat from one kind of hash, so the kind that finds the most counts.
    repeats = max(
        _repeated_pairs(a) + _repeated_pairs(b) for a, b in zip(ours.T, theirs.T, strict=True)
    )
    expected = repeats / pairs_within * n * m
    if not expected or shared > min(poisson.ppf(CHANCE_QUANTILE, expected), MOST_SHARED * n):
        raise ValueError(
            f"{shared:,} of the {n:,} rows of data have the same inputs as a row of prior_data: "
            f"too many to pass as chance repeats. {_SPLIT} If they are different records with "
            "equal values, settle it with row_ids=(ids of data, ids of prior_data)."
        )
    return (
        f"{shared:,} inputs are in both, taken as chance: repeats within the two sets predict "
        f"{expected:.1f}; row_ids would settle it"
    )
