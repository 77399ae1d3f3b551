"""One unit of the regression study: train a network, then measure what the bounds need."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from coldpac_utils.data import Scaler, Table, load_table, split_rows
from coldpac_utils.evaluation.sweep import sweep
from coldpac_utils.experiments.regression.moment import (
    exact_inner_moment,
    gaussian_nll,
    sampled_moment,
)
from coldpac_utils.experiments.regression.protocol import WIDTH
from coldpac_utils.models.mlp import mlp
from coldpac_utils.models.table_training import (
    Pair,
    Schedule,
    mean_squared_error,
    train_on_table,
)
from coldpac_utils.network.batches import InMemory
from coldpac_utils.network.isolation import isolated
from coldpac_utils.posteriors.fit import fit
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.predictives.sampled import SampledPredictive
from coldpac_utils.runs import Context, Output, Unit

Config = Mapping[str, Any]
Splits = dict[str, Pair]


@dataclass(frozen=True)
class Seeds:
    """Independent streams. Each serves every λ and prior variance, which keeps curves smooth."""

    weights: int
    batches: int
    risk: int
    test: int
    prior: int
    samples: int

    @classmethod
    def spawn(cls, seed: int) -> "Seeds":
        return cls(*np.random.SeedSequence(seed).generate_state(6).tolist())


@dataclass(frozen=True)
class Trained:
    """A trained network with its data and its noise variance: all that the prior may depend on."""

    model: nn.Module
    splits: Splits
    noise_var: float
    epochs: int
    seeds: Seeds


def compute(unit: Unit, context: Context) -> Output:
    table = load_table(unit.dataset)
    return Output(study(table, unit.config, seed=unit.seed, device=context.device))


def study(table: Table, config: Config, *, seed: int, device: str) -> dict[str, pd.DataFrame]:
    """Train one network and return its three tables.

    `networks` has one row, of constants and baselines. `losses` has a row per posterior variance,
    and `moments` a row per prior variance and λ.
    """
    trained = train(table, config, seed=seed, device=device)
    posterior = _isotropic(trained, "validation")
    tables = {
        "networks": pd.DataFrame([_constants(trained, posterior) | _baselines(trained, config)]),
        "losses": _losses(trained, posterior, config),
        "moments": pd.concat(
            _moments(trained, posterior, prior_var, config) for prior_var in config["prior_vars"]
        ).reset_index(drop=True),
    }
    if "delta" in config:
        tables["networks"]["delta"] = config["delta"]
    for frame in tables.values():
        frame.insert(0, "recipe", config["recipe"])
    return tables


def train(table: Table, config: Config, *, seed: int, device: str) -> Trained:
    """Follow the recipe. It reads only the training rows and those that Table 1 leaves unused."""
    seeds, splits = Seeds.spawn(seed), scaled_splits(table, config)
    hidden = [config.get("width", WIDTH)] * 2
    model = mlp(table.x.shape[1], hidden=hidden, seed=seeds.weights).to(device)
    schedule = Schedule(**config["schedule"])
    held_out = splits["rest"] if schedule.patience else None
    epochs = train_on_table(model, splits["train"], schedule, held_out=held_out, seed=seeds.batches)
    noise_var = config["noise_var"] or mean_squared_error(model, splits["rest"])
    return Trained(model, splits, noise_var, epochs, seeds)


def scaled_splits(table: Table, config: Config) -> Splits:
    """Split the rows, and scale all of them by statistics of the training rows alone."""
    rows = split_rows(len(table.y), config["splits"], seed=config["split_seed"])
    scale_x = Scaler.standard(table.x[rows["train"]])
    scale_y = getattr(Scaler, config["target"])(table.y[rows["train"]])
    x = torch.as_tensor(scale_x(table.x), dtype=torch.float32)
    y = torch.as_tensor(scale_y(table.y), dtype=torch.float32).reshape(-1, 1)
    return {name: (x[chosen], y[chosen]) for name, chosen in rows.items()}


def _isotropic(trained: Trained, split: str) -> Posterior:
    """Fit the curvature. The prior variance is a placeholder that `Posterior.at` replaces."""
    return fit(
        trained.model,
        trained.splits[split],
        likelihood="regression",
        noise_var=trained.noise_var,
        structure="isotropic",
        prior_var=1.0,
        prior_mean="map",
    )


def _constants(trained: Trained, posterior: Posterior) -> dict[str, float]:
    """Measure what the closed-form terms need, under the names that `bounds.approximate` uses."""
    rows = {name: len(y) for name, (_, y) in trained.splits.items()}
    pool_h = _isotropic(trained, "true").curvature_trace() * trained.noise_var
    return {
        **{f"{name}_rows": count for name, count in rows.items()},
        "epochs": trained.epochs,
        "d": posterior.size,
        "noise_var": trained.noise_var,
        "h": posterior.curvature_trace() * trained.noise_var,
        "rss": rows["validation"] * mean_squared_error(trained.model, trained.splits["validation"]),
        "grad_var": pool_h / (rows["true"] * posterior.size),
        "oracle_dist2": posterior.mean.cpu().double().square().sum().item(),
    }


def _baselines(trained: Trained, config: Config) -> dict[str, float]:
    """Score the trained network, and the training mean with its noise chosen by the same rule."""
    mean = trained.splits["train"][1].cpu().double().mean().item()
    errors = {name: (y - mean).square().mean().item() for name, (_, y) in trained.splits.items()}
    predictors = {
        "map": (mean_squared_error(trained.model, trained.splits["test"]), trained.noise_var),
        "mean": (errors["test"], config["noise_var"] or errors["rest"]),
    }
    scores = {}
    for name, (mse, noise_var) in predictors.items():
        scores[f"{name}_test_mse"] = mse
        scores[f"{name}_test_nll"] = float(gaussian_nll(mse**0.5, 0.0, noise_var))
    return scores


def _losses(trained: Trained, posterior: Posterior, config: Config) -> pd.DataFrame:
    """Sweep a ladder of posterior variances that spans every pair of λ and prior variance.

    A pair shapes the posterior only through 1/σ_ρ² = λ·curvature + 1/σ_π², and all pairs share
    their noise, so each loss is one smooth function of σ_ρ². The ladder has far fewer rungs
    than there are pairs.
    """
    curvature = posterior.curvature_trace() / posterior.size
    narrowest = 1 / (max(config["lams"]) * curvature + 1 / min(config["prior_vars"]))
    per_decade = config["rungs_per_decade"]
    first, last = per_decade * np.log10([narrowest, max(config["prior_vars"])])
    variances = 10 ** (np.arange(np.floor(first), np.ceil(last) + 1) / per_decade)

    wide_var = 2 * variances[-1]  # A prior wider than every rung of the ladder can reach them all.
    wide = posterior.at(1.0, prior_var=wide_var)
    lams = (1 / variances - 1 / wide_var) / curvature
    risk = sweep(wide, trained.splits["validation"], lams, config["draws"], seed=trained.seeds.risk)
    test = sweep(wide, trained.splits["test"], lams, config["draws"], seed=trained.seeds.test)
    return pd.DataFrame(
        {
            "posterior_var": variances,
            "risk_sampled": risk["gibbs_nll"],
            "risk_sampled_se": risk["gibbs_nll_se"],
            "test_nll": test["nll"],
            "test_nll_se": test["nll_se"],
            "test_gibbs_nll": test["gibbs_nll"],
            "test_gibbs_nll_se": test["gibbs_nll_se"],
        }
    )


def _moments(
    trained: Trained, posterior: Posterior, prior_var: float, config: Config
) -> pd.DataFrame:
    """Estimate the moment term both ways, from the same prior draws, for every λ."""
    (x, y), n = trained.splits["true"], len(trained.splits["validation"][1])
    prior = posterior.at(1.0, prior_var=prior_var).prior()
    with isolated():
        predictive = SampledPredictive(prior.network.copy_with_weights(), InMemory(x))
        draws = islice(
            predictive.outputs(prior.weights, trained.seeds.prior), config["moment_draws"]
        )
        outputs = torch.stack([draw[:, 0].cpu() for draw in draws])
    losses = gaussian_nll(outputs.numpy(), y[:, 0].numpy(), trained.noise_var)
    lams, samples = config["lams"], config["moment_samples"]
    sampled = sampled_moment(losses, lams, n=n, samples=samples, seed=trained.seeds.samples)
    exact = exact_inner_moment(losses, lams, n=n)
    return pd.DataFrame(
        {
            "prior_var": prior_var,
            "lam": lams,
            "moment_sampled": sampled.term,
            "sampled_ceiling": sampled.ceiling,
            "sampled_ess": sampled.ess,
            "moment_exact": exact.term,
            "exact_ceiling": exact.ceiling,
            "outer_ess": exact.outer_ess,
            "inner_ess": exact.inner_ess,
        }
    )
