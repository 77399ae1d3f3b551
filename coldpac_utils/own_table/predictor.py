"""A posterior with the rules that turn a table's rows into its inputs."""

import json
import os
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from coldpac_utils.files import atomic_write
from coldpac_utils.guest import warn
from coldpac_utils.models.mlp import mlp
from coldpac_utils.network.batches import InMemory
from coldpac_utils.network.isolation import isolated
from coldpac_utils.own_table import dates
from coldpac_utils.own_table.cells import folded
from coldpac_utils.own_table.encoding import OTHER, Column
from coldpac_utils.own_table.intervals import Intervals
from coldpac_utils.own_table.records import plain_cell
from coldpac_utils.own_table.spelling import Spelling
from coldpac_utils.own_table.spreadsheet import read_sheet
from coldpac_utils.posteriors.posterior import Posterior, load
from coldpac_utils.predictives.tangent import TangentPredictive
from coldpac_utils.records.file import file_digest

FORMAT_VERSION = 3
RULES, WEIGHTS = "predictor.json", "predictor.safetensors"
DRAWS = 64


class Trouble(NamedTuple):
    """Cells of one column that did not reach the network as they were written."""

    cells: pd.Series
    what: str
    where: np.ndarray

    def __str__(self) -> str:
        own = self.cells[self.where]
        return (
            f"In column {own.name!r}, {len(own):,} cell(s) are {self.what}, such as "
            f"{own.iloc[0]!r} ({own.index.name or 'row'} {own.index[0]})."
        )


