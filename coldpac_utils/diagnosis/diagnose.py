"""From a trained model and two sets of rows to an answer: should its posterior be cooled?"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from coldpac_utils.checks import limited
from coldpac_utils.diagnosis.answer import answer
from coldpac_utils.diagnosis.curves import PREDICTIVES, REACHABLE_LAMS, Curves, Score
from coldpac_utils.evaluation.own_metrics import checked_metrics
from coldpac_utils.evaluation.scorer import on_features
from coldpac_utils.guest import warn
from coldpac_utils.likelihoods import likelihood_named
from coldpac_utils.likelihoods.interface import Likelihood
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Output
from coldpac_utils.network.subset import Subset
from coldpac_utils.plots.sweep import plot_diagnosis
from coldpac_utils.posteriors.fit import fit, residual_variance
from coldpac_utils.posteriors.posterior import LinearisedPosterior, Posterior
from coldpac_utils.posteriors.problem import Examples, network_of
from coldpac_utils.predictives.predict import check_options
from coldpac_utils.weights.noise import stream

_FEWEST_ROWS = 20
_MOSTLY = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What :func:`diagnose` returns. Print it to see the answer again.

    Attributes:
        table: Every curve and baseline, with :func:`sweep`'s columns. ``rows`` is the half of the
            held-out data: ``"choosing"`` or ``"grading"``. ``method`` is ``"sampled"`` or
            ``"linearised"``, and ``tempering`` is ``"likelihood"`` or ``"posterior"``. For a
            baseline, ``method`` is ``"MAP"``, ``"temperature scaling"`` or ``"refitted noise"``,
            and ``lam``, ``tempering`` and ``kl`` are missing. ``resolved`` is false where more
            draws could make a setting its predictive's best, and ``chosen`` marks the setting
            that each predictive keeps. The choosing rows decide both.
        posterior: Of the posteriors that tie for the least NLL on the choosing rows, that whose λ
            is nearest to 1. Its ``predict`` and ``uncertainty`` default to the predictive that it
            was chosen with.
    """

    table: pd.DataFrame
    posterior: Posterior
    _answer: str

    def plot(self) -> Figure:
        """Draw each predictive's NLL on the grading rows against λ, beside the baselines."""
        return plot_diagnosis(self.table)

    def __repr__(self) -> str:
        return self._answer


