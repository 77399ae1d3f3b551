"""Turns a table's columns into a network's inputs and targets, by rules fitted on some rows."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from coldpac_utils.own_table import amounts, dates
from coldpac_utils.own_table.cells import each, filled, folded, labels, option
from coldpac_utils.own_table.spelling import Spelling

MOST_CATEGORIES, MOST_CLASSES, FEWEST_OF_A_KIND = 30, 100, 5
OTHER = "(other)"
# Values are clipped at this many standard deviations, so a wild one cannot swamp the rest.
_FURTHEST = 10.0
_ID = re.compile(r"(?i:^|[ _.-])(?i:id|key|index)$|[a-z]I[dD]$")


@dataclass(frozen=True)
class Column:
    """One column's rule. `kind` is a value of --type or, for a target, "class"."""

    name: str
    kind: str
    centre: float = 0.0
    scale: float = 1.0
    flags_missing: bool = False
    categories: list[str] = field(default_factory=list)
    numeric: bool = False  # whether the categories are numbers, however they are spelt
    has_other: bool = True  # whether a target's training rows have any of the rare classes
    exact: bool = False  # whether the kind is beyond doubt; categories are then taken as written
    unit: str = ""
    order: str | None = None  # This and `first_year` are as in `dates.days`.
    first_year: int | None = None

    def fitted(self, values: np.ndarray) -> "Column":
        known = values[np.isfinite(values)]
        centre, scale = float(known.mean()), float(known.std() if np.ptp(known) else 1)
        return replace(self, centre=centre, scale=scale, flags_missing=len(known) < len(values))

    def values(self, column: pd.Series, spelling: Spelling) -> np.ndarray:
        if self.kind != "date":
            return amounts.numbers(column, spelling.decimal, self.unit)
        if (order := self.order) in (None, dates.DAY_FIRST, dates.MONTH_FIRST):
            # New rows may show an order of their own. Dates that lack a year are put in 2000.
            in_2000 = max(abs(self.centre - 11_140), self.scale) < 184 and not self.first_year
            partial = [dates.NO_DAY] * bool(self.first_year) + [dates.NO_YEAR] * in_2000
            order = dates.order_of(column, [*dates.ORDERS[:2], *partial], [*spelling.orders, order])
        return dates.days(column, order, self.first_year)

    def keys(self, column: pd.Series, spelling: Spelling) -> pd.Series:
        """Each cell in the form in which it is compared, or ``""`` if it is missing."""
        if self.numeric or self.kind in ("number", "date"):
            return labels(pd.Series(self.values(column, spelling), column.index))
        texts = labels(column, keep_na=self.exact)
        return texts if self.exact else pd.Series(each(texts, folded), column.index, object)

    def troubles(self, column: pd.Series, spelling: Spelling) -> dict[str, np.ndarray]:
        """The cells that do not reach the network as they were written, by what befalls them."""
        if self.kind == "category":
            unknown = self.codes(column, spelling) == len(self.categories)
            found = {"a category that training saw seldom or never": unknown & filled(column)}
        else:
            values, present = self.values(column, spelling), filled(column)
            present &= ~dates.is_placeholder(column) if self.kind == "date" else True
            far = np.abs(values - self.centre) > _FURTHEST * self.scale
            if math.isclose(self.scale**2, self.centre * (1 - self.centre)):
                far &= ~np.isin(values, (0, 1))  # A rare "yes" loses nothing by being clipped.
            found = {"unreadable, and so missing": np.isnan(values) & present}
            found[f"clipped at {_FURTHEST:g} standard deviations"] = far
        return {trouble: where for trouble, where in found.items() if where.any()}

    def typed_labels(self) -> list[Any]:
        """A target's classes as pandas would read them: numbers, truth values or text."""
        if sorted(map(folded, self.categories)) == ["false", "true"]:
            return [folded(label) == "true" for label in self.categories]
        if not self.numeric:
            return list(self.categories)
        numbers = list(map(float, self.categories))
        return list(map(int, numbers)) if all(map(float.is_integer, numbers)) else numbers

    def codes(self, column: pd.Series, spelling: Spelling) -> np.ndarray:
        """Each cell's place among the categories, or their count if it has none."""
        places = {c if self.exact else folded(c): at for at, c in enumerate(self.categories)}
        return each(self.keys(column, spelling), lambda key: places.get(key, len(places)), int)

    def common(self, column: pd.Series, spelling: Spelling) -> list[str]:
        """The keys of the categories that are not rare, commonest first."""
        counts = self.keys(column, spelling).value_counts().sort_index()
        return list((-counts[counts >= FEWEST_OF_A_KIND]).sort_values(kind="stable").index)

    def inputs(self, column: pd.Series, spelling: Spelling) -> np.ndarray:
        if self.kind == "category":
            return np.eye(len(self.categories) + 1, dtype="f4")[self.codes(column, spelling), :-1]
        values = self.values(column, spelling)
        parts = [((values - self.centre) / self.scale).clip(-_FURTHEST, _FURTHEST)]
        if self.kind == "date":
            parts += [wave(2 * math.pi * values / 365.25) for wave in (np.sin, np.cos)]
        parts += [np.isnan(values)] * self.flags_missing
        return np.nan_to_num(np.column_stack(parts)).astype("f4")

    def example(self, column: pd.Series, values: np.ndarray) -> str:
        """Name the unit, and show how the first cell that ends in letters or is a time was read."""
        unit = f", in {'minutes' if self.unit == amounts.TIME else self.unit}" * bool(self.unit)
        spelt = each(column, lambda cell: str(cell)[-1:].isalpha() or ":" in str(cell), bool)
        at = np.flatnonzero(spelt & np.isfinite(values))[:1]
        return unit + "".join(f": “{column.iloc[i]}” is {values[i]:,.12g}" for i in at)


