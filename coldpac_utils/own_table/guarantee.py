"""Certifies the predictor that the report saves, on the held-out rows."""

import numpy as np
import torch
from torch import Tensor, nn

import coldpac_utils as cp
from coldpac_utils.own_table.predictor import Predictor
from coldpac_utils.own_table.table_findings import CAP, DELTA
from coldpac_utils.own_table.user_table import UserTable


class _AsModule(nn.Module):
    """Gives a class's mark, or a number in standard units, just as `predict` would."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.network, self.predictor = predictor.posterior.network.model, predictor

    def forward(self, x: Tensor) -> Tensor:
        target = self.predictor.target
        if target.kind == "class":
            best = torch.tensor(self.predictor.probabilities(x.numpy()).argmax(1))
            return nn.functional.one_hot(best, len(target.categories) + 2).float()
        found = self.predictor.from_inputs(x.numpy()).prediction.to_numpy()
        return torch.tensor((found - target.centre) / target.scale)


def certificates(predictor: Predictor, table: UserTable, seed: int) -> list[cp.Certificate]:
    """The overall one, and a classifier's by class. The sample is a random row of each subject."""
    rows = np.random.RandomState(seed).permutation(table.rows["held_out"])
    rows = rows[np.unique(table.subjects.of_row[rows], return_index=True)[1]]
    seen = np.concatenate([table.rows["train"], table.rows["validation"]])
    y, names = table.y[rows], table.target.categories
    questions: list[dict] = [{"loss": "clipped", "clip": CAP}]
    if table.target.kind == "class":
        questions = [{}, {"by": np.array([*names, "(other)"], object)[y]}]
        y = y + (y == len(names))  # "(other)" is no label, so its rows get one that is never given.
    shared: dict = {"prior_data": table.x[seen], "row_ids": (rows, seen), "delta": DELTA}
    shared["choices"] = table.subjects.choices
    return [cp.certify(_AsModule(predictor), (table.x[rows], y), **shared, **q) for q in questions]
