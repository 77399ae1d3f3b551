"""The stages of the sampling study."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import coldpac_utils as cp
from coldpac_utils.data import load_images, split_rows
from coldpac_utils.experiments.own import STUDY_NAME
from coldpac_utils.experiments.own.network import any_size_network
from coldpac_utils.guest import silenced
from coldpac_utils.models.classification_training import Recipe, flip_and_crop, train_classifier
from coldpac_utils.models.pixels import Standardiser, in_usual_layout
from coldpac_utils.models.seeding import seeded
from coldpac_utils.posteriors.chains.journal import Journal
from coldpac_utils.posteriors.chains.sgmcmc import he_variances
from coldpac_utils.runs.units import Context, Output, Unit

Pair = tuple[Tensor, Tensor]
_SCORES = [
    "draws",
    "nll",
    "nll_se",
    "gibbs_nll",
    "gibbs_nll_se",
    "error",
    "error_se",
    "ece",
    "ece_se",
]
_SEEDS_APART = 1000  # Each of a study's seeds has so many for its chains and members.


def _splits(unit: Unit, device: str) -> tuple[Pair, Pair]:
    """Train and test images, standardised by the first."""
    images, found = load_images(unit.dataset), []
    for name, x, y in [
        ("train", images.x_train, images.y_train),
        ("test", images.x_test, images.y_test),
    ]:
        rows = split_rows(len(y), {name: unit.config[name]}, seed=unit.seed)[name]
        found.append((x[rows], torch.tensor(y[rows], device=device)))
    standardised = Standardiser.of(found[0][0])
    train, test = ((_laid_out(unit, standardised(x, device)), y) for x, y in found)
    return train, test


def _laid_out(unit: Unit, images: Tensor) -> Tensor:
    """Our networks compute with the channels last. A reader's may call `view`, and so cannot."""
    return in_usual_layout(images) if unit.study == STUDY_NAME else images


def _trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def _flat(model: nn.Module) -> Tensor:
    return torch.cat([weight.detach().cpu().flatten() for weight in _trainable(model).values()])


def _network(unit: Unit, device: str, weights: Any = None, member: int = 0) -> nn.Module:
    """The members of an ensemble differ only in what is trained, as the draws of a chain do."""
    images, seed = load_images(unit.dataset), _SEEDS_APART * unit.seed
    shape = unit.config["network"], images.x_train.shape[-1], images.classes
    model = any_size_network(*shape, seed=seed)
    if member:
        weights = _flat(any_size_network(*shape, seed=seed + member)).numpy()
    if weights is not None:
        nn.utils.vector_to_parameters(torch.tensor(weights), _trainable(model).values())
    return model.to(device).eval()


def _prior_var(config: Mapping[str, Any], model: nn.Module) -> dict[str, float]:
    weights, given = _trainable(model), config["prior_var"]
    variances = he_variances(weights) if given == "he" else dict.fromkeys(weights, given)
    return {name: config.get("prior_scale", 1) * value for name, value in variances.items()}


def _augmented(unit: Unit, images: Tensor) -> Tensor:
    """On a GPU the shifts are drawn there, so they take their seed from the chain's generator."""
    with seeded(int(torch.randint(2**62, ())), images.device):
        return _laid_out(unit, flip_and_crop(images))


def _scores(model: nn.Module, draws: Any, test: Pair, *more: str) -> dict[str, Any]:
    """Of the average over these draws of the weights."""
    with silenced(UserWarning):  # The tables say whether the chains have mixed.
        table = cp.sweep(cp.from_samples(model, {1.0: torch.as_tensor(draws)}), test, [1.0])
    return {"examples": len(test[1]), **table[[*_SCORES, *more]].to_dict("records")[0]}