def feature_rule(rule: Column, train: pd.Series, spelling: Spelling) -> tuple[Column | None, str]:
    """Fit a column's rule, or give None to leave it out, and say why."""
    if rule.kind == "ignore":
        return None, "Left out, as you asked."
    if (distinct := rule.keys(train, spelling).nunique()) == 1:
        return None, "Left out: it is empty, or has one value in all the training rows."
    cure = f" To use it as numbers, add {option(rule.name, 'number')}."
    if rule.kind == "category":
        cure *= bool(pd.notna(amounts.units(train)).mean() > 0.5)
        common = rule.common(train, spelling)[:MOST_CATEGORIES]
        if not common or distinct > max(len(train) / 2, MOST_CATEGORIES):
            return None, f"Left out: most values differ, as in an identifier or free text.{cure}"
        words = [f"{len(common)} categories." if len(common) > 1 else "One common category."]
        words += [f"{distinct - len(common):,} rarer count as one."] * (distinct > len(common) + 1)
        words += ["A missing value is a category."] * ("" in common)
        words += ["Case is ignored."] * (distinct < labels(train).nunique())
        return replace(rule, categories=common), " ".join(words) + cure
    rule = rule.fitted(values := rule.values(train, spelling))
    if rule.kind == "number":
        if not (rule.exact or rule.unit) and (values == values.round()).all():
            # Row numbers have few gaps. Those of a filtered table have more, but still rise.
            rising = (np.diff(values[train.index.argsort()]) > 0).all()
            varied = distinct / len(train)
            dense = np.ptp(values) <= (20 if rising else 1.1) * np.ptp(train.index)
            if (dense and varied == 1) or (_ID.search(rule.name) and varied > 0.5):
                return None, f"Left out: it is a row number or an identifier.{cure}"
        return rule, f"Numbers{rule.example(train, values)}."
    first, last = (np.datetime64(math.floor(end(values)), "D") for end in (np.nanmin, np.nanmax))
    span = f" The training rows run from {first} to {last}." * (rule.order != dates.NO_YEAR)
    return rule, f"Dates, as a time and a season.{span}"


def target_rule(rule: Column, train: pd.Series, spelling: Spelling) -> Column:
    if rule.kind == "number":
        if not np.ptp(values := rule.values(train, spelling)):
            raise ValueError(f"Column {rule.name!r} is constant, so there is nothing to predict.")
        return rule.fitted(values)
    classes = sorted(rule.common(train, spelling), key=lambda text: (folded(text), text))
    if not 2 <= len(classes) <= MOST_CLASSES:
        cure = "Use --task regression" if rule.numeric else "Merge labels, or change the --target"
        raise ValueError(
            f"Column {rule.name!r} has {len(classes):,} class(es) with {FEWEST_OF_A_KIND} or more "
            f"training rows, and needs from 2 to {MOST_CLASSES}. {cure}."
        )
    rule = replace(rule, categories=classes)
    return replace(rule, has_other=bool((rule.codes(train, spelling) == len(classes)).any()))
