"""From a trained model and data to a posterior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils.checks import one_of, positive, whole
from coldpac_utils.guest import warn
from coldpac_utils.network.batches import InMemory, read_examples, row_hashes
from coldpac_utils.network.behaviour import check_weights, checked_examples, random_names
from coldpac_utils.network.copying import plain_name, private_copy
from coldpac_utils.network.gradient_check import check_gradients
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.likelihoods import likelihood_named
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.posteriors.cost import warn_if_slow
from coldpac_utils.posteriors.curvature import STRUCTURES, fit_blocks
from coldpac_utils.posteriors.evidence import evidence_optimal_variance
from coldpac_utils.posteriors.history import derived_by_eval, history_of, unlike_prior_module
from coldpac_utils.posteriors.posterior import Posterior, variances_by_name
from coldpac_utils.predictives.cpu.layout import arrange_for_cpu


def fit(
    model: nn.Module,
    data: Any,
    likelihood: str = "classification",
    structure: str = "kfac",
    *,
    prior_var: float | Mapping[str, float] | str = 1e-2,
    prior_mean: str | nn.Module = "zero",
    noise_var: float = 1.0,
    mc_samples: int | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> Posterior:
    """Fit a Laplace posterior at λ = 1, centred on the model's weights.

    The curvature is the Gauss–Newton matrix summed over `data`, with the model in eval mode. The
    model is copied and never changed. Parameters with ``requires_grad=False`` stay fixed.

    Args:
        model: Returns logits (a single one means two classes) or real predictions.
        data: An (x, y) pair of tensors or arrays, a Dataset or a DataLoader.
        likelihood: ``"classification"``, or ``"regression"`` with variance `noise_var`.
        structure: ``"isotropic"``, ``"diagonal"``, ``"kfac"`` or ``"block"``. The last two
            give a diagonal block to any parameter that has no Kronecker factors.
        prior_var: A number, one per parameter name, or ``"evidence"`` to maximise the
            marginal likelihood on `data`.
        prior_mean: ``"zero"``, ``"map"`` (the model's weights), or a module with the same
            parameters, such as a copy of the initialisation. For a certificate, all
            that is not random must be the same in that module and in `model`.
        mc_samples: Estimate the curvature from this many labels per example, drawn from the
            model with `seed`. It takes that many backward passes, not one per class.
        batch_size: Rows per pass, by default chosen to fit the device.

    >>> x = torch.tensor([[1.0], [2.0]])
    >>> posterior = fit(nn.Linear(1, 1, bias=False), (x, x), "regression", "isotropic")
    >>> posterior.curvature_trace()  # 1² + 2²
    5.0
    """
    one_of("likelihood", likelihood, ("classification", "regression"))
    one_of("structure", structure, STRUCTURES)
    if mc_samples is not None:
        mc_samples = whole("mc_samples", mc_samples)
        if likelihood == "regression":
            raise ValueError("mc_samples is for classification; leave it out for regression.")
    if batch_size is not None:
        batch_size = whole("batch_size", batch_size)
    with isolated():
        twin = private_copy(model)
        noise_var = positive("noise_var", noise_var)
        network = Network(twin, likelihood_named(likelihood, noise_var), random_names(twin))
        check_weights(network)
        if isinstance(prior_var, str):
            one_of("prior_var, if not a number,", prior_var, ("evidence",))
        else:
            variances_by_name(prior_var, network.names)
        mean = flatten(network.weights().values())
        centre = _prior_mean(prior_mean, network, mean)
        given_x, given_y = read_examples(data)
        x, y = checked_examples(network, (given_x, given_y))
        history = replace(history_of(mean, centre), derived_by_eval=derived_by_eval(model, network))
        if history.derived_by_eval:
            warn(
                f"model.eval() computes {history.derived_by_eval} from the trained weights, so "
                "draws do not move them. Turn off the merging of adapters, or such caching."
            )
        if isinstance(prior_mean, nn.Module):
            unlike = unlike_prior_module(prior_mean, network, x)
            history = replace(history, unlike_prior_module=unlike)
        check_gradients(network, x)
        working = network.holding()
        arrange_for_cpu(working, x)
        warn_if_slow(working, x, structure, mc_samples)
        summed_nll = _summed_nll(working, x, y, batch_size)
        blocks = fit_blocks(working, InMemory(x, y), structure, mc_samples, seed, batch_size)
    posterior = Posterior(
        network, blocks, mean, centre, structure, summed_nll, history, 1.0, mc_samples
    )
    if not isinstance(prior_var, str):
        return posterior.at(1.0, prior_var=prior_var)
    tuned = posterior.at(1.0, prior_var=evidence_optimal_variance(posterior))
    return replace(tuned, history=replace(history, tuned_on=row_hashes(given_x)))


def rescaled(posterior: Posterior, factor: float) -> Posterior:
    """The posterior for `factor` times as many examples like those that it was fitted on."""
    blocks = tuple(replace(block, curvature=factor * block.curvature) for block in posterior.blocks)
    return replace(posterior, blocks=blocks, summed_nll=factor * posterior.summed_nll)


def _prior_mean(prior_mean: Any, network: Network, mean: Tensor) -> Tensor:
    if not isinstance(prior_mean, nn.Module):
        one_of("prior_mean, if not a module,", prior_mean, ("zero", "map"))
        return mean if prior_mean == "map" else torch.zeros_like(mean)
    theirs = {plain_name(name): weight for name, weight in prior_mean.named_parameters()}
    for name, weight in network.weights().items():
        if name not in theirs or theirs[name].shape != weight.shape:
            raise ValueError(
                f"prior_mean has no parameter {name!r} of shape {tuple(weight.shape)}: give a "
                "module of the model's architecture."
            )
        if not theirs[name].isfinite().all():
            raise ValueError(f"prior_mean has NaN or infinite weights in {name!r}.")
    return flatten(theirs[name].to(mean) for name in network.names)


def _summed_nll(network: Network, x: Tensor, y: Tensor, batch_size: int | None) -> float:
    outputs = torch.cat([network(batch) for batch in x.split(batch_size or network.batch_size(x))])
    if not outputs.isfinite().all():
        raise ValueError(
            "model gives NaN or infinite outputs on data. Scale the inputs as in training, and "
            "check its BatchNorm statistics."
        )
    return -float(network.likelihood.log_likelihood(outputs, y).cpu().double().sum())
