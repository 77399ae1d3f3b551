"""Which rows belong together. A guarantee needs independent draws, which visits are not."""

import shlex
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from coldpac_utils.data.splits import split_rows
from coldpac_utils.own_table.encoding import Column, feature_rule
from coldpac_utils.own_table.spelling import Spelling
from coldpac_utils.own_table.togetherness import FEWEST_SUBJECTS, Inputs, Trial, measure

INDEPENDENT = "none"  # the value of --group that declares every row a record of its own
_ENOUGH_SUBJECTS = 50  # With fewer, a guarantee is so wide that we ask before grouping.
_SHARES = {"validation": 0.15, "held_out": 0.25}
_OR_NONE = f"or --group {INDEPENDENT} if each row is a separate record."
_COPIES = f"Many rows may be copies: add --group with the column that names subjects, {_OR_NONE}"


@dataclass(frozen=True)
class Subjects:
    """The independent units of a table."""

    of_row: np.ndarray  # Rows that share a number stay on one side of the split.
    account: tuple[str, ...] = ()  # what was found, in sentences for the report
    columns: tuple[str, ...] = ()  # those that name the subjects
    labels: tuple[str, ...] = ()  # those of `columns` that are of no use as inputs
    familiar: tuple[tuple[str, float], ...] = ()  # other columns that have a gap, and its size
    choices: int = 1  # the groupings that the data could have led to; the guarantee pays for all
    doubt: str = ""  # why no guarantee can be given

    @property
    def count(self) -> int:
        return int(self.of_row.max()) + 1

    def joined(self, keys: np.ndarray, sentence: str, *name: str) -> "Subjects":
        """Also join the rows that have the same key."""
        ends = self.of_row, self.count + pd.factorize(keys)[0]
        links = coo_array((np.ones(len(keys)), ends), (2 * len(keys),) * 2)
        of_row = pd.factorize(connected_components(links, directed=False)[1][self.of_row])[0]
        return Subjects(of_row, (*self.account, sentence), self.columns + name)

    def split(self, seed: int) -> dict[str, np.ndarray]:
        """Deal out the subjects, each with all its rows."""
        sizes = {split: round(share * self.count) for split, share in _SHARES.items()}
        dealt = split_rows(self.count, sizes, seed=seed)
        dealt["train"] = dealt.pop("rest")
        rows = np.split(self.of_row.argsort(kind="stable"), np.bincount(self.of_row).cumsum()[:-1])
        return {split: np.concatenate([rows[each] for each in own]) for split, own in dealt.items()}


def find_subjects(
    table: pd.DataFrame, rules: list[Column], spelling: Spelling, group: str | None, seed: int
) -> Subjects:
    """Join the rows of `group`, copies, and rows that prove alike. The target's rule is first."""
    apart = found = Subjects(np.arange(len(table)))
    if group is not None and group not in table:
        return replace(apart, account=("You declared every row to be a separate record.",))
    keys = {rule.name: _keys(rule, table[rule.name], spelling) for rule in rules[1:]}
    if group is not None:
        found = found.joined(keys[group], f"You named the subjects: “{group}”.", group)
    used = [r for r in rules[1:] if r.name != group and feature_rule(r, table[r.name], spelling)[0]]
    used = [rule for rule in used if rule.kind != "date"] or used  # A copy may get its own stamp.
    found, suspects = _with_copies(found, table, {r.name: keys[r.name].clip(-1) for r in used})
    if group is not None and found.count < FEWEST_SUBJECTS:
        raise ValueError(f"--group leaves {found.count} subjects, and needs {FEWEST_SUBJECTS}.")
    # Subjects can nest, as visits do in patients, so each grouping is followed by new trials.
    while group or found.count >= _ENOUGH_SUBJECTS:
        rows = np.setdiff1d(apart.of_row, found.split(seed)["held_out"])
        seen = table.iloc[rows]
        fits = (feature_rule(rule, seen[rule.name], spelling)[0] for rule in rules)
        inputs = {rule.name: rule.inputs(seen[rule.name], spelling) for rule in fits if rule}
        if (y := inputs.pop(rules[0].name, None)) is None or not inputs:
            return found  # The caller refuses such a table.
        # One row stands for each subject so far.
        one = pd.Series(found.of_row[rows]).sample(frac=1, random_state=0).drop_duplicates().index
        single = {name: x[one] for name, x in inputs.items()}
        gaps, name = measure({name: own[rows[one]] for name, own in keys.items()}, single, y[one])
        if name and not group:
            joined = found.joined(keys[name], f"Rows with one “{name}” proved to be alike.", name)
            found = replace(joined, choices=found.choices * (len(keys) + 1))
        elif suspects is not None and Trial(suspects[rows[one]]).gap(single, y[one]):
            return replace(found, doubt=_COPIES)
        else:
            idle = (n for n in found.columns if not Trial(keys[n][rows]).helps(n, inputs, y))
            return replace(found, labels=tuple(idle), familiar=tuple(gaps.items()))
    cures = [
        f"Rows with one “{name}” belong together, which leaves only {found.count} subjects: add "
        f"--group {shlex.quote(name)} to test on new ones, {_OR_NONE}"
        for name in found.columns
    ]
    return replace(apart, account=found.account, doubt=[_COPIES, *cures][-1])


def _keys(rule: Column, column: pd.Series, spelling: Spelling) -> np.ndarray:
    """Each value's rank. Two missing values are not the same subject."""
    read = rule.values if rule.kind in ("number", "date") else rule.keys
    ranks = pd.Series(read(column, spelling)).replace("", None).factorize(sort=True)[0]
    return np.where(ranks < 0, -1 - np.arange(len(ranks)), ranks)


def _equal_pairs(keys: np.ndarray) -> float:
    counts = np.unique(keys, return_counts=True)[1].astype(float)
    return float((counts * (counts - 1)).sum() / 2)


def _with_copies(
    found: Subjects, table: pd.DataFrame, inputs: Inputs
) -> tuple[Subjects, np.ndarray | None]:
    """Join rows whose inputs chance would not make equal. If in doubt, return keys to measure."""
    if (columns := pd.DataFrame(inputs)).empty:
        return found, None
    keys = columns.groupby(list(columns), sort=False).ngroup().to_numpy()
    # One subject's own repeats are settled already, so each of its distinct rows counts once.
    separate = ~pd.DataFrame({"subject": found.of_row, "key": keys}).duplicated().to_numpy()
    columns, pairs, rows = columns[separate], _equal_pairs(keys[separate]), int(separate.sum())
    every_pair = max(1, rows * (rows - 1) / 2)
    by_chance = every_pair * (columns.apply(_equal_pairs) / every_pair).prod()
    if by_chance < 0.01 * rows and pairs > by_chance + 4 * by_chance**0.5:
        sentence = f"{columns.duplicated().sum():,} row(s) repeat another's inputs, and go with it."
        return found.joined(keys, sentence), None
    # Related columns repeat more often than independent ones. That is harmless if they have so
    # few combinations that each is seen many times.
    crowded = np.prod(columns.nunique().to_numpy(float)) <= rows / 10
    counts = pd.util.hash_pandas_object(table[separate], index=False).value_counts().to_numpy()
    all_copied = len(counts) >= 10 and np.gcd.reduce(counts) > 1
    innocent = not all_copied and (crowded or pairs <= 1.1 * by_chance + 4 * by_chance**0.5)
    return found, None if innocent else keys
