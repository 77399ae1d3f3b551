"""Time and memory at ten times the examples, and at ten times the weights."""

import torch
from measure import measure
from subjects import fashion, head

import coldpac_utils as cp
from coldpac_utils.models.mlp import mlp

# Depth adds the weights, since widening a layer makes its Kronecker factors grow faster than it.
SIZES = {"base": (2000, 10), "examples": (20_000, 10), "weights": (2000, 100)}
LAMS = [0.1, 1, 10, 100]


def operations(examples, depth):
    model = mlp(196, 10, hidden=[196] * depth, seed=0)
    for layer in model[::2]:  # keeps a deep network's gradients clear of slow subnormal numbers
        torch.nn.init.kaiming_normal_(layer.weight, generator=torch.Generator().manual_seed(0))
    x, y = head(fashion().train, examples)
    data = (torch.nn.functional.avg_pool2d(x, 2).flatten(1), y)
    posterior = cp.fit(model, data, prior_var=1e-4)
    return posterior.size, {
        "fit, isotropic": lambda: cp.fit(model, data, structure="isotropic"),
        "fit, kfac": lambda: cp.fit(model, data),
        "sampled sweep": lambda: cp.sweep(posterior, data, LAMS, 8),
        "linearised sweep": lambda: cp.sweep(posterior, data, LAMS, 8, "linearised"),
        "certificate": lambda: cp.certify(posterior, data, prior_data=None, draws=2 * examples),
    }


def scaling_rows():
    """The sizes take turns, to share any slow spell, and each keeps its median run."""
    sized = {size: operations(*shape) for size, shape in SIZES.items()}
    for name in sized["base"][1]:
        rounds = [[measure(work[name]) for _, work in sized.values()] for _ in range(3)]
        for size, runs in zip(SIZES, zip(*rounds, strict=True), strict=True):
            run = sorted(runs, key=lambda run: run.seconds)[1]
            yield {
                "work": name,
                "size": size,
                "examples": SIZES[size][0],
                "weights": sized[size][0],
                "seconds": run.seconds,
                "megabytes": run.megabytes,
            }
