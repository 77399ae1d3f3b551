"""From a user's file to arrays and splits, with an account of all that was done to it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from coldpac_utils.data.splits import split_rows
from coldpac_utils.own_table import cells, encoding
from coldpac_utils.own_table.cells import Spelling
from coldpac_utils.own_table.encoding import Column
from coldpac_utils.own_table.spreadsheet import folded, read_sheet

FEWEST_ROWS, MOST_INPUTS = 50, 2_000
_SHARES = {"validation": 0.15, "held_out": 0.25}


@dataclass(frozen=True)
class UserTable:
    """`y` is standardised, or class numbers. `rows` has "train", "validation" and "held_out"."""

    x: np.ndarray
    y: np.ndarray
    rows: dict[str, np.ndarray]
    features: list[Column]
    target: Column
    spelling: Spelling
    notes: list[str]
    treatments: dict[str, str]  # by column


def load_user_table(
    path: Path, target: str, task: str | None, spelling: Spelling, seed: int
) -> UserTable:
    """Every rule is fitted on the training rows, so the held-out ones can be a bound's sample."""
    sheet = read_sheet(path, [target])
    table, notes, spelling = sheet.cells, list(sheet.notes), spelling.settled_by(sheet)
    name, *twins = (
        c for c in table if folded(c).split(" (column ")[0] == folded(target).split(" (column ")[0]
    )
    if twins:
        raise ValueError(
            f"{len(twins) + 1} columns are called {name!r}. Rename all but the target."
        )
    numeric = cells.is_numeric(table[name])
    has_target = (encoding.class_labels(table[name], spelling, numeric) != "").to_numpy()
    if not has_target.all():
        notes.append(f"Left out {_some(table[name][~has_target])} with no usable target.")
    table = table[has_target]
    if len(table) < FEWEST_ROWS:
        raise ValueError(
            f"The table has {len(table)} rows with a target, and needs at least {FEWEST_ROWS}."
        )
    sizes = {split: round(share * len(table)) for split, share in _SHARES.items()}
    rows = split_rows(len(table), sizes, seed=seed)
    rows["train"] = rows.pop("rest")
    train = table.iloc[rows["train"]]

    goal = encoding.target_rule(train[name], spelling, task)
    if goal.kind == "class":
        y = goal.codes(table[name], spelling)
        treatments = {name: f"The target: {len(goal.categories)} classes."}
        if (rare := y == len(goal.categories)).any():
            treatments[name] += (
                f" Rarer labels count as one class, {encoding.OTHER}: {_some(table[name][rare])}."
            )
    else:
        y = ((goal.values(table[name], spelling) - goal.centre) / goal.scale).astype(np.float32)
        treatments = {name: "The target: numbers."}
    features = []
    for other in table.columns.drop(name):
        rule, treatments[other] = encoding.feature_rule(train[other], spelling, len(sheet.cells))
        if rule is not None:
            features.append(rule)
            treatments[other] += _gaps(rule, table[other], spelling)
    # Sorting makes the result independent of their order in the file.
    features.sort(key=lambda rule: folded(rule.name))
    width = sum(len(rule.categories) or 1 for rule in features)
    if not 0 < width <= MOST_INPUTS:
        raise ValueError(
            f"The other columns make {width:,} inputs, and from 1 to {MOST_INPUTS:,} are needed. "
            "Constant columns and identifiers make none, and a category makes one for each value."
        )
    x = encoding.encode(features, table, spelling)
    if repeats := int(pd.DataFrame(x).assign(y=y).duplicated().sum()):
        notes.append(
            f"{repeats:,} row(s) equal an earlier one, and were kept as separate records. If they "
            "are copies, remove them: the guarantees assume independent rows."
        )
    return UserTable(x, y, rows, features, goal, spelling, notes, treatments)


def _some(column: pd.Series) -> str:
    return f"{len(column):,} row(s), such as line {column.index[0]} (“{column.iloc[0]}”)"


def _gaps(rule: Column, column: pd.Series, spelling: Spelling) -> str:
    if rule.kind == "category" or not (gaps := np.isnan(rule.values(column, spelling))).any():
        return ""
    unreadable = column[gaps & cells.filled(column)]
    text = f" {gaps.sum():,} missing, replaced by the mean{' and flagged' * rule.flags_missing}."
    return text + (f" Unreadable, and so missing: {_some(unreadable)}." if len(unreadable) else "")
