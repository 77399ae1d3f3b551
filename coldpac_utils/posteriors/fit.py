"""From a trained model and data to a posterior."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from coldpac_utils.checks import limited, one_of, positive, whole
from coldpac_utils.likelihoods import likelihood_named
from coldpac_utils.network.batches import Batches, with_progress
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.posteriors.cost import warn_if_slow
from coldpac_utils.posteriors.curvature import STRUCTURES, fit_blocks
from coldpac_utils.posteriors.evidence import evidence_optimal_variance
from coldpac_utils.posteriors.posterior import Posterior, variances_by_name
from coldpac_utils.posteriors.problem import Examples, Problem, network_of
from coldpac_utils.predictives.cpu.layout import arrange_for_cpu


def fit(
    model: nn.Module,
    data: Any,
    likelihood: str = "classification",
    structure: str = "kfac",
    *,
    prior_var: float | Mapping[str, float] | str = 1e-2,
    prior_mean: str | nn.Module = "zero",
    noise_var: float | str = 1.0,
    mc_samples: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
    subset: str | Iterable[str] | None = None,
    output: Callable[[Any], Tensor] | None = None,
) -> Posterior:
    """Fit a Laplace posterior at λ = 1, centred on the model's weights.

    The curvature is the Gauss–Newton matrix summed over `data`, with the model in eval mode. The
    model is copied and never changed. What depends on no random weight is computed once.

    Args:
        model: Returns logits (a single one means two classes) or real predictions.
        data: An (x, y) pair, a mapping with ``"labels"``, or a Dataset or DataLoader of either. An
            x that is a tuple is passed to the model by position, and a mapping by keyword.
        likelihood: ``"classification"``, ``"multilabel"``, ``"heteroscedastic"``, or
            ``"regression"`` with variance `noise_var`. See :ref:`the table <own-likelihoods>`.
        structure: ``"isotropic"``, ``"diagonal"``, ``"kfac"`` or ``"block"``. The last two
            give a diagonal block to any parameter that has no Kronecker factors.
        prior_var: The prior's variance for each weight: a number, a mapping from parameter names
            to numbers, or ``"evidence"`` to maximise the marginal likelihood on `data`.
        prior_mean: ``"zero"``, ``"map"`` (the model's weights), or a module with the same
            parameters, such as a copy of the initialisation. For a certificate, all
            that is not random must be the same in that module and in `model`.
        noise_var: The variance of a regression's targets around the model's output: a number, or
            ``"residuals"`` for the mean squared error on `data`.
        mc_samples: Estimate the curvature from this many labels per example, drawn from the
            model. It takes that many backward passes, not one per class. Where a label for
            each position would take over 256 passes, the default is 1.
        seed: Fixes the labels that `mc_samples` draws.
        batch_size: Rows per pass, by default chosen to fit the device.
        subset: The weights that are random: ``"last_layer"``, or patterns of parameter names
            such as ``["*lora_*"]``. By default, those with ``requires_grad=True``.
        output: Picks the logits or predictions from what the model returns. By default they are
            the result itself, or its ``logits``.

    >>> import torch
    >>> import coldpac_utils as cp
    >>> x = torch.tensor([[1.0], [2.0]])
    >>> posterior = cp.fit(torch.nn.Linear(1, 1, bias=False), (x, x), "regression", "isotropic")
    >>> posterior.curvature_trace()  # 1² + 2²
    5.0
    """
    one_of("structure", structure, STRUCTURES)
    if mc_samples is not None:
        mc_samples = limited("mc_samples", mc_samples)
    if batch_size is not None:
        batch_size = whole("batch_size", batch_size)
    fits_noise = isinstance(noise_var, str) and noise_var == "residuals"
    variance = 1.0 if fits_noise else positive('noise_var, if not "residuals",', noise_var)  # type: ignore[arg-type]
    scoring, examples = likelihood_named(likelihood, variance), Examples(data)

    with isolated():
        network = network_of(model, scoring, subset, output, examples)
        if isinstance(prior_var, str):
            one_of("prior_var, if not a number,", prior_var, ("evidence",))
        else:
            variances_by_name(prior_var, network.names)
        problem = Problem.of(model, network, examples, prior_mean, batch_size)
        if fits_noise and scoring.noise_var is not None:
            noise = residual_variance(problem.short, problem.batches, batch_size)
            network.likelihood = problem.short.likelihood = scoring.with_noise(noise)
        mc_samples = mc_samples or network.likelihood.default_mc_samples(problem.batches.y)
        posterior = fitted(problem, structure, mc_samples, seed, batch_size)
    rows = examples.hashes
    posterior = replace(posterior, network=network, provenance=problem.provenance.shaped(rows))
    if not isinstance(prior_var, str):
        return posterior.at(1.0, prior_var=prior_var)
    tuned = posterior.at(1.0, prior_var=evidence_optimal_variance(posterior))
    return replace(tuned, provenance=replace(tuned.provenance, tuned_on=rows))


def residual_variance(template: Network, batches: Batches, batch_size: int | None) -> float:
    with template.borrowed(template.flat_weights()) as network:
        residuals = network.on_all(batches, batch_size) - batches.y
    if not 0 < (variance := float(residuals.cpu().double().square().mean())) < math.inf:
        raise ValueError(
            f"model has a mean squared error of {variance}, which cannot be its noise. Scale the "
            "inputs as in training, or give noise_var as a number."
        )
    return variance


def fitted(
    problem: Problem,
    structure: str,
    mc_samples: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> Posterior:
    """The posterior around the problem's short network, with a unit prior variance."""
    short, batches = problem.short, problem.batches
    mean, working = flatten(short.weights().values()), short.copy_with_weights()
    arrange_for_cpu(working, batches.probe)
    warn_if_slow(working, batches, structure, mc_samples)
    summed_nll = _summed_nll(working, batches, batch_size)
    blocks = fit_blocks(working, batches, structure, mc_samples, seed, batch_size)
    return Posterior(
        short,
        blocks,
        mean,
        problem.prior_mean,
        structure,
        summed_nll,
        problem.provenance,
        1.0,
        mc_samples,
    )


def rescaled(posterior: Posterior, factor: float) -> Posterior:
    """The posterior for `factor` times as many examples like those that it was fitted on."""
    blocks = tuple(replace(block, curvature=factor * block.curvature) for block in posterior.blocks)
    return replace(posterior, blocks=blocks, summed_nll=factor * posterior.summed_nll)


def _summed_nll(network: Network, batches: Batches, batch_size: int | None) -> float:
    total = 0.0
    for x, y in with_progress(batches, batch_size or network.batch_size(batches.probe), "outputs"):
        if not (outputs := network(x)).isfinite().all():
            raise ValueError(
                "model gives NaN or infinite outputs on data. Scale the inputs as in training, and "
                "check its BatchNorm statistics."
            )
        total -= float(network.likelihood.log_likelihood(outputs, y).cpu().double().sum())
    return total
