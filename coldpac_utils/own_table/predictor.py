"""A posterior with the rules that turn a table's rows into its inputs."""

import json
import os
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from coldpac_utils.files import atomic_write
from coldpac_utils.models.mlp import mlp
from coldpac_utils.network.batches import InMemory
from coldpac_utils.network.isolation import isolated
from coldpac_utils.own_table.cells import Spelling
from coldpac_utils.own_table.encoding import OTHER, Column, encode
from coldpac_utils.own_table.spreadsheet import Sheet, read_sheet
from coldpac_utils.posteriors.posterior import Posterior, load
from coldpac_utils.predictives.tangent import TangentPredictive

FORMAT_VERSION = 1
RULES, WEIGHTS = "predictor.json", "predictor.safetensors"
DRAWS = 64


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

    def predict(self, rows: pd.DataFrame | str | os.PathLike[str]) -> pd.DataFrame:
        """Predict the target for a DataFrame, or a CSV or Excel file, with the same columns.

        Returns:
            A table with the DataFrame's index, or the file's line numbers. ``prediction`` is in the
            target's own units or labels. For regression, ``deviation`` is the standard deviation of
            a new target around it. For classification, ``p(LABEL)`` is each class's probability.
        """
        if isinstance(rows, pd.DataFrame):
            sheet, index = Sheet(rows.astype(object).rename(columns=str), []), rows.index
        else:
            sheet = read_sheet(Path(rows), [rule.name for rule in self.features])
            index = sheet.cells.index.rename("line")
        if not len(index):
            raise ValueError("rows is empty: give at least one row to predict.")
        own = Spelling().settled_by(Sheet(sheet.cells, []))
        spelling = Spelling(
            own.decimal or self.spelling.decimal,
            self.spelling.day_first if own.day_first is None else own.day_first,
        )
        return self.from_inputs(encode(self.features, sheet.cells, spelling)).set_axis(index)

    def from_inputs(self, x: np.ndarray) -> pd.DataFrame:
        """Linearised, since a sampled KFAC network can stay worse than the MAP however cold."""
        if self.target.kind == "class":
            labels, probabilities = [*self.target.categories, OTHER], self._probabilities(x)
            table = pd.DataFrame(probabilities, columns=[f"p({label})" for label in labels])
            table.insert(0, "prediction", [labels[code] for code in probabilities.argmax(1)])
            return table
        found = self.posterior.predict(x, predictive="linearised")
        mean, variance = (values[:, 0].cpu().double().numpy() for values in found)
        centre, scale = self.target.centre, self.target.scale
        return pd.DataFrame(
            {"prediction": centre + scale * mean, "deviation": scale * variance**0.5}
        )

    def _probabilities(self, x: np.ndarray) -> np.ndarray:
        """All rows share the draws, so a row's prediction does not depend on its place."""
        with isolated():
            network, batches = self.posterior.network.holding(), InMemory(torch.as_tensor(x))
            draws = TangentPredictive(network, batches).outputs(self.posterior.weights, 0)
            total = sum(logits.double().softmax(1) for logits in islice(draws, DRAWS))
        return np.asarray(total) / DRAWS

    def save(self, folder: Path) -> None:
        shapes = [w.shape for w in self.posterior.network.weights().values() if w.ndim == 2]
        description = {
            "format_version": FORMAT_VERSION,
            "widths": [shapes[0][1], *(shape[0] for shape in shapes)],
            "features": list(map(asdict, self.features)),
            "target": asdict(self.target),
            "spelling": asdict(self.spelling),
        }
        atomic_write(folder / RULES, json.dumps(description, indent=1).encode())
        self.posterior.save(folder / WEIGHTS)


def load_predictor(folder: str | os.PathLike[str]) -> Predictor:
    """Read the predictor that ``coldpac report --out FOLDER`` wrote. Nothing is unpickled."""
    path = Path(folder, RULES)
    if not path.is_file():
        raise FileNotFoundError(
            f"{folder} has no {RULES}. Give the --out folder of coldpac report."
        )
    try:
        saved = json.loads(path.read_bytes())
        if (version := saved["format_version"]) <= FORMAT_VERSION:
            inputs, *hidden, outputs = saved["widths"]
            features = [Column(**rule) for rule in saved["features"]]
            target, spelling = Column(**saved["target"]), Spelling(**saved["spelling"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged. Run coldpac report again.") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}. Upgrade coldpac to read it.")
    posterior = load(Path(folder, WEIGHTS), mlp(inputs, outputs, hidden=hidden, seed=0))
    return Predictor(posterior, features, target, spelling)
