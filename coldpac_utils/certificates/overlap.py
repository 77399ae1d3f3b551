"""Shows that no row of the sample is in `prior_data`, by their ids and by their values."""

from typing import Any

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

from coldpac_utils.certificates.iid_sample import MOST_SHARED, Rows
from coldpac_utils.network.batches.hashes import row_hashes, whole_row_hashes
from coldpac_utils.network.batches.inputs import (
    Bundle,
    Inputs,
    mapped,
    mask_of,
    parts_of,
    with_parts,
)

_CHANCE = 1e-3  # Sharing that is less likely than this is no chance. With ids, we allow its square.
_TELLING = 8  # A shorter start of a sequence is too often shared by chance.
_SPLIT = "Certify on rows that were held out from everything behind the prior."


def check_disjoint(sample: Rows, prior: Rows, row_ids: Any) -> str:
    """Raise if they share rows, or cannot be compared. Otherwise say how we know."""
    by_ids = _check_ids(sample, prior, row_ids)
    cause = _incomparable(sample, prior)
    by_values = "" if cause else _check_values(sample, prior, bool(by_ids))
    if not (cause := cause or ("" if prior.is_steady() else "it is augmented")):
        return f"{by_ids}; {by_values}" if by_ids else by_values
    if by_ids:
        return f"{by_ids}; their values cannot be compared"
    raise ValueError(
        f"prior_data cannot be compared with data, because {cause}. Give its rows prepared as "
        "those of data are, or row_ids=(ids of data, ids of prior_data)."
    )


def check_tuned_apart(tuned_on: np.ndarray, prior: Rows | None, sample: Rows) -> str:
    """Raise unless all the rows whose evidence set the prior variance are in `prior_data`."""
    if prior is not None:
        known = prior.hashes
        if isinstance(prior.first[0], Tensor) and not np.isin(tuned_on, known).all():
            known = prior.rehashed(lambda x, _: whole_row_hashes(parts_of(x)[0]))
        if np.isin(tuned_on, known).all():
            return "only prior_data trained the weights, on which the tuned prior variance depends"
    seen = np.isin(tuned_on, sample.hashes).mean() > MOST_SHARED
    raise ValueError(
        f'prior_var="evidence" was tuned on rows {"of data" if seen else "that prior_data lacks"}. '
        "Let certify search prior_vars in its place, at a small cost; or tune on unaugmented rows, "
        "give them as prior_data, and certify on others."
    )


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


def _check_ids(sample: Rows, prior: Rows, row_ids: Any) -> str:
    """Say how the ids show that the records differ, if there are any ids."""
    ours: list[Any] = sample.origins or []
    theirs: list[Any] = prior.origins or []
    found = "their row ids differ"
    if row_ids is not None:
        try:
            ours, theirs = (
                [str(n).removesuffix(".0") for n in np.ravel(np.asarray(ids))] for ids in row_ids
            )
        except (TypeError, ValueError):
            raise TypeError("row_ids must be a pair: (ids of data, ids of prior_data).") from None
        if (len(set(ours)), len(ours), len(theirs)) != (len(sample), len(sample), len(prior)):
            raise ValueError(
                f"row_ids has {len(set(ours))} distinct ids for the {len(sample)} rows of data, "
                f"and {len(theirs)} for the {len(prior)} of prior_data. Give one id per row."
            )
    elif not (ours and theirs and len({dataset for dataset, _ in ours + theirs}) == 1):
        found = ""  # Two Dataset objects may wrap the same rows, so places in both prove nothing.
    if shared := len(set(ours) & set(theirs)):
        raise ValueError(f"{shared:,} rows of data are also in prior_data. {_SPLIT}")
    return found


def _repeated_pairs(hashes: np.ndarray) -> int:
    counts = np.unique(hashes, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def _check_values(sample: Rows, prior: Rows, has_ids: bool) -> str:
    """Allow as many equal inputs across the sets as the repeats within them predict."""
    ours, theirs = _comparable_hashes(sample, prior)
    if not (shared := int(np.isin(ours, theirs).any(1).sum())):
        return "no input is in both"
    n, m = len(ours), len(theirs)
    # Padding can hide a repeat from one kind of hash, so the kind that finds the most counts.
    within = max(map(sum, zip(*(map(_repeated_pairs, h.T) for h in (ours, theirs)), strict=True)))
    # In a random split, this is the probability that two equal rows fall on different sides.
    across = 2 * n * m / ((n + m) * (n + m - 1))
    by_chance = binom.sf(shared - 1, shared + within, across) > _CHANCE ** (1 + has_ids)
    few = shared <= MOST_SHARED * n
    # Copies that were made before a split look like chance, and have different ids too.
    if not (by_chance and (within or has_ids) and (few or (has_ids and not prior.copies()))):
        cure = "Remove copies before you split your data."
        if not has_ids:
            cure = "If they are different records, give row_ids=(ids of data, ids of prior_data)."
        raise ValueError(
            f"{shared:,} of the {n:,} rows of data have the same inputs as a row of prior_data: "
            f"too many to pass as chance repeats. {_SPLIT} {cure}"
        )
    return f"{shared:,} inputs are in both, taken as chance: the sets have {within:,} repeats"
