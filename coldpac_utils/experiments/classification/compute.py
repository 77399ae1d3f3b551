"""What each stage of the classification study computes."""

import math
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

import coldpac_utils as cp
from coldpac_utils.evaluation.calibration import reliability, temperature_scaler
from coldpac_utils.experiments.classification.curves import compare, linearised
from coldpac_utils.experiments.classification.inputs import Pair, Splits, network
from coldpac_utils.experiments.own import STUDY_NAME
from coldpac_utils.experiments.settings import DELTA
from coldpac_utils.models.classification_training import Recipe, flip_and_crop, train_classifier
from coldpac_utils.models.pixels import in_usual_layout
from coldpac_utils.models.seeding import seeded
from coldpac_utils.network.isolation import isolated
from coldpac_utils.posteriors.evidence import evidence_optimal_variance
from coldpac_utils.posteriors.fit import rescaled
from coldpac_utils.runs.progress import duration, report
from coldpac_utils.runs.units import Context, Output, Unit

Tables = dict[str, pd.DataFrame]
_SECONDS_BETWEEN_REPORTS = 15
_COLLAPSED = 0.95  # of the loss of guessing: dead units can end a run without any NaN


def _epoch_reporter(unit: Unit, epochs: int) -> Callable[[list[float]], None]:
    start = reported = time.monotonic()
    done_here = 0

    def on_epoch(losses: list[float]) -> None:
        nonlocal reported, done_here
        now, done_here = time.monotonic(), done_here + 1
        if now - reported >= _SECONDS_BETWEEN_REPORTS and len(losses) < epochs:
            left = duration((now - start) / done_here * (epochs - len(losses)))
            report(f"  {unit}: epoch {len(losses)}/{epochs}, loss {losses[-1]:.3f}, {left} left")
            reported = now

    return on_epoch


def train(unit: Unit, context: Context) -> Output:
    splits, model = Splits(unit, context.device), network(unit, context.device)
    recipe, (x, y) = Recipe(**unit.config["recipe"]), splits("train")
    losses = train_classifier(
        model,
        (x, y),
        recipe,
        seed=unit.seed,
        checkpoint=context.scratch / "epoch",
        on_epoch=_epoch_reporter(unit, recipe.epochs),
    )
    # A reader's task may be hard or lopsided, so no loss but NaN or infinity proves a failure.
    guessing = math.inf if unit.study == STUDY_NAME else math.log(int(y.max()) + 1)
    diverged = not losses[-1] < _COLLAPSED * guessing
    if diverged:
        report(f"{unit} DIVERGED: its loss is {losses[-1]:.3g} in epoch {len(losses)}")
    summary = {
        "diverged": diverged,
        "epochs": len(losses),
        "train_loss": losses[-1],
        "weights": sum(weight.numel() for weight in model.parameters()),
        **{f"{split}_rows": len(rows) for split, rows in splits.rows.items()},
    }
    tables = {
        "networks": pd.DataFrame([summary]),
        "epochs": pd.DataFrame({"epoch": np.arange(len(losses)) + 1, "loss": losses}),
    }
    return Output(_labelled(tables, unit), model.state_dict())


def _labelled(tables: Tables, training: Unit) -> Tables:
    study = training.config["study"]
    return {name: table.assign(study=study)[["study", *table]] for name, table in tables.items()}


def _after_training(stage: Callable[[Unit, nn.Module, Splits], Tables]) -> Callable[..., Output]:
    """A diverged network gets a row in `skipped` and in no other table, so no average holds it."""

    @wraps(stage)
    def compute(unit: Unit, context: Context) -> Output:
        [training], [trained] = unit.needs, context.inputs
        if trained.tables["networks"].diverged.any():
            tables = {"skipped": pd.DataFrame({"stage": [unit.stage], "reason": "diverged"})}
        else:
            model = network(training, context.device, trained.weights)
            tables = stage(unit, model, Splits(training, context.device))
        return Output(_labelled(tables, training))

    return compute


def _probabilities(model: nn.Module, data: Pair) -> tuple[np.ndarray, np.ndarray]:
    with isolated():
        logits = torch.cat([model(batch) for batch in data[0].split(250)])
    return logits.cpu().double().softmax(1).numpy(), data[1].cpu().numpy()


