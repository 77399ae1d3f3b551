"""Samples the exact posterior of every task in a set-up, and fits Laplace posteriors beside it."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import coldpac_utils as cp
from coldpac_utils.experiments.causes.protocol import STRUCTURES, SetUp
from coldpac_utils.experiments.causes.tasks import Task, linear_noise_var, make_task
from coldpac_utils.guest import silenced
from coldpac_utils.likelihoods.categorical import Categorical
from coldpac_utils.likelihoods.gaussian import Gaussian
from coldpac_utils.models.seeding import PrivateGenerator
from coldpac_utils.network.batches import InMemory
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.network import Network
from coldpac_utils.posteriors.chains.hamiltonian import Run, Sampler
from coldpac_utils.posteriors.chains.hmc import START_SPREAD, draws_by_lam
from coldpac_utils.posteriors.chains.samples import Samples
from coldpac_utils.posteriors.chains.targets import Dense
from coldpac_utils.runs.units import Context, Output, Unit
from coldpac_utils.weights.noise import stream

_ACTIVATIONS_AT_ONCE = 2**19  # so that a group of tasks stays in the cache
_STARTS, _DESCENT_STEPS, _LAPLACE_DRAWS = 4, 1_000, 200
_SCORES = ["nll", "gibbs_nll", "error", "gibbs_error", "rmse", "nll_slope"]


@dataclass(frozen=True)
class _Problem:
    """A set-up's tasks, and the network that is assumed for them all."""

    set_up: SetUp
    tasks: list[Task]
    network: Network
    device: str

    @classmethod
    def of(cls, unit: Unit, device: str) -> Self:
        set_up = SetUp(**{field.name: unit.config[field.name] for field in fields(SetUp)})
        tasks = [make_task(set_up, unit.seed, number) for number in range(set_up.tasks)]
        likelihood: Any = Categorical()
        outputs = max(int(task.test_y.max()) for task in tasks) + 1
        if tasks[0].y.dtype.kind == "f":
            likelihood, outputs = Gaussian(set_up.noise_var or linear_noise_var(tasks)), 1
        with PrivateGenerator(0):
            first = nn.Linear(tasks[0].x.shape[1], set_up.width)
            model = nn.Sequential(first, nn.Tanh(), nn.Linear(set_up.width, outputs)).to(device)
        return cls(
            set_up, tasks, Network(model, likelihood, dict(model.named_parameters())), device
        )

    @property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.network.parameters())

    def tensor(self, values: np.ndarray) -> Tensor:
        found = torch.tensor(values)
        return (found.float() if found.is_floating_point() else found).to(self.device)

    def splits(self, task: Task) -> list[tuple[Tensor, Tensor]]:
        """The training examples, without their copies, and the test examples."""
        pairs = (task.x, task.y), (task.test_x, task.test_y)
        return [(self.tensor(x), self.tensor(y)) for x, y in pairs]

    def target(self, tasks: list[Task]) -> Dense:
        x = np.stack([task.augmented for task in tasks])
        y = np.stack([np.concatenate([task.y] * self.set_up.copies) for task in tasks])
        model: Any = self.network.model
        by_hand: Any = self.network.likelihood.by_hand()
        return Dense.of(model, by_hand, self.tensor(x), self.tensor(y))