def spans(cycles: int, window: int) -> list[tuple[str, int, int]]:
    """The cycles whose draws are scored together, as (kind, first, past the last).

    A ``run`` is the second half of a chain that had stopped there: at half the length, and at all.
    """
    windows = [("window", at, min(at + window, cycles)) for at in range(0, cycles, window)]
    return [*windows, *(("run", end // 2, end) for end in (cycles // 2, cycles))]


def chain(unit: Unit, context: Context) -> Output:
    """One chain: its test scores by span of epochs, and its readings by cycle."""
    config, (train, test) = unit.config, _splits(unit, context.device)
    lam, cycle, warmed = config["lam"], config["cycle"], bool(context.inputs)
    start = context.inputs[0].weights["draws"][-1] if warmed else None
    model = _network(unit, context.device, start)
    with silenced(UserWarning):
        samples = cp.sgmcmc(
            *(model, train, [lam]),
            **{name: config[name] for name in ("tempering", "epochs", "batch_size", "step")},
            prior_var=_prior_var(config, model),
            chains=1,
            cycle=cycle,
            warm_up=config["window"],
            augment=partial(_augmented, unit) if config["augment"] else None,
            resume=context.scratch,
            # Two chains that shared their noise would be drawn together, and seem to agree.
            seed=_SEEDS_APART * unit.seed + warmed,
        )
    # The folder has the warm-up's cycles too, which show how a short chain misleads.
    count, journal = config["epochs"] // cycle, Journal(context.scratch)
    ends = [end for at in range(count) if (end := journal.read(lam, 0, at))]
    if len(ends) < count:
        raise OSError(f"A cycle's file in {context.scratch} was damaged. Run the study again")
    draws = torch.stack([end.weights for end in ends])
    sizes = [weight.numel() for weight in _trainable(model).values()]
    cycles = [
        {
            "epoch": (at + 1) * cycle,
            "step": float(end.step),
            "train_nll": float(end.nll),
            "kinetic": np.average(end.kinetic.numpy(), weights=sizes),
            "configurational": float(end.configurational),
        }
        for at, end in enumerate(ends)
    ]
    scores = [
        {"span": kind, "from_epoch": first * cycle, "to_epoch": last * cycle}
        | _scores(model, draws[first:last], test)
        for kind, first, last in spans(count, config["window"] // cycle)
    ]
    tables = {"spans": scores, "cycles": cycles, "diagnostics": samples.diagnostics}
    labels = {"study": config["study"], "lam": lam, "start": "cold" if warmed else "untrained"}
    return Output(
        {name: pd.DataFrame(rows).assign(**labels) for name, rows in tables.items()},
        {"draws": draws[count // 2 :]},
    )


def pair(unit: Unit, context: Context) -> Output:
    """The second halves of the two chains at λ = 1 together, with R-hat on the test predictions.

    A tensor's `move` is its root mean square change between draws, in prior standard deviations.
    """
    draws = np.stack([each.weights["draws"] for each in context.inputs])
    model, (_, test) = _network(unit, context.device), _splits(unit, context.device)
    scores = _scores(model, draws, test, "r_hat", "ess", "mixed")
    sizes = [weight.numel() for weight in _trainable(model).values()]
    changes = torch.as_tensor(draws).diff(dim=1).split(sizes, dim=-1)
    moves = [
        {"tensor": name, "move": float((change.square().mean() / variance).sqrt())}
        for (name, variance), change in zip(
            _prior_var(unit.config, model).items(), changes, strict=True
        )
    ]
    tables = {"pair": [scores], "moves": moves}
    return Output({k: pd.DataFrame(rows).assign(study=unit.study) for k, rows in tables.items()})


def train(unit: Unit, context: Context) -> Output:
    """A network trained by SGD, with the usual weight decay rather than the chains' prior."""
    config, (data, test) = unit.config, _splits(unit, context.device)
    model = _network(unit, context.device, member=config["member"])
    recipe = Recipe(
        *(0.05, config["batch_size"], config["sgd_epochs"]),
        drops=(0.5, 0.75),
        augment=config["augment"],
        warm_up=2,
    )
    if unit.study == STUDY_NAME:  # We chose that rate for our networks, and another may diverge.
        recipe = replace(recipe, clip=1.0, as_written=True)
    seed = _SEEDS_APART * unit.seed + config["member"]
    losses = train_classifier(model, data, recipe, seed=seed, checkpoint=context.scratch / "sgd")
    weights = _flat(model)
    row = {"study": config["study"], "member": config["member"], "train_nll": losses[-1]}
    table = pd.DataFrame([row | _scores(model, weights[None], test)])
    return Output({"sgd": table}, {"weights": weights})


def ensemble(unit: Unit, context: Context) -> Output:
    """The average of the trained networks' probabilities."""
    members = np.stack([each.weights["weights"] for each in context.inputs])
    scores = _scores(_network(unit, context.device), members, _splits(unit, context.device)[1])
    return Output({"ensemble": pd.DataFrame([{"study": unit.config["study"], **scores}])})


def laplace(unit: Unit, context: Context) -> Output:
    """KFAC around the first trained network, with the chains' prior, on the unaugmented images."""
    config, (data, test) = unit.config, _splits(unit, context.device)
    model = _network(unit, context.device, context.inputs[0].weights["weights"])
    posterior, tables = cp.fit(model, data, prior_var=_prior_var(config, model)), []
    for tempering in ("posterior", "likelihood"):
        for predictive in ("sampled", "linearised"):
            options = config["lams"], config["laplace_draws"], predictive, unit.seed
            table = cp.sweep(posterior, test, *options, tempering=tempering)
            labels = {"study": config["study"], "tempering": tempering, "predictive": predictive}
            tables.append(table[["lam", *_SCORES, "nll_bias"]].assign(**labels))
    return Output({"laplace": pd.concat(tables, ignore_index=True).assign(examples=len(test[1]))})