def _scores(probs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {
        "rows": len(labels),
        "error": float((probs.argmax(1) != labels).mean()),
        "nll": float(-np.log(probs[np.arange(len(labels)), labels]).mean()),
        "ece": cp.metrics.ece(probs, labels),
    }


@_after_training
def baselines(unit: Unit, model: nn.Module, splits: Splits) -> Tables:
    """The MAP, and the MAP with its logits rescaled on the validation split."""
    outputs = {split: _probabilities(model, splits(split)) for split in ("validation", "test")}
    rescale, temperature = temperature_scaler(*outputs["validation"])
    rows, bins, scored = [], [], slice(unit.config["images"])
    for predictor, transform in (("map", np.asarray), ("temperature_scaling", rescale)):
        for split, (raw, labels) in outputs.items():
            probs = transform(raw)
            names = {"predictor": predictor, "split": split}
            names_and_scale = names | {"temperature": 1.0 if predictor == "map" else temperature}
            for scope, part in (("all", slice(None)), ("swept", scored)):
                rows.append(names_and_scale | {"scope": scope} | _scores(probs[part], labels[part]))
            if split == "test":
                table = reliability(probs[scored], labels[scored])
                bins.append(
                    table.assign(predictor=predictor, convention="none", choice="none", lam=np.nan)
                )
    return {"baselines": pd.DataFrame(rows), "reliability": pd.concat(bins, ignore_index=True)}


def _posterior(unit: Unit, model: nn.Module, splits: Splits) -> cp.Posterior:
    """The unit's posterior. With `curvature_rows`, so many training images stand for them all."""
    config = unit.config
    settings = config["posterior"] | {"mc_samples": config["mc_samples"], "seed": unit.seed}
    if config["fitted_on"] == "validation":
        return cp.fit(model, splits("validation", config.get("sample_rows")), **settings)
    x, y = splits("train", config.get("curvature_rows"))
    if unit.needs[0].config["recipe"].get("augment"):  # The paper's successor fits it this way.
        with seeded(unit.seed, x.device):
            x = in_usual_layout(flip_and_crop(x))
    posterior = rescaled(cp.fit(model, (x, y), **settings), len(splits.rows["train"]) / len(y))
    return posterior.at(1.0, prior_var=evidence_optimal_variance(posterior))


@_after_training
def sweep(unit: Unit, model: nn.Module, splits: Splits) -> Tables:
    """One fit of the curvature, swept under each convention, and perhaps linearised."""
    fitted = _posterior(unit, model, splits)
    tables = compare(unit, fitted, splits)
    if "linearised" in unit.config:
        tables["linearised"] = linearised(unit, fitted, splits)
    return tables


@_after_training
def certificates(unit: Unit, model: nn.Module, splits: Splits) -> Tables:
    """If `certify` refuses a reader's network or images, their page says why and shows the rest."""
    try:
        return _certificates(unit, model, splits)
    except ValueError as error:
        if unit.study != STUDY_NAME:
            raise
        return {"refusals": pd.DataFrame({"reason": [str(error)]})}


def _certificates(unit: Unit, model: nn.Module, splits: Splits) -> Tables:
    """Bounds on the Catoni posterior's Gibbs error, from the validation split.

    `paper_catoni` is the paper's curve, an estimate: it pays for no choice and no Monte Carlo
    error. `bound` is a certificate, and all of a network's certificates hold at once.
    """
    config, sample = unit.config, splits("validation", unit.config.get("sample_rows"))
    n, delta = len(sample[1]), config.get("delta", DELTA)
    posterior = cp.fit(
        model,
        sample,
        structure="isotropic",
        prior_mean="map",
        mc_samples=config["mc_samples"],
        seed=unit.seed,
    ).at(1.0, tempering=config.get("tempering"))
    along_lam = [(lam, v) for v in config["curve_prior_vars"] for lam in config["lams"]]
    grid = list(dict.fromkeys(along_lam + [(1.0, v) for v in config["prior_vars"]]))
    shared: dict[str, Any] = {
        "prior_data": splits("train")[0].cpu(),
        "row_ids": (splits.rows["validation"][:n], splits.rows["train"]),
        "delta": delta,
        "choices": len(grid) + 1,
        "seed": unit.seed,
    }
    shared["draws"] = config.get("grid_draws", n)
    found = [cp.certify(posterior.at(lam, prior_var=v), sample, **shared) for lam, v in grid]
    # More draws for the tightest, from another stream, since these draws chose it.
    tightest = min(found, key=lambda certificate: certificate.bound).posterior
    final: dict[str, Any] = shared | {"seed": unit.seed + 2**32, "draws": config["draws"]}
    found.append(cp.certify(tightest, sample, **final))
    probs, labels = _probabilities(model, sample)
    holdout = cp.bounds.holdout(int((probs.argmax(1) != labels).sum()), n, delta=delta)
    rows = [
        {
            "kind": "final" if c is found[-1] else "grid",
            "lam": c.posterior.lam,
            "prior_var": c.posterior.prior_var,
            **c.as_row(),
            "vacuous": c.vacuous,
            "empirical_se": math.sqrt(c.empirical * (1 - c.empirical) / c.draws),  # at most this
            "paper_catoni": cp.bounds.catoni(
                c.empirical, c.kl, n=n, lam=c.posterior.lam, delta=delta
            ),
            "holdout": holdout,
        }
        for c in found
    ]
    test = cp.sweep(tightest, splits("test"), [tightest.lam], draws=4, seed=unit.seed)
    return {
        "certificates": pd.DataFrame(rows),
        "certified_test": test[["lam", "draws", "gibbs_error", "gibbs_error_se"]],
    }
