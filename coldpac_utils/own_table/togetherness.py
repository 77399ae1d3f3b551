"""Measures whether the rows that share a column's value belong together."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

FEWEST_SUBJECTS = 6  # Fewer cannot fill the three parts of the split.
_ROWS, _FOLDS, _TREES, _MOST_TRIALS = 1_500, 5, 12, 12
# The manual gives the simulations and the real tables behind these levels.
_LEAST_GAP, _ALIKE, _PLENTY = 0.1, 0.25, 200

Inputs = dict[str, np.ndarray]  # the network's inputs from each column


class Trial:
    """A sample of the rows for one column. Its values are drawn whole, so that they still recur."""

    def __init__(self, keys: np.ndarray) -> None:
        """Keys are in the order of the values. A negative one is missing, and shared by none."""
        self.values = len(np.unique(keys[keys >= 0]))
        rng, keys = np.random.RandomState(0), pd.factorize(keys, sort=True)[0]
        counts, rows = np.bincount(keys), rng.permutation(len(keys))
        rows = rows[pd.Series(rows).groupby(keys[rows]).cumcount() < max(10, _ROWS // len(counts))]
        turn = rng.random(len(counts)) + (counts == 1)
        self.rows = rows[turn[keys[rows]].argsort(kind="stable")][:_ROWS]
        self.keys = pd.factorize(keys[self.rows], sort=True)[0]
        self.recurring = float((counts[keys] > 1).mean())

    def resemblance(self, *blocks: np.ndarray) -> float:
        """The mean intraclass correlation: the share of a column's variance between the values.

        Each value is compared only with the next, so a trend, as with size, counts for nothing.
        """
        counts, shares = np.bincount(self.keys), []
        members = csr_array((1 / counts[self.keys], (self.keys, np.arange(len(self.keys)))))
        for x in (block[self.rows].astype(float) for block in blocks):
            means = members @ x
            within = ((x - means[self.keys]) ** 2).sum() / (len(x) - len(counts))
            between = (np.diff(means, axis=0) ** 2).sum(1).mean() / 2 - within * (1 / counts).mean()
            shares += [between / (abs(between) + within)] if np.ptp(x, axis=0).any() else []
        return float(np.mean(shares or 0))

    def errors(self, inputs: Inputs, y: np.ndarray) -> np.ndarray:
        """Each row's error when its value was seen in training, and when it was not.

        Every fold leaves out some values and some other rows, so the same forests give both.
        """
        from sklearn.ensemble import ExtraTreesRegressor  # This is slow to import.

        x, y = np.hstack([inputs[name][self.rows] for name in sorted(inputs)]), y[self.rows]
        rng, found = np.random.RandomState(0), np.full((2, len(x)), np.nan)
        of_value = rng.permutation(self.keys.max() + 1)[self.keys] % _FOLDS
        of_row = (of_value + rng.randint(1, _FOLDS, len(x))) % _FOLDS
        for fold in range(_FOLDS):
            if (train := (of_value != fold) & (of_row != fold)).sum() > 1:
                forest = ExtraTreesRegressor(_TREES, max_features=0.5, random_state=0)
                predicted = forest.fit(x[train], y[train].squeeze()).predict(x).reshape(y.shape)
                tested = [(of_row == fold) & np.isin(self.keys, self.keys[train]), of_value == fold]
                found = np.where(tested, abs(predicted - y).sum(1), found)
        return found[:, np.isfinite(found).all(0)]

    def gap(self, inputs: Inputs, y: np.ndarray) -> float:
        """The share of the error that having seen a value takes away, or 0 if that is not clear."""
        gap = self.recurring * _clear_gain(*self.errors(inputs, y))
        return gap if gap >= _LEAST_GAP else 0.0

    def helps(self, name: str, inputs: Inputs, y: np.ndarray) -> bool:
        """Whether the column itself helps to predict its new values, as a date can."""
        if name not in inputs or not (others := {n: x for n, x in inputs.items() if n != name}):
            return name in inputs
        return _clear_gain(self.errors(inputs, y)[1], self.errors(others, y)[1]) > 0


def _clear_gain(errors: np.ndarray, others: np.ndarray) -> float:
    """The share by which `errors` are less, if that is over two standard errors."""
    gains = others - errors
    clear = len(gains) > 2 and gains.mean() > 2 * gains.std() / len(gains) ** 0.5
    return float(gains.mean() / others.mean()) if clear else 0.0


def measure(keys: Inputs, inputs: Inputs, y: np.ndarray) -> tuple[dict[str, float], str | None]:
    """The columns with a clear gap, finest first, and the one that names subjects, if any does."""
    trials, alike, signs = {name: Trial(keys[name]) for name in sorted(keys)}, {}, {}
    for name, trial in trials.items():
        if trial.recurring >= _LEAST_GAP and trial.values > 1:
            alike[name] = trial.resemblance(*(x for other, x in inputs.items() if other != name))
            # A value that says nothing of the other columns, or of the target, cannot flatter.
            many, telling = trial.values >= FEWEST_SUBJECTS, trial.resemblance(y)
            if (many and telling > 0.02) or alike[name] >= _ALIKE:
                signs[name] = alike[name] + telling
    tried = sorted(signs, key=lambda name: -signs[name] * trials[name].recurring)[:_MOST_TRIALS]
    tried.sort(key=lambda name: -trials[name].values)
    gaps = {name: gap for name in tried if (gap := trials[name].gap(inputs, y))}

    def names_subjects(name: str) -> bool:
        """A postcode shows a little of each sign. Plenty of values cost little to group by."""
        plenty, gap = trials[name].values >= _PLENTY, gaps.get(name, 0)
        enough = signs[name] + gap >= (0.8 if plenty and gap else 1.2) and bool(plenty or gap)
        return enough and trials[name].values >= FEWEST_SUBJECTS and alike[name] >= _ALIKE

    return gaps, next(filter(names_subjects, tried), None)
