"""From a user's file to arrays and splits, with an account of all that was done to it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from coldpac_utils.own_table.cells import NO_NUMBER, folded, option, some
from coldpac_utils.own_table.encoding import Column, feature_rule, target_rule
from coldpac_utils.own_table.reading import readings
from coldpac_utils.own_table.spelling import Spelling
from coldpac_utils.own_table.spreadsheet import Sheet, column_named, read_sheet
from coldpac_utils.own_table.subjects import INDEPENDENT, Subjects, find_subjects
from coldpac_utils.own_table.summary_rows import summary_lines

FEWEST_ROWS, MOST_INPUTS = 50, 2_000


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
    subjects: Subjects
    ordered_by: str | None  # a column of dates or numbers
    left_out: int  # the rows that have no target, or are summaries


def load_user_table(
    path: Path, target: str, task: str | None, given: Spelling, seed: int, group: str | None = None
) -> UserTable:
    """Every rule is fitted on the training rows, so the held-out ones can be a bound's sample."""
    sheet = read_sheet(path, [target])
    name = column_named(sheet.cells, target, "--target")
    if group is not None and (group != INDEPENDENT or group in map(folded, sheet.cells)):
        group = column_named(sheet.cells, group, "--group")
    if group == name:
        raise ValueError("--group names the target. Give the column that tells subjects apart.")
    table, spelling, notes = _examples(sheet, given)
    kinds = {other: "category" for other in table if folded(other) in sheet.categories}
    kinds |= {group: "ignore"} if group and group in table else {}
    for other, _, kind in (text.rpartition("=") for text in given.types):
        kinds[column_named(table, other, "--type")] = kind
    goal, *rules = readings(table, name, spelling, kinds, task)
    if (lacking := (goal.keys(table[name], spelling) == "").to_numpy()).any():
        notes.append(f"Left out for want of a target: {some(table[name], lacking)}.")
    _require_rows(table := table[~lacking])
    as_input = replace(goal, kind="category" if goal.kind == "class" else "number", exact=True)
    subjects = find_subjects(table, [as_input, *rules], spelling, group, seed)
    train = table.iloc[(rows := subjects.split(seed))["train"]]
    goal = target_rule(goal, train[name], spelling)
    y, said = _target(goal, table[name], spelling)
    features, treatments = [], {name: said}
    for read in rules:
        rule, treatments[read.name] = feature_rule(read, train[read.name], spelling)
        idle = read.name in subjects.labels and kinds.get(read.name) not in ("number", "date")
        if idle or (read.name in subjects.columns and read.kind == "category"):
            treatments[read.name] = "Left out: it says which rows belong together."
        elif rule is not None:
            features.append(rule)
            treatments[rule.name] += _gaps(rule, table[rule.name], spelling)
    # Sorting makes the result independent of their order in the file.
    features.sort(key=lambda rule: folded(rule.name))
    if not 0 < (width := sum(len(rule.categories) or 1 for rule in features)) <= MOST_INPUTS:
        raise ValueError(
            f"The other columns make {width:,} inputs, and from 1 to {MOST_INPUTS:,} are needed. "
            "Constant columns and identifiers make none, and a category makes one for each value."
        )
    x = np.hstack([rule.inputs(table[rule.name], spelling) for rule in features])
    order, left_out = _order(features, table, spelling), len(sheet.cells) - len(table)
    account = notes, treatments, subjects, order, left_out
    return UserTable(x, y, rows, features, goal, spelling, *account)


def _require_rows(table: pd.DataFrame) -> None:
    if len(table) < FEWEST_ROWS:
        raise ValueError(f"The table has {len(table)} usable rows. Give at least {FEWEST_ROWS}.")


def _examples(sheet: Sheet, spelling: Spelling) -> tuple[pd.DataFrame, Spelling, list[str]]:
    """The rows that are no summaries, with their codes for missing values emptied."""
    table, notes = sheet.cells, list(sheet.notes)
    _require_rows(table)
    if lines := summary_lines(table):
        listed = ", ".join(map(str, lines[:10])) + ", …" * (len(lines) > 10)
        notes.append(f"Left out line(s) {listed}, which hold totals or other summaries.")
        table = table.drop(index=lines)
    for code in (code for code in spelling.missing if "=" in code):
        column_named(table, code.rpartition("=")[0], "--missing")
    spelling = spelling.settled_by(table, sheet.delimiter)
    if coded := sum(spelling.codes_in(column).sum() for _, column in table.items()):
        notes.append(f"{coded:,} cell(s) hold one of your codes for a missing value.")
    return spelling.without_codes(table), spelling, notes


def _order(features: list[Column], table: pd.DataFrame, spelling: Spelling) -> str | None:
    """An input by which the rows are ordered, if only within each subject. Dates come first."""
    trends = {}
    for rule in (rule for rule in features if rule.kind != "category"):
        steps = np.sign(pd.Series(rule.values(table[rule.name], spelling)).dropna().diff().dropna())
        if (steps := steps[steps != 0]).size >= 2 and abs(steps.mean()) >= 0.5:
            trends[rule.name] = rule.kind == "date", abs(steps.mean())
    return max(trends, key=lambda name: trends[name], default=None)


def _target(goal: Column, column: pd.Series, spelling: Spelling) -> tuple[np.ndarray, str]:
    if goal.kind != "class":
        values = goal.values(column, spelling)
        y = ((values - goal.centre) / goal.scale).astype(np.float32)
        return y, f"The target: numbers{goal.example(column, values)}."
    y, said = goal.codes(column, spelling), f"The target: {len(goal.categories)} classes."
    if (rare := y == len(goal.categories)).any():
        said += f" Rarer labels always count as errors: {some(column, rare)}."
    for label in (label for label in goal.categories if folded(label) in NO_NUMBER - {"none"}):
        cure = option(goal.name, label, "--missing")
        said += f" “{label}” is a class. If it means missing, add {cure}."
    return y, said


def _gaps(rule: Column, column: pd.Series, spelling: Spelling) -> str:
    if rule.kind == "category":
        return ""
    gaps, found = np.isnan(rule.values(column, spelling)).sum(), rule.troubles(column, spelling)
    said = f" {gaps:,} missing, replaced by the mean{' and flagged' * rule.flags_missing}."
    more = (f" {what.capitalize()}: {some(column, own)}." for what, own in found.items())
    return said * bool(gaps) + "".join(more)