@dataclass(frozen=True, eq=False)
class Predictor:
    """What ``coldpac report`` trained. Get one from :func:`load_predictor`.

    Attributes:
        posterior: The posterior, at the λ that the report chose.
    """

    posterior: Posterior
    features: list[Column]
    target: Column
    spelling: Spelling
    intervals: Intervals | None = None

    def predict(self, rows: pd.DataFrame | str | os.PathLike[str]) -> pd.DataFrame:
        """Predict the target for a DataFrame, or for a file that the report could read.

        The rows need the columns that the report used, in any order. A warning names each column
        with cells that were unreadable, were clipped, or hold a category that is new.

        Returns:
            A row for each one given, with the DataFrame's index or the file's line numbers.
            ``prediction`` is in the target's own units, or is a label of the target's own type.
            For classification, ``p(LABEL)`` is each class's probability. For regression,
            ``deviation`` is the standard deviation of a new target around the prediction, and
            ``lower`` and ``upper`` are the ends of an interval that should hold it 95 times in 100.
        """
        table, troubles = self.predict_with_troubles(rows, Spelling())
        for trouble in troubles:
            warn(str(trouble))
        return table

    def predict_with_troubles(
        self, rows: pd.DataFrame | str | os.PathLike[str], given: Spelling
    ) -> tuple[pd.DataFrame, list[Trouble]]:
        """What `given` says of the spelling comes first, then the rows, and then the report."""
        if isinstance(rows, pd.DataFrame):
            table = rows.astype(object).map(plain_cell).astype(object).rename(columns=str)
        else:
            wanted = [rule.name for rule in self.features]
            table = read_sheet(Path(rows), wanted, keep_empty=True).cells.rename_axis("line")
        if not len(table):
            raise ValueError("rows is empty: give at least one row to predict.")
        names = {folded(name): name for name in table}
        if absent := [repr(rule.name) for rule in self.features if folded(rule.name) not in names]:
            raise ValueError(f"The rows lack the column(s) {', '.join(absent)}. Blanks will do.")
        own, missing = given.settled_by(table), [*given.missing, *self.spelling.missing]
        spelling = Spelling(own.decimal or self.spelling.decimal, own.orders, missing)
        table, inputs, troubles = spelling.without_codes(table), [], []
        for rule in self.features:
            inputs.append(rule.inputs(column := table[names[folded(rule.name)]], spelling))
            troubles += [Trouble(column, *own) for own in rule.troubles(column, spelling).items()]
        return self.from_inputs(np.hstack(inputs)).set_axis(table.index), troubles

    def from_inputs(self, x: np.ndarray) -> pd.DataFrame:
        """Linearised, since a sampled KFAC network can stay worse than the MAP however cold."""
        if self.target.kind != "class":
            mean, deviation = self.gaussians(x)
            spread = self.intervals.columns(mean, deviation) if self.intervals else {}
            return pd.DataFrame({"prediction": mean, "deviation": deviation} | spread)
        probabilities, count = self.probabilities(x), len(self.target.categories)
        names = [*self.target.categories, OTHER][: count + self.target.has_other]
        table = pd.DataFrame(probabilities[:, : len(names)], columns=[f"p({n})" for n in names])
        labels = [*self.target.typed_labels(), OTHER]
        table.insert(0, "prediction", [labels[code] for code in probabilities.argmax(1)])
        return table

    def gaussians(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior's own mean and standard deviation, in the target's units."""
        found = self.posterior.predict(x, predictive="linearised")
        mean, variance = (values[:, 0].cpu().double().numpy() for values in found)
        return self.target.centre + self.target.scale * mean, self.target.scale * variance**0.5

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        """All rows share the draws, so a row's prediction does not depend on its place."""
        with isolated():
            network, weights = self.posterior.network.copy_with_weights(), self.posterior.weights
            draws = TangentPredictive(network, InMemory(torch.as_tensor(x))).outputs(weights, 0)
            total = sum(logits.double().softmax(1) for logits in islice(draws, DRAWS))
        found = np.asarray(total)
        found[:, -1] *= self.target.has_other  # The network has that output in any case.
        return found / found.sum(1, keepdims=True)

    def save(self, folder: Path) -> None:
        shapes = [w.shape for w in self.posterior.network.weights().values() if w.ndim == 2]
        (folder / RULES).unlink(missing_ok=True)  # Older formats would accept any weights.
        self.posterior.save(folder / WEIGHTS)
        description = {
            "format_version": FORMAT_VERSION,
            "weights_sha256": file_digest(folder / WEIGHTS),
            "widths": [shapes[0][1], *(shape[0] for shape in shapes)],
            "features": list(map(asdict, self.features)),
            "target": asdict(self.target),
            "spelling": {"decimal": self.spelling.decimal, "missing": self.spelling.missing},
            "intervals": self.intervals and asdict(self.intervals),
        }
        atomic_write(folder / RULES, json.dumps(description, indent=1).encode())


def load_predictor(folder: str | os.PathLike[str]) -> Predictor:
    """Read the predictor that ``coldpac report --out FOLDER`` wrote. Nothing is unpickled."""
    if not (path := Path(folder, RULES)).is_file():
        raise FileNotFoundError(f"{folder} has no {RULES}. Give the --out folder of a report.")
    try:
        saved = json.loads(path.read_bytes())
        if (version := saved["format_version"]) <= FORMAT_VERSION:
            inputs, *hidden, outputs = saved["widths"]
            spelt, expected = saved["spelling"], saved["weights_sha256"] if version > 2 else None
            *features, target = (_rule(c, spelt) for c in [*saved["features"], saved["target"]])
            spelling = Spelling(spelt["decimal"], missing=spelt.get("missing", ()))
            intervals = Intervals(**saved["intervals"]) if saved.get("intervals") else None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged. Run coldpac report again.") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}. Upgrade coldpac to read it.")
    if expected not in (None, file_digest(Path(folder, WEIGHTS))):
        raise ValueError(f"{path} does not belong with {WEIGHTS}. Run coldpac report again.")
    posterior = load(Path(folder, WEIGHTS), mlp(inputs, outputs, hidden=hidden, seed=0))
    return Predictor(posterior, features, target, spelling, intervals)


def _rule(saved: dict[str, Any], spelling: dict[str, Any]) -> Column:
    """Formats 1 and 2 lack some fields, whose defaults are what they meant, and differ on dates."""
    calendar, rule = saved.pop("calendar", {}), Column(**saved)
    if rule.kind != "date" or "order" in saved:
        return rule
    order = {True: dates.DAY_FIRST, False: dates.MONTH_FIRST}.get(spelling["day_first"])
    order = dates.YEAR_FIRST if calendar.get("year_first") else order
    return replace(rule, order=order, first_year=calendar.get("first_year"))
