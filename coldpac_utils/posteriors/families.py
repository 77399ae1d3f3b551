"""Posteriors whose variances are set directly, and not by tempering a curvature."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.posteriors.provenance import FITTED_VARIANCES
from coldpac_utils.weights.gaussian import Block


def with_prior_covariance(posterior: Posterior) -> Posterior:
    """The prior, moved to the posterior's mean."""
    return replace(posterior.prior(), mean=posterior.mean, summed_nll=posterior.summed_nll)


def block_diagonal(kfac: Posterior) -> Posterior:
    """One block per neuron, shared within a layer: what ``structure="block"`` would have fitted."""
    blocks = [
        b if b.left is None else replace(b, left=None, curvature=b.curvature.mean(0, keepdim=True))
        for b in kfac.blocks
    ]
    return replace(kfac, blocks=tuple(blocks), structure="block")


def with_variances(
    posterior: Posterior, variances: Sequence[Tensor], prior_vars: Sequence[Tensor] | None = None
) -> Posterior:
    """A diagonal posterior with these variances, by block, none of them above the prior's.

    With `prior_vars`, which are taken to come from the sample, `certify` refuses the result.
    """
    priors = prior_vars or [block.prior_var for block in posterior.blocks]
    blocks = []
    for block, variance, prior_var in zip(posterior.blocks, variances, priors, strict=True):
        variance = variance.detach().cpu().double().reshape(block.shape)
        curvature = torch.clamp_min(1 / variance - 1 / prior_var, 0) / posterior.lam
        blocks.append(Block(block.names, block.shape, curvature, prior_var))
    provenance = posterior.provenance
    if prior_vars is not None:
        provenance = replace(provenance, leak=FITTED_VARIANCES)
    return replace(posterior, blocks=tuple(blocks), structure="diagonal", provenance=provenance)
