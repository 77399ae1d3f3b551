"""What each fast path gains: the same work with that path switched off, and with it on."""

from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import torch
from comparisons import FITTED_ON, LAMS
from measure import side_by_side, typical
from subjects import diamonds, fashion, head

import coldpac_utils as cp
from coldpac_utils.evaluation import sweep
from coldpac_utils.models.convolutional import image_classifier
from coldpac_utils.posteriors import curvature
from coldpac_utils.predictives import output_covariance, per_example, predict, shared_trunk
from coldpac_utils.predictives.cpu import dense_chain, fused, layout


@cache
def fitted(subject, structure, **options):
    data = head(subject().train, FITTED_ON)
    return cp.fit(subject().model, data, subject().likelihood, structure, **options)


@cache
def residual():
    """An untrained WideResNet-22-1 on noise. Its time does not depend on the values."""
    data = torch.randn(500, 3, 32, 32), torch.arange(500) % 10
    model = image_classifier("wide_resnet", seed=0, width=1)
    return cp.fit(model, head(data, 8), structure="isotropic", prior_var=1e-4), data


def certificate():
    posterior = fitted(fashion, "kfac", prior_var=1e-5, prior_mean="map")
    sample, train = head(fashion().held_out, 500), head(fashion().train, 500)
    return cp.certify(posterior, sample, prior_data=train, draws=500)


WORK = {
    "CNN, sampled": lambda: cp.sweep(
        fitted(fashion, "diagonal"), head(fashion().test, 2000), [1, 1e4], 8
    ),
    "CNN, automatic draws": lambda: cp.sweep(
        fitted(fashion, "diagonal"), head(fashion().test, 500), [1, 10], "auto", tolerance=0.1
    ),
    "CNN, linearised": lambda: cp.sweep(
        fitted(fashion, "diagonal"), head(fashion().test, 500), LAMS, 100, "linearised"
    ),
    "CNN, isotropic fit": lambda: cp.fit(
        fashion().model, head(fashion().train, 1024), structure="isotropic"
    ),
    "CNN, certificate": certificate,
    "Diamonds MLP, sampled": lambda: cp.sweep(
        fitted(diamonds, "kfac"), diamonds().test, LAMS[:6], 100
    ),
    "Diamonds MLP, 20 rows": lambda: fitted(diamonds, "kfac").predict(diamonds().test[0][:20]),
    "WideResNet, sampled": lambda: cp.sweep(*residual(), [1, 1e4], 3),
}


def one_by_one(work, items):
    return list(map(work, items))


def from_the_jacobian(self, gradient):
    pieces = gradient.pieces(output_covariance.pair_count(9) * self._block.size)
    return torch.cat([self._by_output_pairs(piece.dense()) for piece in pieces])


# path: (the work on which it gains most, the attributes to replace to switch it off)
PATHS = {
    "Fused steps": ("CNN, sampled", [(fused, "traced", lambda *_: None)]),
    "Channels last": (
        "WideResNet, sampled",
        [(module, "set_layout", lambda *_: None) for module in (fused, layout)],
    ),
    "Examples last": ("Diamonds MLP, sampled", [(dense_chain, "_WIDEST", 0)]),
    "A λ for each thread": ("Diamonds MLP, sampled", [(sweep, "overlapped", one_by_one)]),
    "A shared trunk": ("CNN, automatic draws", [(shared_trunk, "traced", lambda *_: None)]),
    "Pairs of positions": (
        "CNN, linearised",
        [(output_covariance.BlockCovariance, "_by_position_pairs", from_the_jacobian)],
    ),
    "Norms from Gram matrices": (
        "CNN, isotropic fit",
        [(curvature, "_squared_norm", lambda gradient: curvature._squares(gradient).sum())],
    ),
    "Many draws in one pass": ("Diamonds MLP, 20 rows", [(predict, "MOST_ACTIVATIONS", 0)]),
    "Noise on the activations": (
        "CNN, certificate",
        [(per_example.PerExampleNoise, "applies", lambda *_: False)],
    ),
}


def fast_path_rows():
    for path, (name, replacements) in PATHS.items():

        def without(work=WORK[name], replacements=replacements):
            with ExitStack() as stack:
                for replacement in replacements:
                    stack.enter_context(patch.object(*replacement))
                return work()

        WORK[name]()  # Fitting and imports are not part of the work.
        pairs = side_by_side(WORK[name], without, rounds=5)
        (on, off), gains = typical(pairs), [b.seconds / a.seconds for a, b in pairs]
        yield {
            "path": path,
            "work": name,
            "seconds": on.seconds,
            "gain": off.seconds / on.seconds,
            "least_gain": min(gains),
            "most_gain": max(gains),
        }
