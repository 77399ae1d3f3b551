"""The study behind ``coldpac report``: train, sweep and bound the error on a user's table."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor, nn

import coldpac_utils as cp
from coldpac_utils.models.mlp import mlp
from coldpac_utils.models.table_training import Schedule, mean_squared_error, train_on_table
from coldpac_utils.own_table.intervals import Intervals
from coldpac_utils.own_table.predictor import DRAWS, Predictor
from coldpac_utils.own_table.table_findings import CAP, DELTA, Findings
from coldpac_utils.own_table.user_table import UserTable

LAMS = [10.0**k for k in range(-2, 7)]
_HIDDEN = (64, 64)
_SCHEDULE = Schedule("adam", 2e-3, 128, epochs=100, patience=10)
_MOST_TREES = 2_000  # Boosting grows one for each class in each round.
_FEWEST_IN_PART = 20


def study(table: UserTable, seed: int) -> tuple[Findings, Predictor]:
    """Training rows fit; validation rows stop the training and choose λ; held-out rows judge."""
    classes = len(table.target.categories) + 1 if table.target.kind == "class" else 0
    x, y = torch.tensor(table.x), torch.tensor(table.y)
    train, validation = ((x[table.rows[s]], y[table.rows[s]]) for s in ("train", "validation"))
    model = mlp(x.shape[1], classes or 1, hidden=_HIDDEN, seed=seed)
    train_on_table(model, train, _SCHEDULE, held_out=validation, seed=seed)
    options: dict[str, Any] = {"mc_samples": 1 if classes > 10 else None, "seed": seed}
    if not classes:
        noise_var = max(mean_squared_error(model, validation), 1e-8)
        options |= {"likelihood": "regression", "noise_var": noise_var}
    posterior = cp.fit(model, train, prior_var="evidence", **options)
    predictor = Predictor(posterior, table.features, table.target, table.spelling)
    tuning = _sweep(predictor, table, "validation")
    lam, coverage = LAMS[int(tuning.nll.argmin())], None
    sweeps = pd.concat([tuning, _sweep(predictor, table, "held_out")], ignore_index=True)
    predictor = replace(predictor, posterior=posterior.at(lam))
    new, truth = table.x[table.rows["held_out"]], _targets(table, "held_out")
    alone = model(torch.tensor(new)).detach().double()
    if classes:
        errors, nlls = _class_losses(predictor, alone.softmax(1).numpy(), table)
    else:
        mean, deviation = predictor.gaussians(validation[0].numpy())
        intervals = Intervals.fit(mean, deviation, _targets(table, "validation"), _is_signed(table))
        predictor = replace(predictor, intervals=intervals)
        errors, nlls = _regression_losses(predictor, alone[:, 0].numpy(), table, noise_var)
        coverage = _coverage(predictor.from_inputs(new), truth)
    errors["boosting"] = _errors(_boosted(table, seed), truth, table)
    subjects = table.subjects.of_row[table.rows["held_out"]]
    losses = {"error": errors.groupby(subjects).mean(), "nll": nlls.groupby(subjects).mean()}
    cap, doubt = 1.0 if classes else CAP * table.target.scale, table.subjects.doubt
    try:
        found = [] if doubt else _certificates(predictor, table, seed)
    except ValueError as refusal:  # It can find copies among the encoded rows too.
        found, doubt = [], f"No guarantee can be given. {refusal}"
    return Findings(lam, sweeps, losses, coverage, cap, found, doubt), predictor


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


def _certificates(predictor: Predictor, table: UserTable, seed: int) -> list[cp.Certificate]:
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


def _targets(table: UserTable, split: str) -> np.ndarray:
    """Class numbers, or numbers in the target's own units."""
    y, target = table.y[table.rows[split]], table.target
    return y if target.kind == "class" else target.centre + target.scale * y.astype(float)


def _is_signed(table: UserTable) -> bool:
    """Storing the targets in float32 can leave a zero just below zero."""
    return bool(_targets(table, "train").min() < -1e-5 * table.target.scale)


def _errors(predicted: np.ndarray, y: np.ndarray, table: UserTable) -> np.ndarray:
    """Each row's 0-1 or absolute error. "(other)" is no label of the user's, so is never right."""
    if table.target.kind == "class":
        return ((predicted != y) | (y == len(table.target.categories))).astype(float)
    return abs((predicted if _is_signed(table) else predicted.clip(0)) - y)


