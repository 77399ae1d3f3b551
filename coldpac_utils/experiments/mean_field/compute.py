"""What a unit of the mean-field study computes."""

import copy
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import coldpac_utils as cp
from coldpac_utils.certificates.gibbs_risk import gibbs_error
from coldpac_utils.data import load_images, split_rows
from coldpac_utils.experiments.mean_field.families import Pair, families
from coldpac_utils.experiments.settings import DELTA
from coldpac_utils.models.classification_training import Recipe, train_classifier
from coldpac_utils.models.mlp import mlp
from coldpac_utils.network.isolation import isolated
from coldpac_utils.runs.units import Context, Output, Unit
from coldpac_utils.weights.noise import stream

INVALID = "optimal_prior"
_DIRECTIONS, _STEPS = 3, np.linspace(-0.12, 0.12, 13)
_PROBED_ROWS = 1_000


def _examples(x: np.ndarray, y: np.ndarray, config: Mapping[str, Any], device: str) -> Pair:
    """Flat pixels on a scale that uses no data, and ten labels merged with their neighbours."""
    pixels = torch.tensor(x, device=device).flatten(1).float().div_(255).sub_(config["shift"])
    return pixels, torch.tensor(y * config["classes"] // 10, device=device)


def compute(unit: Unit, context: Context) -> Output:
    return Output(study(unit, context.device))


def study(unit: Unit, device: str) -> dict[str, pd.DataFrame]:
    """Train, estimate the bound at every point of every family, and certify each family's best."""
    config, seed, images = unit.config, unit.seed, load_images(unit.dataset)
    data = _examples(images.x_train, images.y_train, config, device)
    test = _examples(images.x_test, images.y_test, config, device)
    n, few_tests = len(data[1]), [part[: config["rows"]] for part in test]
    start = mlp(data[0].shape[1], config["classes"], hidden=[config["width"]] * 2, seed=seed)
    model = copy.deepcopy(start.to(device))
    recipe = Recipe(config["rate"], 128, config["epochs"], drops=(0.8,), weight_decay=0.0)
    train_classifier(model, data, recipe, seed=seed)
    order, count = split_rows(n, {}, seed=seed)["rest"], config["rows"]
    # Scoring the grid on the rows that gave the curvature would flatter the richer families.
    fitted, scored = ((data[0][r], data[1][r]) for r in (order[:count], order[::-1][:count].copy()))

    points, certificates = [], []
    delta, draws = config.get("delta", DELTA), config.get("draws", n)
    with isolated():
        grids = families(model, start, data, fitted, config, seed)
        choices = (len(grids) - 1) * len(config["prior_vars"])
        for family, posteriors in grids.items():
            least, best = math.inf, None
            for posterior in posteriors:
                error, kl = gibbs_error(posterior, *scored, seed=seed), posterior.kl()
                estimate = cp.bounds.maurer(error, kl + math.log(choices), n=n, delta=delta)
                points.append(
                    _settings(family, posterior)
                    | {"rows": len(scored[1]), "empirical": error, "kl": kl, "estimate": estimate}
                )
                if estimate < least:
                    least, best = estimate, posterior
            if family != INVALID and best is not None:
                found = cp.certify(
                    best,
                    data,
                    prior_data=None,
                    delta=delta,
                    choices=choices,
                    draws=draws,
                    seed=seed,
                )
                certificates.append(
                    _settings(family, best)
                    | found.as_row()
                    | {"mean_kl": best.mean_kl()}
                    | {"test_error": gibbs_error(best, *few_tests, seed=seed)}
                    | {"test_rows": len(few_tests[1])}
                )
        errors = {
            f"{name}_error": float((model(x).argmax(1) != y).float().mean())
            for name, (x, y) in (("train", data), ("test", test))
        }
        quadratic = along_directions(
            model, scored[0][:_PROBED_ROWS], scored[1][:_PROBED_ROWS], seed
        )
    weights = sum(weight.numel() for weight in model.parameters())
    tables = {
        "networks": pd.DataFrame(
            [{"weights": weights, "n": n} | errors | {"test_rows": len(test[1])}]
        ),
        "points": pd.DataFrame(points),
        "certificates": pd.DataFrame(certificates),
        "quadratic": quadratic,
    }
    return {k: t.assign(classes=config["classes"])[["classes", *t]] for k, t in tables.items()}


def _settings(family: str, posterior: cp.Posterior) -> dict[str, Any]:
    prior_var = math.nan if family == INVALID else posterior.prior_var
    return {"family": family, "prior_var": prior_var, "lam": posterior.lam}


def along_directions(model: nn.Module, x: Tensor, y: Tensor, seed: int) -> pd.DataFrame:
    """The mean loss and its Gauss–Newton quadratic, `step` times standard normal noise away."""
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    generator, rows = stream(seed, "directions"), []

    def outputs(at: dict[str, Tensor]) -> Tensor:
        return torch.func.functional_call(model, at, (x,))

    for direction in range(_DIRECTIONS):
        noise = {k: torch.randn(w.shape, generator=generator).to(w) for k, w in weights.items()}
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch's own
            logits, change = torch.func.jvp(outputs, (weights,), (noise,))[:2]
        p = logits.softmax(1)
        average = (p * change).sum(1)
        slope = (average - change.gather(1, y[:, None])[:, 0]).mean()
        curvature = ((p * change.square()).sum(1) - average.square()).mean()
        for step in _STEPS.tolist():
            moved = outputs({name: weights[name] + step * noise[name] for name in weights})
            quadratic = (
                nn.functional.cross_entropy(logits, y) + step * slope + step**2 * curvature / 2
            )
            loss = nn.functional.cross_entropy(moved, y)
            rows.append([direction, step, float(loss), float(quadratic)])
    return pd.DataFrame(rows, columns=["direction", "step", "loss", "quadratic"])
