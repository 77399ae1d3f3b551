"""From a model and data to samples of its exact tempered posterior."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils.checks import limited, one_of, positive_grid, whole
from coldpac_utils.likelihoods import likelihood_named
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.posteriors.chains.hamiltonian import Run, Sampler
from coldpac_utils.posteriors.chains.samples import Draws, Samples, diagnosed
from coldpac_utils.posteriors.chains.targets import target_for
from coldpac_utils.posteriors.posterior import variances_by_name
from coldpac_utils.posteriors.problem import Examples, Problem, network_of
from coldpac_utils.weights.gaussian import TEMPERINGS
from coldpac_utils.weights.noise import stream

_MOST_BYTES = 4 * 2**30
# Weights × examples × gradients. A CPU core needs about a day for this, and a GPU for 100 times it.
_MOST_WORK = 1e15
_MOST_DIVERGENT = 0.01
START_SPREAD = 0.3  # in standard deviations of the prior


def hmc(
    model: nn.Module,
    data: Any,
    lams: Iterable[float],
    likelihood: str = "classification",
    *,
    prior_var: float | Mapping[str, float] = 1.0,
    noise_var: float = 1.0,
    chains: int = 4,
    draws: int = 1000,
    tempering: str = "likelihood",
    seed: int = 0,
    warm_up: int | None = None,
    steps: int = 32,
    subset: str | Iterable[str] | None = None,
    output: Callable[[Any], Tensor] | None = None,
) -> Samples:
    """Sample the exact tempered posterior by Hamiltonian Monte Carlo, with a Metropolis step.

    All chains at all λ run as one batch, on the model's device. Every step reads all of `data`, so
    this suits a few thousand random weights and examples. It warns if the chains have not mixed.

    Args:
        model: As in :func:`fit`. It need not be trained, and it is not changed. Each chain starts
            from its weights plus noise.
        data: The training examples, in any form that :func:`fit` takes.
        lams: The values of λ to sample at; larger is colder.
        likelihood: As in :func:`fit`.
        prior_var: The variance of the Gaussian prior around zero, or one per parameter name.
        noise_var: The variance of a regression's targets around the model's output.
        chains: How many to run at each λ.
        draws: How many to keep from each chain, after the warm-up.
        tempering: ``"likelihood"``, or ``"posterior"`` to raise the prior to the power λ too.
        seed: Fixes the chains.
        warm_up: Trajectories that tune each chain's step size and masses, and are then dropped.
            By default half of `draws`, and at least 100.
        steps: Leapfrog steps in a trajectory. More of them make successive draws less alike.
        subset: The weights that are random, as in :func:`fit`.
        output: Picks the predictions from what the model returns, as in :func:`fit`.

    >>> import torch
    >>> import coldpac_utils as cp
    >>> model, x = torch.nn.Linear(1, 1, bias=False), torch.ones(9, 1)
    >>> found = cp.hmc(model, (x, x), [1], "regression", draws=200, steps=5)
    >>> round(float(found.sample(800).mean()), 1)  # The exact mean is 9 / (9 + 1).
    0.9
    """
    lams = sorted(set(positive_grid("lams", lams)))
    scoring, examples = likelihood_named(likelihood, noise_var), Examples(data)
    one_of("tempering", tempering, TEMPERINGS)
    chains, steps = limited("chains", chains), limited("steps", steps)
    draws, seed = limited("draws", draws, least=8), whole("seed", seed, least=0)
    warm_up = max(100, draws // 2) if warm_up is None else warm_up
    warm_up = limited("warm_up", warm_up, "draws", least=20)

    with isolated():
        network = network_of(model, scoring, subset, output, examples)
        variances, weights = variances_by_name(prior_var, network.names), network.weights()
        mean, count = flatten(weights.values()), chains * len(lams)
        _refuse_too_large(mean, count * draws, 0)
        _refuse_too_large(mean, 0, count * (warm_up + draws) * steps * len(examples()))
        limited("(warm_up + draws) × steps", (warm_up + draws) * steps, "steps in all")
        problem = Problem.of(model, network, examples, "zero")
        variance = flatten(torch.full_like(w, variances[name]) for name, w in weights.items())
        generator = stream(seed, "hmc", mean.device)
        noise = mean.new_empty(count, len(mean)).normal_(generator=generator)
        start = mean + START_SPREAD * variance.sqrt() * noise
        target = target_for(problem.short.copy_with_weights(), problem.batches, start)
        if not all(part.isfinite().all() for part in target(start, True)):
            raise ValueError(
                "model gives NaN or infinite outputs on data once its weights are perturbed. "
                "Standardise the inputs, or use a smaller prior_var."
            )
        each = mean.new_tensor(lams).repeat_interleave(chains)
        sampler = Sampler(target, each, variance, tempering == "posterior", steps, generator)
        run = sampler.run(start, draws, warm_up)
        by_lam = draws_by_lam(sampler, run, lams, problem.short, problem.batches)
    return Samples.of(network, by_lam, tempering, examples.hashes)


def draws_by_lam(
    sampler: Sampler, run: Run, lams: Sequence[float], network: Network, batches: Batches
) -> dict[float, Draws]:
    """Divide a run's chains equally among the λ, and diagnose them on the training examples."""
    chunks = zip(*(values.chunk(len(lams)) for values in run), strict=True)
    parts = {lam: Run(*values) for lam, values in zip(lams, chunks, strict=True)}
    found = diagnosed(network, batches, {lam: Draws(part.draws) for lam, part in parts.items()})
    for lam, part in parts.items():
        draws = found[lam]
        report, divergences = dict(draws.report), int(part.divergent.sum())
        report["mixed"] &= divergences <= _MOST_DIVERGENT * len(draws)
        report |= {"acceptance": float(part.acceptance.mean()), "divergences": divergences}
        draws = replace(draws, tempered=part.log_likelihood.cpu().double(), report=report)
        found[lam] = (
            draws.with_prior_tempered(sampler.prior_var) if sampler.tempers_prior else draws
        )
    return found


def _refuse_too_large(mean: Tensor, kept: int, example_gradients: int) -> None:
    cure = (
        'Sample fewer weights, as with subset="last_layer", or take fewer lams, chains or draws. '
        "For a large network use sgmcmc or fit."
    )
    if (size := kept * mean.nbytes) > _MOST_BYTES:
        raise ValueError(
            f"model is too large to sample: {kept:,} draws of its {len(mean):,} random weights "
            f"would take {size / 2**30:,.0f} GB. {cure}"
        )
    days = len(mean) * example_gradients / (_MOST_WORK * (1 if mean.is_cpu else 100))
    if days > 1:
        raise ValueError(
            f"model is too large to sample: with {len(mean):,} random weights on these data, the "
            f"chains would take {math.floor(days):,} day(s) or more. {cure}"
        )
