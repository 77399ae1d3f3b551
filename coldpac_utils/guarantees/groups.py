"""Divides the sample into the groups that `by` names."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from coldpac_utils.certificates.iid_sample import Rows
from coldpac_utils.records.record import Group, Label
from coldpac_utils.records.schema import MOST_GROUPS


@dataclass(frozen=True)
class Groups:
    """`members` holds each row's place in `labels`, and `by` is what a record calls this kind."""

    by: str | None
    labels: list[Label]
    members: Tensor

    def __post_init__(self) -> None:
        if len(self.labels) > MOST_GROUPS:
            raise ValueError(
                f"by makes {len(self.labels):,} groups, and at most {MOST_GROUPS:,} can be "
                "certified. Give each row a label that it shares with many others."
            )

    @classmethod
    def whole(cls, n: int) -> Self:
        return cls(None, ["all"], torch.zeros(n, dtype=torch.int64))

    @classmethod
    def of_classes(cls, y: Tensor, classes: int) -> Self:
        """A class without rows is listed too, since nothing is guaranteed of it."""
        return cls("class", list(range(classes)), y.cpu())

    @classmethod
    def of_labels(cls, by: Any, sample: Rows) -> Self:
        values = by.cpu().numpy() if isinstance(by, Tensor) else np.asarray(by, dtype=object)
        if values.shape != (len(sample),):
            raise ValueError(
                f'by must be "class", or one label for each of the {len(sample):,} rows of data, '
                f"but it has the shape {values.shape}."
            )
        _check_order_is_plain(sample)
        members, labels = pd.factorize(values, sort=True)
        if (members < 0).any():
            raise ValueError(
                f"by has no label for row {members.argmin()}. Give such rows a label of their own."
            )
        return cls("label", list(map(_plain, labels)), torch.from_numpy(members).long())

    @property
    def sizes(self) -> list[int]:
        return self.members.bincount(minlength=len(self.labels)).tolist()

    def rows(self, index: int) -> Tensor:
        return (self.members == index).nonzero()[:, 0]

    def sums(self, values: Tensor) -> Tensor:
        """Add up (..., rows) within each group, in float64."""
        zeros = torch.zeros(*values.shape[:-1], len(self.labels), dtype=torch.float64)
        return zeros.index_add_(-1, self.members, values.cpu().double())

    def measured(self, scores: Tensor) -> tuple[Group, ...]:
        """From `scores`: each row's loss if it is answered, and whether it is."""
        each = zip(self.labels, self.sizes, *self.sums(scores).tolist(), strict=True)
        return tuple(
            Group(label, n, min(loss / max(answers, 1), 1.0), int(answers))
            for label, n, loss, answers in each
        )


def _plain(label: Any) -> Label:
    """A label that JSON can hold."""
    label = label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
    is_plain = isinstance(label, str | int) or (isinstance(label, float) and np.isfinite(label))
    return label if is_plain else str(label)


def _check_order_is_plain(sample: Rows) -> None:
    """Labels are matched to rows by position, so there must be one way to number the rows."""
    reading = sample.reading
    if not reading.is_loader:
        return
    if reading.order is None:
        again = Rows.read(replace(reading, seed=reading.seed + 1))
        plain = np.array_equal(sample.hashes, again.hashes)
    else:
        indices = list(getattr(reading.data.batch_sampler.sampler, "indices", ()))
        plain = indices == sorted(indices)
    if not plain:
        raise ValueError(
            "by gives a label for each row, but the rows of data have no fixed order. Give a "
            "Dataset, a Subset of one, or a stream that does not shuffle."
        )
