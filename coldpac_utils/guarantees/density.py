"""Single draws from a Gaussian posterior ρ, and ln ρ(w) − ln π(w) against its prior, in float64."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from coldpac_utils.network.state import digest
from coldpac_utils.posteriors.posterior import Posterior
from coldpac_utils.weights.gaussian import Block
from coldpac_utils.weights.noise import stream

_COARSEST = 0.1  # Rounding may move a weight by this share of its noise at most.


def _in_float64(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().double()


class Density:
    """In each block, w = μ + U(σz)Vᵀ for standard normal z, and the prior is N(w_π, σ_π²).

    The stored bases U and V are orthogonal only up to their own rounding. They define ρ all the
    same, so they are inverted rather than transposed.
    """

    def __init__(self, posterior: Posterior) -> None:
        self._posterior = posterior
        self._blocks = [
            replace(
                block,
                left=None if block.left is None else _in_float64(block.left),
                right=None if block.right is None else _in_float64(block.right),
            )
            for block in posterior.blocks
        ]
        self._sigmas = [b.variance(posterior.lam).sqrt().expand(b.shape) for b in self._blocks]
        self._mean = _in_float64(posterior.mean)
        self._shifts = self._by_block(self._mean - _in_float64(posterior.prior_mean))
        self._log_scale = sum(map(_log_scale, self._blocks, self._sigmas))

    def _by_block(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([block.size for block in self._blocks])
        return [part.view(b.shape) for b, part in zip(self._blocks, parts, strict=True)]

    def _log_ratio(self, noises: list[Tensor], offsets: list[Tensor]) -> float:
        """−‖z‖²/2 − Σ ln(σ/σ_π) + ‖w − w_π‖²/(2σ_π²), where `offsets` are w − μ."""
        each = zip(self._blocks, noises, offsets, self._shifts, strict=True)
        squares = sum(
            float(((shift + offset).square() / block.prior_var - z.square()).sum())
            for block, z, offset, shift in each
        )
        return squares / 2 - self._log_scale

    def log_ratio(self, weights: Tensor) -> float:
        offsets = self._by_block(_in_float64(weights) - self._mean)
        each = zip(self._blocks, offsets, self._sigmas, strict=True)
        return self._log_ratio([_solved(b, offset) / sigma for b, offset, sigma in each], offsets)

    def draws(self, seed: int) -> Iterator[tuple[Tensor, float]]:
        """Endless weights in float64, each with its log ratio.

        The theorem needs noise that is independent of the posterior. A user may have changed the
        posterior in the light of earlier draws, so any change gives other noise for the same seed.
        """
        parts = [self._mean, *self._sigmas]
        identity = hashlib.sha256("".join(map(digest, parts)).encode()).hexdigest()
        earlier = self._posterior.provenance.draws_scored
        generator = stream(seed, f"single draw {identity} {earlier}")
        while True:
            noise = torch.randn(len(self._mean), generator=generator, dtype=torch.float64)
            each = zip(self._blocks, noises := self._by_block(noise), self._sigmas, strict=True)
            offsets = [block.from_basis((sigma * z)[None])[0] for block, z, sigma in each]
            weights = self._mean + torch.cat([offset.flatten() for offset in offsets])
            yield weights, self._log_ratio(noises, offsets)


def _log_scale(block: Block, sigma: Tensor) -> float:
    """ln of the volume of the block's noise under the posterior, over that under the prior."""
    total = float((sigma.log() - block.prior_var.log() / 2).sum())
    for basis, uses in ((block.left, block.shape[1]), (block.right, block.shape[0])):
        total += 0.0 if basis is None else uses * float(torch.linalg.slogdet(basis).logabsdet)
    return total


def _solved(block: Block, offset: Tensor) -> Tensor:
    if block.left is not None:
        offset = torch.linalg.solve(block.left, offset)
    return offset if block.right is None else torch.linalg.solve(block.right, offset.T).T


def survives_rounding(posterior: Posterior) -> bool:
    """Whether the model's own types can hold a draw's noise, in every direction."""
    limits = [(torch.finfo(w.dtype), w.numel()) for w in posterior.network.weights().values()]
    eps, tiny, largest = (
        torch.cat([torch.full((k,), getattr(i, name), dtype=torch.float64) for i, k in limits])
        for name in ("eps", "tiny", "max")
    )
    steps = (eps * _in_float64(posterior.mean).abs()).maximum(tiny)
    sizes = [block.size for block in posterior.blocks]
    for block, step in zip(posterior.blocks, steps.split(sizes), strict=True):
        sigma = block.variance(posterior.lam).sqrt().expand(block.shape).flatten()
        if block.left is not None or block.right is not None:
            step = step.max()  # A basis can turn any weight's rounding into any direction.
        if not ((step <= _COARSEST * sigma).all() and sigma.max() < largest.min() / 100):
            return False
    return True