def _scores(table: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    """Keep what the chapter reads of the test sweep, and add the Gibbs error on the sample."""
    kept = [column for name in _SCORES if name in table for column in (name, f"{name}_se")]
    on_sample = train.filter(["gibbs_error", "gibbs_error_se"]).add_prefix("train_")
    return pd.concat([table[["lam", *kept]], on_sample], axis=1)


def chains(unit: Unit, context: Context) -> Output:
    """The tasks are sampled in groups. Otherwise this is `cp.hmc`, and then `cp.sweep`."""
    problem, config = _Problem.of(unit, context.device), unit.config
    set_up, lams = problem.set_up, config["lams"]
    generator = stream(unit.seed, "hmc", context.device)
    per_task = len(lams) * config["chains"]
    at_once = max(
        1, _ACTIVATIONS_AT_ONCE // (per_task * set_up.width * set_up.examples * set_up.copies)
    )
    tables = []
    for numbers in np.array_split(range(set_up.tasks), math.ceil(set_up.tasks / at_once)):
        group = [problem.tasks[number] for number in numbers]
        each = problem.tensor(np.tile(np.repeat(lams, config["chains"]), len(group)).astype(float))
        dense, variance = problem.target(group), each.new_full((problem.size,), set_up.prior_var)

        def mean_over_copies(weights: Tensor, needs_value: bool, dense: Dense = dense) -> Any:
            return [part.div_(set_up.copies) for part in dense(weights, needs_value)]

        whole = config.get("tempering") == "posterior"
        sampler = Sampler(mean_over_copies, each, variance, whole, config["steps"], generator)
        noise = each.new_empty(len(each), problem.size).normal_(generator=generator)
        with isolated():
            start = START_SPREAD * variance.sqrt() * noise
            run = sampler.run(start, config["draws"], config["warm_up"])
        for number, *part in zip(numbers, *(v.chunk(len(group)) for v in run), strict=True):
            table = _scored(problem, problem.tasks[number], sampler, Run(*part), lams)
            tables.append(table.assign(study=config["study"], task=number))
    return Output({"chains": pd.concat(tables, ignore_index=True)})


def _scored(
    problem: _Problem, task: Task, sampler: Sampler, run: Run, lams: list[float]
) -> pd.DataFrame:
    train, test = problem.splits(task)
    with isolated(), silenced(UserWarning):  # The table marks the chains that have not mixed.
        by_lam = draws_by_lam(sampler, run, lams, problem.network, InMemory(*train))
        tempering = "posterior" if sampler.tempers_prior else "likelihood"
        samples = Samples.of(problem.network, by_lam, tempering)
        tested, own = cp.sweep(samples, test, lams), samples.diagnostics
        on_sample = cp.sweep(samples, train, lams) if problem.set_up.laplace else pd.DataFrame()
    return _scores(tested, on_sample).assign(
        r_hat=np.maximum(tested.r_hat, own.r_hat),
        ess=np.minimum(tested.ess, own.ess),
        mixed=tested.mixed,
        divergences=own.divergences,
        log_likelihood_var=own.log_likelihood_var,
        n=problem.set_up.examples,
        tempering=tempering,
    )


def _modes(problem: _Problem, seed: int) -> Tensor:
    """Each task's MAP at λ = 1: the best of a few runs of Adam, in float64 to be repeatable."""
    set_up, dense = problem.set_up, problem.target(problem.tasks)
    dense = replace(dense, x=dense.x.cpu().double(), y=dense.y.cpu().double())
    weights = torch.empty(set_up.tasks * _STARTS, problem.size, dtype=torch.float64)
    weights.normal_(0, START_SPREAD * set_up.prior_var**0.5, generator=stream(seed, "modes"))
    optimiser = torch.optim.Adam([weights])
    for step in range(_DESCENT_STEPS):
        optimiser.param_groups[0]["lr"] = 0.03 * (1 - step / _DESCENT_STEPS)
        weights.grad = weights / set_up.prior_var - dense(weights, False)[1] / set_up.copies
        optimiser.step()
    heights = dense(weights)[0] / set_up.copies - weights.square().sum(1) / (2 * set_up.prior_var)
    best = heights.view(set_up.tasks, _STARTS).argmax(1)
    return weights.view(set_up.tasks, _STARTS, -1)[range(set_up.tasks), best]


def laplace(unit: Unit, context: Context) -> Output:
    """The same tasks and prior as the chains', with each Gaussian family around the MAP."""
    problem, lams, tables = _Problem.of(unit, context.device), unit.config["lams"], []
    likelihood = problem.network.likelihood
    options: dict[str, Any] = {"prior_var": problem.set_up.prior_var} | vars(likelihood)
    sweeping: dict[str, Any] = {
        "draws": _LAPLACE_DRAWS,
        "seed": unit.seed,
        "tempering": unit.config.get("tempering"),
    }
    for number, (task, mode) in enumerate(
        zip(problem.tasks, _modes(problem, unit.seed), strict=True)
    ):
        train, test = problem.splits(task)
        model = problem.network.copy_with_weights(mode.float().to(context.device)).model
        for structure in STRUCTURES:
            posterior = cp.fit(model, train, likelihood.name, structure, **options)
            on_sample = cp.sweep(posterior, train, lams, **sweeping)
            for predictive in ("sampled", "linearised"):
                tested = cp.sweep(posterior, test, lams, predictive=predictive, **sweeping)
                names = {"task": number, "structure": structure, "predictive": predictive}
                table = _scores(tested, on_sample).assign(kl=tested.kl, **names)
                tables.append(table.assign(map_nll=tested.attrs["map"]["nll"], n=len(train[1])))
    table = pd.concat(tables, ignore_index=True)
    return Output({"laplace": table.assign(study=unit.config["study"])})
