"""From a model and data to approximate samples of its tempered posterior, a batch at a time."""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from coldpac_utils.checks import limited, one_of, positive, positive_grid, whole
from coldpac_utils.likelihoods import likelihood_named
from coldpac_utils.network.batches import Batches
from coldpac_utils.network.behaviour import checked_examples
from coldpac_utils.network.frozen import cut_frozen_layers
from coldpac_utils.network.gradient_check import check_gradients
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Network, flatten
from coldpac_utils.network.state import digest, registered
from coldpac_utils.network.subset import check_draws_reach_the_output
from coldpac_utils.posteriors.chains.energy import Energy
from coldpac_utils.posteriors.chains.journal import Journal, Kept
from coldpac_utils.posteriors.chains.langevin import Dynamics
from coldpac_utils.posteriors.chains.minibatches import Minibatches, streamed, transforms_at_random
from coldpac_utils.posteriors.chains.samples import Draws, Samples, diagnosed
from coldpac_utils.posteriors.chains.thermometers import thermometers, with_verdict
from coldpac_utils.posteriors.posterior import variances_by_name
from coldpac_utils.posteriors.problem import Examples, network_of
from coldpac_utils.progress import bar
from coldpac_utils.weights.gaussian import TEMPERINGS

MOST_IN_MEMORY = 2**28  # bytes of draws
_CYCLES, _CYCLE_STEPS, _CYCLE_EPOCHS = 200, 200, 5  # the defaults
_FEWEST_STEPS = 50  # In a shorter cycle the first momenta would still set the kinetic temperature.


