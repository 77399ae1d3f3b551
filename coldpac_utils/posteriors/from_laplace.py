"""Takes over a posterior that laplace-torch has fitted."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from coldpac_utils.checks import positive
from coldpac_utils.guest import import_quietly, package_of, warn
from coldpac_utils.likelihoods.categorical import Categorical
from coldpac_utils.likelihoods.gaussian import Gaussian
from coldpac_utils.likelihoods.interface import Likelihood
from coldpac_utils.network.behaviour import check_weights
from coldpac_utils.network.copying import plain_name, private_copy
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Network
from coldpac_utils.posteriors.curvature import matrix_shape
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.posteriors.provenance import Provenance
from coldpac_utils.weights.eigenbasis import eigenbasis
from coldpac_utils.weights.gaussian import Block

_HOOKING_PACKAGES = ("laplace", "backpack", "asdl", "curvlinops")
_ROUNDING = 1e-4  # A negative eigenvalue within this share of the largest one is only rounding.


def from_laplace(la: Any, *, output: Callable[[Any], Tensor] | None = None) -> Posterior:
    """Convert a fitted diagonal, Kronecker or full laplace-torch object, last-layer or not.

    The result has ``lam = 1 / la.temperature`` and the object's prior and noise. `la` is not
    changed. If you tuned its prior on data, that data belongs in :func:`certify`'s
    ``prior_data``; so does whatever trained a last-layer posterior's backbone. `output` is as in
    :func:`fit`.
    """
    laplace = import_quietly("laplace")
    kinds = {
        "diagonal": laplace.DiagLaplace,
        "kfac": laplace.KronLaplace,
        "full": laplace.FullLaplace,
    }
    structure = next((name for name, kind in kinds.items() if isinstance(la, kind)), None)
    if structure is None or isinstance(la, laplace.SubnetLaplace):
        raise TypeError(
            f"la is a {type(la).__name__}. Give a laplace-torch object with hessian_structure "
            '"diag", "kron" or "full", over all weights or the last layer.'
        )
    if not la.n_data:
        raise ValueError("la has not been fitted: call la.fit(loader) first.")
    lam = 1 / positive("la.temperature", la.temperature)
    with isolated():
        last_layer = isinstance(la, laplace.LLLaplace)
        source = la.model.model if last_layer else la.model
        random = {id(p) for p in (la.model.last_layer.parameters() if last_layer else la.params)}
        names = [plain_name(n) for n, weight in source.named_parameters() if id(weight) in random]
        model = private_copy(source)
        _remove_hooks(model)
        for name, weight in model.named_parameters():
            weight.requires_grad_(name in names)
        network = Network(model, _likelihood(la), names, output)
        network.set_weights(la.mean)
        check_weights(network)
        mean = la.mean.detach().clone()
        prior_mean = torch.as_tensor(la.prior_mean).detach().to(mean).expand_as(mean).clone()
        blocks = _blocks(la, structure, network, lam)
        _warn_of_padding(source, random)
        summed_nll = -float(la.log_likelihood) / lam
        provenance = Provenance.of(source, network, prior_mean)
    sampled = getattr(la.backend, "stochastic", False)
    mc_samples = getattr(la.backend, "num_samples", 1) if sampled else None
    return Posterior(
        network, blocks, mean, prior_mean, structure, summed_nll, provenance, lam, mc_samples
    )


def _remove_hooks(model: nn.Module) -> None:
    """Take out what laplace-torch and its backends have hooked in, which would write to `la`."""
    for module in model.modules():
        for hooks in (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks):
            for key in [
                key for key, hook in hooks.items() if package_of(hook) in _HOOKING_PACKAGES
            ]:
                del hooks[key]


def _warn_of_padding(model: nn.Module, random: set[int]) -> None:
    embeddings = (module for module in model.modules() if isinstance(module, nn.Embedding))
    if any(e.padding_idx is not None and id(e.weight) in random for e in embeddings):
        warn(
            "la has no curvature for an Embedding's padding row, though its draws move that row. "
            "Unless the model masks the padding, use fit instead."
        )


def _warn_if_negative(eigenvalues: Tensor) -> None:
    if (negative := eigenvalues < -_ROUNDING * eigenvalues.abs().max()).any():
        warn(
            f"la's curvature has {int(negative.sum()):,} negative eigenvalues, down to "
            f"{float(eigenvalues.min()):.3g}, which a Gaussian cannot have. They are set to zero, "
            "so this posterior differs from la. A Gauss–Newton backend gives none."
        )


def _likelihood(la: Any) -> Likelihood:
    likelihoods = import_quietly("laplace.likelihoods")
    if la.likelihood == likelihoods.CategoricalLikelihood():
        return Categorical()
    if la.likelihood == likelihoods.GaussianLikelihood():
        return Gaussian(positive("la.sigma_noise", la.sigma_noise) ** 2)
    raise ValueError(
        f'la has the likelihood {la.likelihood!r}. Fit it with plain "classification" or '
        '"regression".'
    )


def _prior_variances(precisions: Tensor, shape: tuple[int, int]) -> Tensor:
    if not (precisions.isfinite() & (precisions > 0)).all():
        raise ValueError("la.prior_precision must be positive and finite.")
    variances = 1 / precisions.detach().cpu().double().reshape(shape)
    return variances[0, 0].clone() if (variances == variances[0, 0]).all() else variances


def _blocks(la: Any, structure: str, network: Network, lam: float) -> tuple[Block, ...]:
    # The factor holds the temperature and the noise. Our curvature holds the noise alone.
    scale = float(la._H_factor) / lam
    if structure == "full":
        shape = (len(la.mean), 1)
        prior_var = _prior_variances(la.prior_precision_diag, shape)
        if prior_var.ndim:
            raise ValueError("A full posterior is one block: give la one prior_precision.")
        _warn_if_negative(torch.linalg.eigvalsh(la.H.detach().cpu().double()))
        values, left = eigenbasis(la.H, la.mean)
        return (Block(network.names, shape, scale * values[:, None], prior_var, left),)
    if structure == "kfac" and la.damping:
        raise ValueError(
            "With damping=True the precision is not curvature plus prior. Fit la without damping."
        )
    _warn_if_negative(
        la.H
        if structure == "diagonal"
        else torch.cat([v for pair in la.H.eigenvalues for v in pair])
    )
    precisions = network.unflatten(la.prior_precision_diag)
    if structure == "kfac" and len(la.H.eigenvalues) != len(precisions):
        raise ValueError("la has a half-frozen layer. Freeze both its weight and bias, or neither.")
    blocks = []
    for index, (name, precision) in enumerate(precisions.items()):
        shape, bases = matrix_shape(precision), []
        if structure == "diagonal":
            curvature = network.unflatten(la.H)[name].detach().cpu().double()
        else:
            rows, *columns = (v.detach().cpu().double() for v in la.H.eigenvalues[index])
            curvature = torch.outer(rows, *columns) if columns else rows
            bases = [
                basis.detach().to(la.mean).contiguous().clone()
                for basis in la.H.eigenvectors[index]
            ]
        curvature = scale * curvature.reshape(shape).clamp_min(0)
        blocks.append(Block((name,), shape, curvature, _prior_variances(precision, shape), *bases))
    return tuple(blocks)
