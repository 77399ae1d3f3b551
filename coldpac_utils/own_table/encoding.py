"""Turns a table's columns into a network's inputs and targets, by rules fitted on some rows."""

import math
import re
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from coldpac_utils.own_table import cells
from coldpac_utils.own_table.cells import Spelling
from coldpac_utils.own_table.spreadsheet import folded

MOST_CATEGORIES, MOST_CLASSES, FEWEST_OF_A_KIND = 30, 100, 5
FEW_VALUES = 10  # A target with at most this many whole numbers is taken for classes.
OTHER = "(other)"
# Values are clipped at this many standard deviations, so a wild one cannot swamp the rest.
_FURTHEST = 10.0
_IDENTIFIER = re.compile(r"(?i:^|.*[ _.-])(?i:id|uuid|key|index)$|.*[a-z](?:Id|ID)$")


@dataclass(frozen=True)
class Column:
    """One column's rule. `kind` is "number", "date", "category" or, for a target, "class"."""

    name: str
    kind: str
    centre: float = 0.0
    scale: float = 1.0
    flags_missing: bool = False
    categories: list[str] = field(default_factory=list)
    numeric: bool = False  # whether the categories are numbers, however they are spelt

    @classmethod
    def of_values(cls, name: str, kind: str, values: np.ndarray) -> Self:
        known = values[np.isfinite(values)]
        return cls(name, kind, float(known.mean()), float(known.std()), len(known) < len(values))

    def values(self, column: pd.Series, spelling: Spelling) -> np.ndarray:
        return spelling.days(column) if self.kind == "date" else spelling.numbers(column)

    def codes(self, column: pd.Series, spelling: Spelling) -> np.ndarray:
        """Each cell's place among the categories, or their count if it has none."""
        places = {folded(category): place for place, category in enumerate(self.categories)}
        texts = class_labels(column, spelling, self.numeric)
        return texts.map({t: places.get(folded(t), len(places)) for t in texts.unique()}).to_numpy(
            int
        )

    def inputs(self, column: pd.Series, spelling: Spelling) -> np.ndarray:
        if self.kind == "category":
            return np.eye(len(self.categories) + 1)[self.codes(column, spelling), :-1]
        values = self.values(column, spelling)
        parts = [((values - self.centre) / self.scale).clip(-_FURTHEST, _FURTHEST)]
        if self.kind == "date":
            parts += [wave(2 * math.pi * values / 365.25) for wave in (np.sin, np.cos)]
        if self.flags_missing:
            parts.append(np.isnan(values))
        return np.nan_to_num(np.column_stack(parts))


def class_labels(column: pd.Series, spelling: Spelling, numeric: bool) -> pd.Series:
    return cells.labels(pd.Series(spelling.numbers(column), column.index) if numeric else column)


def _common(texts: pd.Series) -> list[str]:
    """The categories that are not rare, commonest first, each in its commonest spelling."""
    counts = texts.value_counts().rename_axis("text").reset_index(name="rows")
    counts = counts.sort_values(["rows", "text"], ascending=[False, True])
    kinds = counts.groupby(counts.text.map(folded)).agg(
        text=("text", "first"), rows=("rows", "sum")
    )
    kinds = kinds[kinds.rows >= FEWEST_OF_A_KIND]
    return kinds.sort_values("rows", ascending=False, kind="stable").text.tolist()


def feature_rule(train: pd.Series, spelling: Spelling, rows: int) -> tuple[Column | None, str]:
    """A column's rule, or None to leave it out, and the reason. `rows` counts the table's."""
    name, texts = str(train.name), cells.labels(train)
    kind = "number" if cells.is_numeric(train) else "date" if cells.is_date(train) else "category"
    if kind == "category":
        distinct, common = texts.map(folded).nunique(), _common(texts)[:MOST_CATEGORIES]
        if distinct == 1:
            return None, "Left out: it is constant or empty."
        if not common or distinct > max(len(train) / 2, MOST_CATEGORIES):
            return None, "Left out: nearly every value differs, as in an identifier or free text."
        merged = f" {distinct - len(common):,} rarer ones count as one." * (distinct > len(common))
        blank = " A missing value is a category." * bool((texts == "").any())
        return Column(name, kind, categories=common), f"{len(common)} categories.{merged}{blank}"
    values = Column(name, kind).values(train, spelling)
    known = values[np.isfinite(values)]
    distinct = len(np.unique(known))
    if distinct <= 1 and len(known) in (0, len(values)):
        return None, "Left out: it is constant or empty."
    if kind == "number" and (known == known.round()).all():
        counts_rows = distinct == len(train) and np.ptp(known) <= 1.1 * rows
        if counts_rows or (_IDENTIFIER.match(name) and distinct > len(train) / 2):
            return None, "Left out: it numbers the rows, as an identifier does."
    rule = Column.of_values(name, kind, values)
    rule = rule if distinct > 1 else Column(name, kind, rule.centre, 1.0, True)
    return rule, "Numbers." if kind == "number" else "Dates, as a time and a season."


def target_rule(train: pd.Series, spelling: Spelling, task: str | None) -> Column:
    name, numeric = str(train.name), cells.is_numeric(train)
    if task == "regression" and not numeric:
        raise ValueError(
            f"Column {name!r} holds text such as {train.iloc[0]!r}, so it needs "
            "--task classification."
        )
    if numeric:
        values = spelling.numbers(train)
        distinct = np.unique(values[np.isfinite(values)])
        if len(distinct) < 2:
            raise ValueError(f"Column {name!r} is constant, so there is nothing to predict.")
        few = len(distinct) <= FEW_VALUES and (distinct == distinct.round()).all()
        if task == "regression" or not (task or few):
            return Column.of_values(name, "number", values)
    texts = class_labels(train, spelling, numeric)
    classes = _common(texts[texts != ""])
    if not 2 <= len(classes) <= MOST_CLASSES:
        cure = (
            "Use --task regression" if numeric else "Merge its labels, or choose another --target"
        )
        raise ValueError(
            f"Column {name!r} has {len(classes):,} class(es) with {FEWEST_OF_A_KIND} or more "
            f"training rows, and needs from 2 to {MOST_CLASSES}. {cure}."
        )
    return Column(name, "class", categories=sorted(classes, key=folded), numeric=numeric)


def encode(rules: list[Column], table: pd.DataFrame, spelling: Spelling) -> np.ndarray:
    """The network's inputs. Columns are found by name, in any order and letter case."""
    names = {folded(name): name for name in table}
    if absent := [rule.name for rule in rules if folded(rule.name) not in names]:
        raise ValueError(
            f"The rows lack the column(s) {', '.join(map(repr, absent))}. "
            "Add them, empty if unknown."
        )
    parts = [
        rule.inputs(table[names[folded(rule.name)]], spelling).astype(np.float32) for rule in rules
    ]
    return np.concatenate(parts, axis=1)
