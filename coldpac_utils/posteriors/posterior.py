"""The tempered Gaussian posterior that every structure shares."""

import math
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor, nn

from coldpac_utils.checks import limited, one_of, positive
from coldpac_utils.network.copying import plain_name
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Network
from coldpac_utils.network.new_inputs import new_inputs
from coldpac_utils.posteriors import storage
from coldpac_utils.posteriors.chains.samples import SAMPLES_FORMAT, Samples
from coldpac_utils.posteriors.exporting import exported
from coldpac_utils.posteriors.model_file import ModelFile
from coldpac_utils.posteriors.provenance import Provenance
from coldpac_utils.predictives.moments import Moments
from coldpac_utils.predictives.predict import predictive_moments
from coldpac_utils.weights.gaussian import TEMPERINGS, Block, GaussianWeights


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A Gaussian over the random weights, with precision ``lam * curvature + 1/prior_var``.

    With ``tempering="posterior"``, the precision is ``lam * (curvature + 1/prior_var)``.

    Get one from :func:`fit`, :func:`from_laplace` or :func:`load`. It never changes, and it
    holds its own copy of the model.

    Attributes:
        lam: Multiplies the summed log-likelihood, or the whole log-posterior. Larger is colder.
        mean: The weights it is centred on, flattened in the order of `parameter_names`.
        prior_mean: The prior's mean, in the same order.
        structure: How the curvature was approximated.
        mc_samples: Labels drawn per example for Monte Carlo curvature, or else None.
    """

    network: Network
    blocks: tuple[Block, ...]
    mean: Tensor
    prior_mean: Tensor
    structure: str
    summed_nll: float  # of the mean, on the data that gave the curvature
    provenance: Provenance
    lam: float = 1.0
    mc_samples: int | None = None

    @property
    def weights(self) -> GaussianWeights:
        """The distribution alone, without the model."""
        return GaussianWeights(self.blocks, self.mean, self.prior_mean, self.lam)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The parameters that are random, in the model's order. Frozen ones are not."""
        return self.network.names

    @property
    def size(self) -> int:
        """The number of random weights, d."""
        return len(self.mean)

    @property
    def prior_var(self) -> float | dict[str, Any]:
        """The prior's variance, as one number if all weights share it, or else by parameter."""
        by_name = {
            name: float(block.prior_var) if block.prior_var.ndim == 0 else block.prior_var.clone()
            for block in self.blocks
            for name in block.names
        }
        first, *others = by_name.values()
        if isinstance(first, float) and all(isinstance(v, float) and v == first for v in others):
            return first
        return by_name

    @property
    def tempering(self) -> str:
        """Whether λ is a power on the ``"likelihood"``, or on the whole ``"posterior"``."""
        return self.blocks[0].tempering

    def at(
        self,
        lam: float,
        *,
        prior_var: float | Mapping[str, float] | None = None,
        tempering: str | None = None,
    ) -> Self:
        """The same posterior at another λ. It costs nothing, and what is not given is kept.

        Args:
            lam: λ, above 0. It replaces the present one, and does not multiply it.
            prior_var: Another prior variance, or one per parameter name.
            tempering: ``"likelihood"``, which a new posterior has, or ``"posterior"``, which
                divides the covariance by λ. Either way the KL is to the untempered prior.
        """
        tempered = replace(self, lam=positive("lam", lam))
        if tempering is not None and one_of("tempering", tempering, TEMPERINGS) != self.tempering:
            changed = tuple(replace(block, tempering=tempering) for block in self.blocks)
            tempered = replace(tempered, blocks=changed)
        if prior_var is None:
            return tempered
        variances = variances_by_name(prior_var, self.parameter_names)
        blocks = []
        for block in tempered.blocks:
            shared, *different = {variances[name] for name in block.names}
            if different:
                raise ValueError("A full posterior is one block: give prior_var as one number.")
            blocks.append(replace(block, prior_var=torch.tensor(shared, dtype=torch.float64)))
        if self.provenance.tuned_on is not None and set(variances.values()) == {self.prior_var}:
            return tempered  # Naming the tuned value does not make it data-free.
        return replace(
            tempered, blocks=tuple(blocks), provenance=replace(self.provenance, tuned_on=None)
        )

    def prior(self) -> Self:
        """The prior, in a form that can be sampled, swept and certified. Its KL is zero."""
        flat = torch.zeros((), dtype=torch.float64)
        blocks = tuple(Block(b.names, b.shape, flat, b.prior_var) for b in self.blocks)
        return replace(self, blocks=blocks, mean=self.prior_mean, summed_nll=math.nan)

    def curvature_trace(self) -> float:
        """The trace of the approximate Gauss–Newton matrix, summed over the examples."""
        return sum(block.total(block.curvature) for block in self.blocks)

    def mean_kl(self) -> float:
        """The part of the KL that the distance between the means makes: Σ Δ²/(2 σπ²)."""
        return self.weights.mean_kl()

    def kl(self) -> float:
        """KL(posterior ‖ prior) in nats, computed in float64."""
        return self.weights.kl()

    def log_evidence(self) -> float:
        """Laplace's estimate of ln ∫ p(data | w)^λ π(w) dw; at λ = 1, the marginal likelihood.

        The prior π is untempered here, whatever `tempering` is.
        """
        log_det = sum(block.total(block.sharpening(self.lam).log1p()) for block in self.blocks)
        return -self.lam * self.summed_nll - self.mean_kl() - log_det / 2

    def sample(self, count: int, *, seed: int = 0) -> Tensor:
        """Draw (count, d) weights: the same that `predict` and `sweep` use for this seed."""
        count = limited("count", count, "draws", bytes_each=self.mean.nbytes)
        with isolated():
            return torch.stack(list(islice(chain.from_iterable(self.weights.draws(seed)), count)))

    def predict(
        self,
        x: Any,
        *,
        draws: int = 100,
        seed: int = 0,
        predictive: str = "sampled",
        batch_size: int | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Average the predictions of many drawn networks.

        Args:
            x: An array, a tuple or mapping of arrays, a Dataset or a DataLoader. A loader that
                shuffles is read in its Dataset's order.
            draws: How many sets of weights to draw.
            seed: Fixes the draws.
            predictive: ``"sampled"`` or ``"linearised"``, as in :func:`sweep`.
            batch_size: Rows per pass, by default chosen to fit the device.

        Returns:
            For classification, (n, classes) probabilities, or (n, positions, classes). For
            ``"multilabel"``, each label's probability. For regression, the mean and the
            variance of a new target, each (n, outputs); the variance includes the noise.
        """
        return self._moments(x, draws, seed, predictive, batch_size).prediction()

    def uncertainty(
        self,
        x: Any,
        *,
        draws: int = 100,
        seed: int = 0,
        predictive: str = "sampled",
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """Split each prediction's uncertainty by its source. The arguments are `predict`'s.

        Returns:
            A row per input, or per position. ``aleatoric`` is what one drawn network is unsure of,
            on average. ``epistemic`` is what the draws disagree on, and ``total`` is the sum of the
            two. They are entropies in nats for labels, and variances summed over the outputs for
            real targets.
        """
        return self._moments(x, draws, seed, predictive, batch_size, doubt=True).uncertainty()

    def _moments(self, x: Any, draws: int, *options: Any, doubt: bool = False) -> Moments:
        draws = limited("draws", draws)
        with isolated():
            batches = new_inputs(self.network, x)
            return predictive_moments(
                self.network, self.weights, batches, draws, *options, doubt=doubt
            )

    def export(self, draws: int = 100, seed: int = 0) -> nn.Module:
        """Fix the draws that `predict` uses for this seed, in a plain module of their own.

        It is called as the model is. For ``"classification"`` it returns the log-probabilities of
        the sampled model average, and otherwise what `predict` returns. Layers below the first
        random weight run once. It passes through ``torch.export``, and then needs no coldpac.
        """
        weights = self.sample(limited("draws", draws), seed=seed)
        with isolated():
            return exported(self.network, weights, self.provenance.shaped_by)

    def save(self, path: str | os.PathLike[str], *, include_frozen: bool = True) -> None:
        """Write the posterior, with the model's weights and buffers, as one safetensors file.

        With ``include_frozen=False`` the file holds only a digest of each frozen parameter.
        :func:`load` then takes them from the model that it is given, and refuses any that differ.
        """
        linearised = isinstance(self, LinearisedPosterior)
        with isolated():
            storage.write(
                Path(path), include_frozen=include_frozen, linearised=linearised, **vars(self)
            )

    def __repr__(self) -> str:
        prior_var = self.prior_var
        prior = f"{prior_var:.3g}" if isinstance(prior_var, float) else "per parameter"
        curvature = ""
        if self.mc_samples is not None:
            curvature = f", Monte Carlo curvature ({self.mc_samples} per example)"
        weights: Counter[bool] = Counter()
        for block in self.blocks:
            weights[block.left is None and block.right is None] += block.size
        fallback = ""
        if self.structure in ("kfac", "block") and weights[True]:
            fallback = f" ({weights[True]:,} in diagonal blocks)"
        whole_posterior = ' (tempering="posterior")' * (self.tempering == "posterior")
        return (
            f"<Posterior: {self.structure}, {self.network.likelihood.name}, {self.size:,} weights"
            f"{fallback}{curvature}, lam={self.lam:.3g}{whole_posterior}, prior_var={prior}>"
        )


class LinearisedPosterior(Posterior):
    """A posterior that was chosen for its linearised predictive, and so uses that by default."""

    def predict(self, x: Any, *, predictive: str = "linearised", **options: Any) -> Any:
        return super().predict(x, predictive=predictive, **options)

    def uncertainty(self, x: Any, *, predictive: str = "linearised", **options: Any) -> Any:
        return super().uncertainty(x, predictive=predictive, **options)

    def __repr__(self) -> str:
        return super().__repr__().removesuffix(">") + ", linearised>"


def load(
    path: str | os.PathLike[str], model: nn.Module, *, output: Callable[[Any], Tensor] | None = None
) -> Any:
    """Read what :meth:`Posterior.save` or :meth:`Samples.save` wrote. Nothing is unpickled.

    `model` supplies the architecture and the device, and is not changed. It may be untrained, since
    the weights and buffers come from the file, except any frozen ones that were left out. A file
    holds no code, so give `output` again if the posterior was fitted with it. A model that
    computes something else from the same weights is refused.
    """
    with isolated():
        file = ModelFile.read(Path(path), storage.FORMAT, SAMPLES_FORMAT)
        network = file.network(model, output)
    if file.format is SAMPLES_FORMAT:
        return Samples.from_file(file, network)
    fields = storage.fields(file, network)
    return (LinearisedPosterior if fields.pop("linearised") else Posterior)(**fields)


def variances_by_name(prior_var: Any, names: tuple[str, ...]) -> dict[str, float]:
    if not isinstance(prior_var, Mapping):
        return dict.fromkeys(names, positive("prior_var", prior_var))
    prior_var = {plain_name(name): variance for name, variance in prior_var.items()}
    if set(prior_var) != set(names):
        missing, unknown = set(names) - set(prior_var), set(prior_var) - set(names)
        raise ValueError(
            f"prior_var needs one value for each trainable parameter. Missing: {sorted(missing)}; "
            f"unknown or frozen: {sorted(unknown)}."
        )
    return {name: positive(f"prior_var[{name!r}]", prior_var[name]) for name in names}


def require_posterior(posterior: Any) -> None:
    if not isinstance(posterior, Posterior):
        raise TypeError(
            f"posterior must come from fit, from_laplace or load, not be a "
            f"{type(posterior).__name__}."
        )