def sgmcmc(
    model: nn.Module,
    data: Any,
    lams: Iterable[float],
    likelihood: str = "classification",
    *,
    prior_var: float | Mapping[str, float] | str = 1.0,
    noise_var: float = 1.0,
    tempering: str = "likelihood",
    chains: int = 2,
    epochs: int | None = None,
    cycle: int | None = None,
    warm_up: int | None = None,
    batch_size: int = 128,
    step: float | None = None,
    augment: Callable[[Tensor], Tensor] | None = None,
    subset: str | Iterable[str] | None = None,
    output: Callable[[Any], Tensor] | None = None,
    resume: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> Samples:
    """Sample the tempered posterior of a deep network, by cyclical stochastic-gradient HMC.

    The chains run in turn, on the model's device, and a step costs about as much as one of SGD.
    It warns if they are :ref:`not at their temperature <samples-sgmcmc>`, or have not mixed.

    Args:
        model: As in :func:`fit`. It need not be trained, and it is not changed. Each chain starts
            from its weights, and runs it in eval mode, so without dropout.
        data: The training examples, in any form that :func:`fit` takes. A loader's own order and
            batch size play no part. If its Dataset transforms the inputs at random, it does so
            anew in each epoch. An ``IterableDataset``, or a loader with its own sampler, is read
            only once.
        lams: The values of λ to sample at; larger is colder.
        likelihood: As in :func:`fit`.
        prior_var: The variance of the Gaussian prior around zero, or one per parameter name.
            ``"he"`` is 2 over a layer's inputs for its weights, and 1 for biases and gains.
        noise_var: The variance of a regression's targets around the model's output.
        tempering: ``"likelihood"``, or ``"posterior"`` to raise the prior to the power λ too.
        chains: How many to run at each λ.
        epochs: The passes over `data` in each chain, rounded down to whole cycles. By default
            those of 200 cycles.
        cycle: The epochs from one draw to the next. By default 5, or enough for 200 steps.
        warm_up: The first epochs, which tune the chain and give no draws, rounded up to whole
            cycles. By default a fifth of `epochs`.
        batch_size: The most examples in a step.
        step: The learning rate of SGD with momentum 0.9 on the mean NLL, at the start of a cycle,
            for the tensor with the least mass. By default each chain measures what it can afford.
        augment: Transforms a batch of inputs at random, on the model's device. To be repeatable,
            it must draw from torch's generator on the CPU, as torchvision's transforms do.
        subset: The weights that are random, as in :func:`fit`.
        output: Picks the predictions from what the model returns, as in :func:`fit`.
        resume: A folder that keeps every cycle, from which the same call goes on after a kill.
            You may add `lams` and `chains`, or raise `epochs` and keep `warm_up`.
        seed: Fixes the chains.

    >>> import torch
    >>> import coldpac_utils as cp
    >>> model, x = torch.nn.Linear(1, 1, bias=False), torch.ones(9, 1)
    >>> found = cp.sgmcmc(model, (x, x), [100], "regression", epochs=250, cycle=50)
    >>> round(float(found.sample(8).mean()), 1)  # The exact mean is 900 / (900 + 1).
    1.0
    """
    lams = sorted(set(positive_grid("lams", lams)))
    scoring, examples = likelihood_named(likelihood, noise_var), Examples(data)
    whole_posterior = one_of("tempering", tempering, TEMPERINGS) == "posterior"
    chains, batch_size = limited("chains", chains), limited("batch_size", batch_size)
    step, seed = None if step is None else positive("step", step), whole("seed", seed, least=0)
    if augment is not None and not callable(augment):
        raise TypeError("augment must be a function from a batch of inputs to another, or None.")

    with isolated():
        network = network_of(model, scoring, subset, output, examples)
        _refuse_batch_statistics(model)
        variances = _variances(prior_var, network)
        steps = Minibatches(examples(), batch_size).steps
        cycle, tuned, cycles = _schedule(epochs, cycle, warm_up, steps)
        short, minibatches, augmented = _prepared(network, examples(), batch_size, augment)
        batches, start = minibatches.batches, network.flat_weights()
        settings = {
            "model": [[name, digest(t)] for name, t in registered(network.model).items()],
            "data": [digest(torch.from_numpy(examples.hashes)), digest(examples().y)],
            "prior_var or subset": list(variances.items()),
            **{"likelihood": likelihood, "noise_var": scoring.noise_var, "tempering": tempering},
            **{"cycle": cycle, "warm_up": tuned * cycle, "batch_size": batch_size, "step": step},
            **{"augment": augmented, "seed": seed},
        }
        journal = Journal.at(resume, settings)
        shape, by_lam = (chains, cycles - tuned, len(start)), {}
        on_disk = len(lams) * chains * shape[1] * start.nbytes > MOST_IN_MEMORY
        with bar("sampling", "epoch", len(lams) * chains * cycles * cycle) as shown:
            for lam in lams:
                share = 1 if whole_posterior else 1 / lam  # of the prior, in the energy
                precisions = {name: share / variance for name, variance in variances.items()}
                energy = Energy(short, batches.probe, len(batches), precisions)
                dynamics = Dynamics(
                    energy, minibatches, lam, cycle, tuned, step, seed, shown.update
                )
                kept = Kept(shape, start, on_disk, journal.folder)
                by_lam[lam] = _run(dynamics, journal, kept, start, chains, cycles)
        variance = flatten(torch.full_like(w, variances[n]) for n, w in network.weights().items())
        for lam, draws in diagnosed(short, batches, by_lam).items():
            if augmented:  # λ multiplies a mean over the transforms, which we do not have.
                draws = replace(draws, tempered=None)
            elif whole_posterior:
                draws = draws.with_prior_tempered(variance)
            by_lam[lam] = replace(draws, report=with_verdict(draws.report))
    return Samples.of(network, by_lam, tempering, examples.hashes)


def _run(
    dynamics: Dynamics, journal: Journal, kept: Kept, start: Tensor, chains: int, cycles: int
) -> Draws:
    lam, energy, readings = dynamics.lam, dynamics.energy, []
    for chain in range(chains):
        energy.network.set_weights(start)
        end = None
        for number in range(cycles):
            if saved := journal.read(lam, chain, number):
                end = saved
                dynamics.advance(dynamics.epochs)
            else:
                end = dynamics.cycle(chain, number, end)
                journal.write(lam, chain, number, end)
            if number >= dynamics.tuned:
                kept.add(end.weights)
                readings.append(
                    [float(end.step), float(end.configurational), *end.kinetic.tolist()]
                )
    table = np.array(readings).reshape(chains, cycles - dynamics.tuned, -1)
    measured = thermometers(table[..., 2:], table[..., 1], energy.sizes)
    return Draws(kept.tensor(), report={"step": float(table[..., 0].mean()), **measured})


def _prepared(
    network: Network, examples: Batches, size: int, augment: Callable[[Tensor], Tensor] | None
) -> tuple[Network, Minibatches, bool]:
    """The checked network and examples to run on, and whether the inputs change between epochs."""
    reading = examples.reading
    varies = transforms_at_random(reading)
    # Rows of many lengths make quick batches only if they are padded again. That would move the
    # positions away from their labels, where each has one.
    ragged = len(examples.layouts) > 1 and reading.order is not None and examples.y.ndim == 1
    batches = checked_examples(network, streamed(examples) if varies or ragged else examples)
    check_draws_reach_the_output(network, batches)
    augmented = varies or augment is not None
    if not augmented:
        network, batches = cut_frozen_layers(network, batches)
    check_gradients(network, batches.probe)
    return network, Minibatches(batches, size, augment), augmented


def _schedule(
    epochs: int | None, cycle: int | None, warm_up: int | None, steps: int
) -> tuple[int, int, int]:
    """The epochs in a cycle, the cycles of the warm-up, and all the cycles."""
    cycle = max(_CYCLE_EPOCHS, math.ceil(_CYCLE_STEPS / steps)) if cycle is None else cycle
    if (cycle := limited("cycle", cycle, "epochs")) * steps < _FEWEST_STEPS:
        raise ValueError(
            f"A cycle needs {_FEWEST_STEPS} steps, and an epoch has {steps}. Raise cycle to "
            f"{math.ceil(_FEWEST_STEPS / steps)}, or lower batch_size."
        )
    epochs = _CYCLES * cycle if epochs is None else limited("epochs", epochs)
    warm_up = max(1, epochs // 5) if warm_up is None else limited("warm_up", warm_up, "epochs")
    tuned, cycles = math.ceil(warm_up / cycle), epochs // cycle
    if cycles <= tuned:
        raise ValueError(
            f"epochs={epochs} leaves no draw: the warm-up takes {tuned * cycle} epochs, and each "
            f"draw {cycle} more. Raise epochs, or lower warm_up or cycle."
        )
    return cycle, tuned, cycles


def _variances(prior_var: Any, network: Network) -> dict[str, float]:
    if isinstance(prior_var, str):
        one_of("prior_var, if not a number,", prior_var, ("he",))
        return he_variances(network.weights())
    return variances_by_name(prior_var, network.names)


def he_variances(weights: Mapping[str, Tensor]) -> dict[str, float]:
    """The variances of He et al. (2015), under which a ReLU layer keeps its inputs' scale."""
    return {name: 2 / w[0].numel() if w.ndim > 1 else 1.0 for name, w in weights.items()}


def _refuse_batch_statistics(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training:
            raise ValueError(
                f"model has a BatchNorm layer in training mode ({name!r}). An example's output "
                "then depends on its batch, and has no likelihood. Use GroupNorm or Fixup, or call "
                "model.eval() on a trained model to keep its statistics fixed."
            )
