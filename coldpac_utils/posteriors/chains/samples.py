"""A posterior that is known only through draws of its weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from coldpac_utils.checks import positive, whole
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.frozen import shortened
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.likelihoods import Likelihood
from coldpac_utils.network.network import Network, working_floats
from coldpac_utils.network.new_inputs import new_inputs
from coldpac_utils.network.state import registered
from coldpac_utils.posteriors.chains.mixing import mixing, warn_unless_mixed, watched
from coldpac_utils.posteriors.chains.targets import ManyWeights
from coldpac_utils.predictives.moments import Moments
from coldpac_utils.progress import progress
from coldpac_utils.weights.noise import stream

STRIDE = 16  # A sweep takes one draw at a time for each of this many groups.
_MOST_ACTIVATIONS = 2**24
_SAME_LAM = 1e-9  # A grid that is computed twice may differ in its last bits.


@dataclass(frozen=True, eq=False)
class Draws:
    """The draws at one λ. Like all that describes them, `weights` is (chains, draws, ...).

    Attributes:
        others: By name, the buffers and frozen weights that differ between the draws.
        tempered: Each draw's value of the log-density that λ multiplies, if it is known.
        report: This λ's row of `Samples.diagnostics`.
    """

    weights: Tensor
    others: Mapping[str, Tensor] = field(default_factory=dict)
    tempered: Tensor | None = None
    report: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.weights.shape[0] * self.weights.shape[1]


class Runner:
    """Runs draws on fixed examples, many at once if the network is small. Use it in `isolated`."""

    def __init__(
        self, network: Network, batches: Batches, every: Sequence[Draws], batch_size: int | None
    ) -> None:
        self._batch_size, self._together = batch_size, None
        if not any(draws.others for draws in every):
            network, batches = shortened(network, batches, batch_size)
        self._network, self._batches = network.holding(), batches
        floats = len(batches) * max(self._network.activations(batches.probe))
        self._count = STRIDE * max(1, working_floats(batches.probe.device) // (STRIDE * floats))
        small = STRIDE * floats <= _MOST_ACTIVATIONS and batch_size is None
        if small and not any(draws.others for draws in every):
            self._together = ManyWeights(self._network, batches.probe)

    def outputs(self, draws: Draws, order: Tensor | None = None) -> Iterator[Tensor]:
        """The outputs as (draws, examples, width), a multiple of `STRIDE` draws at a time."""
        order = torch.arange(len(draws)) if order is None else order
        for part in order.split(self._count):
            if self._together:
                rows, batches = draws.weights.flatten(0, 1)[part], self._batches
                yield torch.cat(
                    [self._together(rows, x) for x, _ in batches.split(len(batches))], 1
                )
            else:
                yield torch.stack([self._of_one(draws, at) for at in part.tolist()])

    def _of_one(self, draws: Draws, at: int) -> Tensor:
        self._network.hold(draws.weights.flatten(0, 1)[at])
        state = registered(self._network.model)
        for name, values in draws.others.items():
            state[name].data.copy_(values.flatten(0, 1)[at])
        return self._network.on_all(self._batches, self._batch_size)


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    """Draws of the weights at one or more λ. Get them from :func:`hmc` or :func:`from_samples`.

    :func:`sweep` takes them in place of a :class:`Posterior`. :func:`certify` does not.

    Attributes:
        lam: The λ whose draws `sample`, `predict` and `uncertainty` use. It starts as the nearest
            to 1.
        tempering: What λ multiplies, as in :attr:`Posterior.tempering`.
    """

    network: Network
    by_lam: Mapping[float, Draws]
    lam: float
    tempering: str

    @classmethod
    def of(cls, network: Network, by_lam: Mapping[float, Draws], tempering: str) -> Self:
        nearest = min(by_lam, key=lambda lam: abs(math.log(lam)))
        samples = cls(network, dict(sorted(by_lam.items())), nearest, tempering)
        if "mixed" in (table := samples.diagnostics):
            warn_unless_mixed(table)
        return samples

    @property
    def lams(self) -> tuple[float, ...]:
        """The values of λ that have draws, in rising order."""
        return tuple(self.by_lam)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A row per λ, with its number of ``chains`` and the ``draws`` in each.

        Where the training data are known, it has these too:

        - ``r_hat``: how far the chains disagree. It is 1 if they agree, and should be under 1.05.
        - ``ess``: the effective sample size, or how many independent draws they are worth.
        - ``mixed``: whether both are :ref:`good enough <samples-mixing>`.
        - ``log_likelihood``, ``log_likelihood_var``: the mean and variance of that of all the data.

        :func:`hmc` adds the mean ``acceptance`` probability, and the number of ``divergences``:
        trajectories that blew up. If more than one in a hundred did, ``mixed`` is false.
        """
        return pd.DataFrame(
            {"lam": lam, "chains": len(each.weights), "draws": each.weights.shape[1], **each.report}
            for lam, each in self.by_lam.items()
        )

    def at(self, lam: float) -> Self:
        """The same samples, set to another of their `lams`."""
        lam = positive("lam", lam)
        for own in self.by_lam:
            if math.isclose(own, lam, rel_tol=_SAME_LAM):
                return replace(self, lam=own)
        raise ValueError(
            f"There are no draws at lam={lam:g}, and samples cannot be tempered afterwards. Choose "
            f"from {', '.join(f'{own:.10g}' for own in self.by_lam)}, or sample again."
        )

    def sample(self, count: int, *, seed: int = 0) -> Tensor:
        """Pick (count, d) of the draws at random, each at most once."""
        draws = self.by_lam[self.lam]
        if (count := whole("count", count)) > len(draws):
            raise ValueError(f"count is {count:,}, but there are only {len(draws):,} draws.")
        order = torch.randperm(len(draws), generator=stream(seed, "samples"))
        return draws.weights.flatten(0, 1)[order[:count]]

    def predict(self, x: Any, *, batch_size: int | None = None) -> Tensor | tuple[Tensor, Tensor]:
        """Average the predictions of all the draws, as :meth:`Posterior.predict` does."""
        return self._moments(x, batch_size, entropies=False).prediction()

    def uncertainty(self, x: Any, *, batch_size: int | None = None) -> pd.DataFrame:
        """Split each prediction's uncertainty, as :meth:`Posterior.uncertainty` does."""
        found = self._moments(x, batch_size, entropies=True).uncertainty()
        return pd.DataFrame(found.cpu().numpy(), columns=["total", "aleatoric", "epistemic"])

    def _moments(self, x: Any, batch_size: int | None, *, entropies: bool) -> Moments:
        draws, moments = (
            self.by_lam[self.lam],
            Moments(self.network.likelihood, entropies=entropies),
        )
        batch_size = None if batch_size is None else whole("batch_size", batch_size)
        with isolated():
            runner = Runner(self.network, new_inputs(self.network, x), [draws], batch_size)
            each = chain.from_iterable(runner.outputs(draws))
            for outputs in progress(each, "predicting", "draw", len(draws)):
                moments.add(outputs)
        if not moments.mean.isfinite().all():
            raise not_finite(self.lam)
        return moments

    def __repr__(self) -> str:
        chains, draws, size = self.by_lam[self.lam].weights.shape
        poor = "" if self.by_lam[self.lam].report.get("mixed", True) else ", NOT MIXED"
        return (
            f"<Samples: {self.network.likelihood.name}, {size:,} weights, {chains} × {draws:,} "
            f"draws at lam={self.lam:.3g}{poor}; {len(self.by_lam)} λ in all>"
        )


def not_finite(lam: float) -> OverflowError:
    return OverflowError(
        f"At lam={lam:g} some draws give NaN or infinite outputs. Scale the inputs as in training, "
        "and leave out any chain that blew up."
    )


def diagnosed(draws: Draws, runner: Runner, likelihood: Likelihood, y: Tensor) -> Draws:
    """Add what the draws' outputs on the training examples say of them."""
    series = [watched(likelihood, part, y) for part in runner.outputs(draws)]
    values = torch.cat(series).view(*draws.weights.shape[:2], -1)
    summed = values[..., 0].clone()
    report = mixing(values.numpy()) | {
        "log_likelihood": float(summed.mean()),
        "log_likelihood_var": float(summed.var(correction=0)),
    }
    return replace(draws, tempered=summed, report=report)
