"""Time and memory at ten times the examples, and at ten times the weights."""

import torch
from measure import best_of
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
    for size, (examples, depth) in SIZES.items():
        weights, work = operations(examples, depth)
        for name, operation in work.items():
            run = best_of(3 if size == "base" else 1, operation)
            yield {
                "work": name,
                "size": size,
                "examples": examples,
                "weights": weights,
                "seconds": run.seconds,
                "megabytes": run.megabytes,
            }