def diagnose(
    model: nn.Module,
    train: Any,
    held_out: Any,
    likelihood: str = "classification",
    structure: str = "kfac",
    *,
    subset: str | Iterable[str] | None = None,
    output: Callable[[Any], Tensor] | None = None,
    prior_var: float | Mapping[str, float] | str = "evidence",
    noise_var: float | str = "residuals",
    mc_samples: int | None = None,
    metrics: Mapping[str, Callable[[Any, Any], float]] | None = None,
    max_draws: int = 1024,
    seed: int = 0,
    batch_size: int | None = None,
) -> Diagnosis:
    """Find out whether cooling the model's Laplace posterior helps, and print the answer.

    It fits the posterior on `train`, finds a range of λ, and tries both temperings with both
    predictives. A random half of `held_out` makes every choice, by the NLL. The other half grades
    them against λ = 1, the MAP and temperature scaling. These are estimates, not certificates.

    The arguments that are not listed here are those of :func:`fit` and :func:`sweep`.

    Args:
        train: The examples that the model was trained on, in any form that :func:`fit` takes.
        held_out: Examples that it has not seen.
        noise_var: A number, or ``"residuals"`` for the mean squared error on the choosing rows.
        max_draws: The most draws at one λ. It takes up to 64, and more only where their bias could
            hide the best λ.
        seed: Fixes the two halves and the draws.
    """
    own, max_draws = checked_metrics(metrics), limited("max_draws", max_draws, "draws", least=4)
    batch_size = check_options("sampled", batch_size)
    subset = tuple(subset) if isinstance(subset, Iterator) else subset  # It may be read twice.
    generator, examples = stream(seed, "halves"), Examples(held_out, "held_out")
    with isolated():
        given = examples()
    if len(given) < _FEWEST_ROWS:
        raise ValueError(
            f"held_out has {len(given)} rows, and half must choose while half grade. Give at "
            f"least {_FEWEST_ROWS}, and for a clear answer several hundred."
        )
    halves = [
        h.sort().values for h in torch.randperm(len(given), generator=generator).tensor_split(2)
    ]
    scoring = likelihood_named(likelihood)
    fits_noise = scoring.noise_var and isinstance(noise_var, str) and noise_var == "residuals"
    if fits_noise:
        half = given.subset(halves[0])
        noise_var = _held_out_noise(model, scoring, half, subset, output, batch_size)
    posterior = fit(
        model,
        train,
        likelihood,
        structure,
        prior_var=prior_var,
        noise_var=noise_var,
        mc_samples=mc_samples,
        seed=seed,
        batch_size=batch_size,
        subset=subset,
        output=output,
    )
    seen, rows = posterior.provenance.tuned_on, examples.hashes
    if seen is not None and np.isin(rows, seen).mean() > _MOSTLY:
        warn(
            "Most inputs in held_out are in train too. Unless they repeat by chance, the answer "
            "will favour the cold."
        )
    with isolated():
        batches = checked_examples(posterior.network, given, "held_out")
        short, batches = on_features(posterior, batches, batch_size)
        choosing, grading = (
            Curves(short, batches.subset(half), max_draws, seed, batch_size, own) for half in halves
        )
        # The whole posterior goes first. It reaches the MAP, which rules out more of the rest.
        for tempering in ("posterior", "likelihood"):
            choosing.explore(tempering)
        grading.measure(dict.fromkeys(choosing.scores) | choosing.extra_draws)
        baselines = {curves: _baselines(choosing, curves) for curves in (choosing, grading)}
    named = {"choosing": choosing, "grading": grading}
    table = pd.DataFrame(
        row for name, c in named.items() for row in _rows(name, c, choosing, baselines[c])
    )
    best = choosing.chosen()
    provenance = posterior.provenance.shaped(rows).searched(lams=REACHABLE_LAMS)
    if fits_noise and seen is not None:  # The evidence depends on the noise, and so on these rows.
        provenance = replace(provenance, tuned_on=np.append(seen, rows[halves[0].numpy()]))
    chosen = replace(posterior.at(best.lam, tempering=best.tempering), provenance=provenance)
    if best.predictive == "linearised":
        chosen = LinearisedPosterior(**vars(chosen))
    of_grading = {"the MAP" if name == "MAP" else name: s for name, s in baselines[grading].items()}
    if fits_noise:
        del of_grading[scoring.baseline_name]  # That is the MAP's own noise.
    found = Diagnosis(table, chosen, answer(choosing, grading, of_grading))
    print(found)
    return found


def _held_out_noise(
    model: nn.Module,
    scoring: Likelihood,
    rows: Batches,
    subset: Subset,
    output: Output | None,
    batch_size: int | None,
) -> float:
    """A network fits some of its training rows' noise, so only other rows show all of it."""
    with isolated():
        network = network_of(model, scoring, subset, output, lambda: rows)
        return residual_variance(network, checked_examples(network, rows, "held_out"), batch_size)


def _baselines(choosing: Curves, curves: Curves) -> dict[str, Score]:
    """The trained network as it is, and with one number refitted on the choosing rows."""
    likelihood, y = choosing.posterior.network.likelihood, choosing.y.cpu()
    outputs = choosing.outputs.cpu().double()

    def nll(log_factor: float) -> float:
        refitted, scaled = likelihood.rescaled(outputs, math.exp(log_factor))
        return -float(refitted.log_likelihood(scaled, y).mean())

    factor = math.exp(minimize_scalar(nll, bounds=(-25, 25), options={"xatol": 1e-8}).x)
    rescaled = curves.of_one_network(*likelihood.rescaled(curves.outputs, factor))
    return {"MAP": curves.map, likelihood.baseline_name: rescaled}


def _rows(
    name: str, curves: Curves, choosing: Curves, baselines: dict[str, Score]
) -> Iterable[dict[str, Any]]:
    chosen = [choosing.chosen(predictive) for predictive in PREDICTIVES]
    for setting, score in sorted(curves.scores.items()):
        method, tempering, lam = setting
        kl = curves.posterior.at(lam, tempering=tempering).kl()
        names = {"rows": name, "method": method, "tempering": tempering, "lam": lam, "kl": kl}
        flags = {"resolved": setting not in choosing.unresolved, "chosen": setting in chosen}
        yield names | score.row | flags
    for method, score in baselines.items():
        flags = {"resolved": True, "chosen": False}
        yield {"rows": name, "method": method.removeprefix("a ")} | score.row | flags
