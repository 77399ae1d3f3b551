"""The study behind ``coldpac report``: train, sweep and certify on a user's table."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm
from torch import nn

import coldpac_utils as cp
from coldpac_utils.models.mlp import mlp
from coldpac_utils.models.table_training import Schedule, mean_squared_error, train_on_table
from coldpac_utils.own_table.predictor import DRAWS, Predictor
from coldpac_utils.own_table.table_findings import CAP, DELTA, Findings
from coldpac_utils.own_table.user_table import UserTable

LAMS = [10.0**k for k in range(-2, 7)]
_HIDDEN = (64, 64)
_PRIOR_VARS = (1e-7, 1e-6, 1e-5, 1e-4)
_SCHEDULE = Schedule("adam", 2e-3, 128, epochs=100, patience=10)


def study(table: UserTable, seed: int) -> tuple[Findings, Predictor]:
    """Training rows fit; validation rows stop the training and choose λ; held-out rows judge."""
    classes = len(table.target.categories) + 1 if table.target.kind == "class" else 0
    x, y = torch.tensor(table.x), torch.tensor(table.y)
    train, validation, held_out = (
        (x[table.rows[s]], y[table.rows[s]]) for s in ("train", "validation", "held_out")
    )
    model = mlp(x.shape[1], classes or 1, hidden=_HIDDEN, seed=seed)
    train_on_table(model, train, _SCHEDULE, held_out=validation, seed=seed)
    options: dict[str, Any] = {"mc_samples": 1 if classes > 10 else None, "seed": seed}
    if not classes:
        options |= {
            "likelihood": "regression",
            "noise_var": max(mean_squared_error(model, validation), 1e-8),
        }
    posterior = cp.fit(model, train, prior_var="evidence", **options)
    sweeps = pd.concat(
        cp.sweep(posterior, rows, LAMS, DRAWS, "linearised").assign(split=split)
        for split, rows in (("validation", validation), ("held_out", held_out))
    )
    lam = LAMS[int(sweeps.query("split == 'validation'").nll.argmin())]
    predictor = Predictor(posterior.at(lam), table.features, table.target, table.spelling)

    scale = table.target.scale
    if classes:
        by_row = _class_losses(predictor, model, held_out, train[1])
    else:
        by_row = _regression_losses(predictor, model, held_out, options["noise_var"])
    ours = by_row["error"]["posterior"]
    if classes:
        guarantee = cp.bounds.holdout(int(ours.sum()), len(ours), delta=DELTA)
    else:
        capped = float(np.minimum(ours / (CAP * scale), 1).mean())
        guarantee = CAP * scale * cp.bounds.kl_inverse(capped, -math.log(DELTA) / len(ours))
    seen = np.concatenate([table.rows["train"], table.rows["validation"]])
    certificate = cp.certify(
        cp.fit(model, held_out, structure="isotropic", prior_mean="map", **options),
        held_out,
        prior_data=x[seen],
        row_ids=(table.rows["held_out"], seen),
        prior_vars=_PRIOR_VARS,
        delta=DELTA,
        seed=seed,
        **({} if classes else {"loss": "clipped", "clip": CAP}),  # type: ignore[arg-type]
    )
    if not classes:  # back to the target's own units
        sweeps[[name for name in sweeps if "rmse" in name]] *= scale
        sweeps[["nll", "gibbs_nll"]] += math.log(scale)
    findings = Findings(
        lam=lam,
        sweeps=sweeps[["split", *sweeps.columns.drop("split")]].reset_index(drop=True),
        losses=by_row,
        guarantee=guarantee,
        certified=certificate.bound * (1 if classes else CAP * scale),
        certificate=str(certificate),
    )
    return findings, predictor


def _class_losses(
    predictor: Predictor, model: nn.Module, rows: Any, seen: torch.Tensor
) -> dict[str, pd.DataFrame]:
    x, y = rows[0], rows[1].numpy()
    averaged = predictor.from_inputs(x).drop(columns="prediction").to_numpy(float)
    counts = np.bincount(seen, minlength=averaged.shape[1]) + 0.5
    probabilities = {
        "posterior": averaged,
        "map": model(x).detach().double().softmax(1).numpy(),
        "trivial": np.tile(counts / counts.sum(), (len(y), 1)),
    }
    each = probabilities.items()
    return {
        "error": pd.DataFrame({k: (p.argmax(1) != y).astype(float) for k, p in each}),
        "nll": pd.DataFrame({k: -np.log(p[range(len(y)), y].clip(1e-38)) for k, p in each}),
    }


def _regression_losses(
    predictor: Predictor, model: nn.Module, rows: Any, noise_var: float
) -> dict[str, pd.DataFrame]:
    centre, scale = predictor.target.centre, predictor.target.scale
    x, y = rows[0], centre + scale * rows[1].double().numpy()
    averaged = predictor.from_inputs(x)
    gaussians = {
        "posterior": (averaged.prediction.to_numpy(), averaged.deviation.to_numpy()),
        "map": (
            centre + scale * model(x).detach()[:, 0].double().numpy(),
            scale * noise_var**0.5,
        ),
        "trivial": (centre, scale),
    }
    each = gaussians.items()
    return {
        "error": pd.DataFrame({k: np.abs(y - mean) for k, (mean, _) in each}),
        "nll": pd.DataFrame({k: -norm.logpdf(y, mean, spread) for k, (mean, spread) in each}),
    }