def _sweep(predictor: Predictor, table: UserTable, split: str) -> pd.DataFrame:
    """`cp.sweep` in the target's own units, with the error that the page gives."""
    rows, posterior = table.rows[split], predictor.posterior
    x, y = table.x[rows], _targets(table, split)
    found = cp.sweep(posterior, (x, table.y[rows]), LAMS, draws=DRAWS, predictive="linearised")
    if table.target.kind == "class":
        cooled = (replace(predictor, posterior=posterior.at(lam)) for lam in LAMS)
        each = [own.probabilities(x).argmax(1) for own in cooled]
    else:
        each = [predictor.gaussians(x)[0]] * len(LAMS)  # λ moves only the spread.
        found[[name for name in found if "rmse" in name]] *= table.target.scale
        found[["nll", "gibbs_nll"]] += math.log(table.target.scale)
    errors = pd.DataFrame(np.column_stack([_errors(own, y, table) for own in each]))
    found["headline_error"] = errors.groupby(table.subjects.of_row[rows]).mean().mean().to_numpy()
    return found.assign(split=split)[["split", *found]]


def _class_losses(predictor: Predictor, alone: np.ndarray, table: UserTable) -> list[pd.DataFrame]:
    """Each held-out row's error and NLL, under each predictor."""
    x, y = table.x[table.rows["held_out"]], _targets(table, "held_out")
    counts = np.bincount(_targets(table, "train"), minlength=alone.shape[1]) + 0.5
    each = {"posterior": predictor.probabilities(x), "map": alone}
    errors = {key: _errors(p.argmax(1), y, table) for key, p in each.items()}
    errors["trivial"] = _errors(counts[:-1].argmax(0), y, table)
    # A label that training never saw has no probability, and so no NLL to compare.
    known = predictor.target.has_other | (y < len(predictor.target.categories))
    nlls = {key: -np.log(p[range(len(y)), y].clip(1e-38)) for key, p in each.items()}
    return [pd.DataFrame(errors), pd.DataFrame(nlls).where(pd.Series(known), axis=0)]


def _regression_losses(
    predictor: Predictor, alone: np.ndarray, table: UserTable, noise_var: float
) -> list[pd.DataFrame]:
    centre, scale = predictor.target.centre, predictor.target.scale
    x, y = table.x[table.rows["held_out"]], _targets(table, "held_out")
    each = {"posterior": predictor.gaussians(x), "trivial": (np.full_like(y, centre), scale)}
    each["map"] = centre + scale * alone, scale * noise_var**0.5
    errors = pd.DataFrame({key: _errors(mean, y, table) for key, (mean, _) in each.items()})
    return [errors, pd.DataFrame({key: -norm.logpdf(y, *own) for key, own in each.items()})]


def _boosted(table: UserTable, seed: int) -> np.ndarray:
    """scikit-learn's boosted trees, untuned, on the rows that trained and tuned the network."""
    x = np.concatenate([table.x[table.rows[split]] for split in ("train", "validation")])
    y = np.concatenate([_targets(table, split) for split in ("train", "validation")])
    trees = HistGradientBoostingRegressor()
    if table.target.kind == "class":
        # Without a penalty, a class of a few rows makes the leaves' values blow up.
        rounds = min(100, _MOST_TREES // len(table.target.categories))
        trees = HistGradientBoostingClassifier(max_iter=rounds, l2_regularization=1.0)
    trees.set_params(early_stopping=False, random_state=seed)
    return trees.fit(x, y).predict(table.x[table.rows["held_out"]])


def _coverage(found: pd.DataFrame, y: np.ndarray) -> pd.DataFrame:
    parts = int(np.clip(len(y) // _FEWEST_IN_PART, 1, 5))
    slack = 1e-5 * y.std()  # for the rounding of a target that lies on the floor
    found = found.assign(covered=(found.lower - slack <= y) & (y <= found.upper + slack))
    part = (found.prediction.rank(method="first") - 1) * parts // len(y)
    grouped = found.assign(width=found.upper - found.lower).groupby(part)
    ends = grouped.prediction.agg(least="min", most="max", rows="size")
    return ends.join(grouped[["width", "covered"]].mean())
