"""A small task to certify, and oracles for the bounds that share no code with the library."""

import mpmath
import torch
from torch import nn

import coldpac_utils as cp

COST = torch.tensor([[0.0, 0.2, 0.4], [1.0, 0.0, 0.2], [1.0, 0.6, 0.0]])


def cost(outputs, y):
    return COST[y, outputs.argmax(1)]


def blobs(n=600, seed=0):
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(3, (n,), generator=generator)
    return 2.5 * torch.eye(3)[y] + torch.randn(n, 3, generator=generator), y


def classifier():
    model = nn.Linear(3, 3)
    model.weight.data, model.bias.data = 2 * torch.eye(3) + 0.1, torch.tensor([0.1, 0.0, -0.1])
    return model


def held_out(model=None, data=None, **options):
    model = classifier() if model is None else model
    return cp.certify(model, data or blobs(), **{"prior_data": blobs(50, seed=1)} | options)


def fitted(structure="kfac", data=None):
    return cp.fit(classifier(), data or blobs(), structure=structure, prior_var=1.0)


def single_draw(posterior=None, data=None, **options):
    options = {"prior_data": None, "method": "single_draw", "draws": 5} | options
    return cp.certify(posterior or fitted(), data or blobs(), **options)


def text(certificate):
    return " ".join(str(certificate).split())


def _root(increasing, low):
    low, high = mpmath.mpf(low), mpmath.mpf(1)
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (low, middle) if increasing(middle) > 0 else (middle, high)
    return float(high)


def kl_inverse(q, c):
    def excess(p):
        return sum(a * mpmath.log(a / b) for a, b in ((q, p), (1 - q, 1 - p)) if a) - c

    return _root(excess, q)


def binomial_limit(mistakes, n, delta):
    """The error rate at which so few mistakes have the probability δ, by summing the tail."""
    ways = [mpmath.binomial(n, k) for k in range(mistakes + 1)]
    return _root(
        lambda p: delta - sum(w * p**k * (1 - p) ** (n - k) for k, w in enumerate(ways)), 0
    )
