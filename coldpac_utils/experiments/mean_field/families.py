"""The families of posteriors that the mean-field study compares, each along its grid."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

import coldpac_utils as cp
from coldpac_utils.bounds.mean_field import optimal_variances
from coldpac_utils.posteriors.families import block_diagonal, with_prior_covariance, with_variances
from coldpac_utils.posteriors.fit import rescaled
from coldpac_utils.weights.noise import stream

Pair = tuple[Tensor, Tensor]
_VI_BATCH, _VI_RATE = 128, 0.3
_VI_START = 2.0  # the logit of each variance over the prior's


def families(
    model: nn.Module, start: nn.Module, data: Pair, few: Pair, config: Mapping[str, Any], seed: int
) -> dict[str, Iterator[cp.Posterior]]:
    """Each family's posteriors, all centred on `model`. `few` rows stand for `data`'s curvature."""
    n, lams, prior_vars = len(data[1]), config["lams"], config["prior_vars"]
    diagonal, kfac = (
        rescaled(cp.fit(model, few, structure=structure, prior_mean=start), n / len(few[1]))
        for structure in ("diagonal", "kfac")
    )
    baseline, zero = with_prior_covariance(diagonal), torch.zeros_like(diagonal.mean)
    at_zero = replace(baseline, prior_mean=zero)

    def on_grid(posterior: cp.Posterior, lams: list[float]) -> Iterator[cp.Posterior]:
        return (posterior.at(lam, prior_var=v) for v in prior_vars for lam in lams)

    return {
        "baseline_zero": on_grid(at_zero, [1.0]),
        "baseline": on_grid(baseline, [1.0]),
        "vi": (
            found
            for posterior in on_grid(baseline, [1.0])
            for found in variational(posterior, data, lams, config["vi_steps"], seed)
        ),
        "diagonal": on_grid(diagonal, lams),
        "optimal_prior": (
            optimal_prior(diagonal.at(lam * factor), n, max(prior_vars))
            for lam in lams
            for factor in (1, 3)
        ),
        "block": on_grid(block_diagonal(kfac), lams),
        "kfac": on_grid(kfac, lams),
    }


def optimal_prior(diagonal: cp.Posterior, n: int, widest: float) -> cp.Posterior:
    """Lemma 4.2, whose prior has seen the sample. Its β is 1/(nλ), and its h our curvature/n."""
    gaps = (diagonal.mean - diagonal.prior_mean).cpu().split([b.size for b in diagonal.blocks])
    pairs = [
        optimal_variances(b.curvature / n, gap.view(b.shape), 1 / (n * diagonal.lam), most=widest)
        for b, gap in zip(diagonal.blocks, gaps, strict=True)
    ]
    variances, priors = ([torch.from_numpy(pair[i]) for pair in pairs] for i in (0, 1))
    return with_variances(diagonal, variances, priors)


def variational(
    posterior: cp.Posterior, data: Pair, lams: list[float], steps: int, seed: int
) -> Iterator[cp.Posterior]:
    """Mean-field VI of an `nn.Sequential`'s variances, at each λ from where the last one ended.

    It minimises E[cross-entropy] + KL/(λn) with the mean fixed. A variance is the prior's times a
    sigmoid, and the noise is drawn per example, which steadies the gradient (Kingma et al., 2015).
    """
    (x, y), prior_var = data, float(posterior.blocks[0].prior_var)
    layers = posterior.network.copy_with_weights(posterior.mean).requires_grad_(False).model
    logits = [torch.full_like(w, _VI_START).requires_grad_() for w in layers.parameters()]
    generator = stream(seed, "variational", x.device)

    def noisy(inputs: Tensor, shares: list[Tensor]) -> Tensor:
        remaining = iter(shares)
        for layer in layers.children():
            outputs = layer(inputs)
            if isinstance(layer, nn.Linear):
                spread = nn.functional.linear(inputs.square(), next(remaining), next(remaining))
                noise = torch.empty_like(outputs).normal_(std=prior_var**0.5, generator=generator)
                outputs = outputs + spread.sqrt() * noise
            inputs = outputs
        return inputs

    for lam in lams:
        optimiser = torch.optim.Adam(logits, eps=1e-20, fused=True)
        for done in range(steps):
            rows = torch.randint(len(x), (_VI_BATCH,), generator=generator, device=x.device)
            with torch.enable_grad():
                shares = [logit.sigmoid() for logit in logits]
                loss = nn.functional.cross_entropy(noisy(x[rows], shares), y[rows])
                gradients = torch.autograd.grad(loss, logits)
            for logit, share, gradient in zip(logits, shares, gradients, strict=True):
                # The KL of a share s is (s − 1 − ln s)/2, whose slope in the logit is −(1 − s)²/2.
                rest = 1 - share.detach()
                logit.grad = gradient.addcmul_(rest, rest, value=-1 / (2 * lam * len(x)))
            optimiser.param_groups[0]["lr"] = _VI_RATE * (1 - done / steps)
            optimiser.step()
        variances = [prior_var * logit.cpu().double().sigmoid() for logit in logits]
        yield with_variances(posterior.at(lam), variances)
