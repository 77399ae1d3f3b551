"""Each row times coldpac and laplace-torch on the same work, and checks that they agree."""

import math
from functools import cache, partial
from itertools import product

import numpy as np
import peer
import torch
from measure import fastest, measure, row, side_by_side, standard_errors_apart
from pretrained_models import lora, resnet_head
from scipy.optimize import brentq
from subjects import diamonds, fashion, head

import coldpac_utils as cp

LAMS = np.logspace(-2, 7, 20).tolist()
FITTED_ON = 2000
BATCHES = (32, 64, 128, 256, 512, 2048)
TABLE_BATCHES = (1024, 2048, 4096, 8192, 16384)
AUTO = {"tolerance": 0.05, "max_draws": 24}


@cache
def both(subject, structure):
    data = head(subject().train, FITTED_ON)
    la = peer.fit(subject(), data, "kfac" if structure == "kfac" else "diagonal")
    if structure == "isotropic":
        # The peer has none, but a constant diagonal is the same thing. That spares its slow fit,
        # so this posterior can have the whole training split, as the paper's does.
        ours = cp.fit(subject().model, subject().train, structure=structure, mc_samples=1)
        la.H = torch.full_like(la.H, ours.curvature_trace() / ours.size)
    else:
        ours = cp.fit(subject().model, data, subject().likelihood, structure)
    cp.sweep(ours, head(data, 8), [1], 2)  # Imports are not part of the work.
    return ours, la


def best_batch(la, data):
    # On a table, a few draws would time mostly the peer's set-up for each batch.
    sizes, draws = (TABLE_BATCHES, 100) if data[0].ndim == 2 else (BATCHES, 4)
    sizes = sorted({min(size, len(data[0])) for size in sizes})
    return fastest(sizes, lambda size: peer.sampled_nlls(la, data, [1], draws, size))


def sampled(subject, structure, work, target, n, lams, draws):
    (posterior, la), data = both(subject, structure), head(subject().test, n)
    batch = best_batch(la, data)
    pairs = side_by_side(
        lambda: cp.sweep(posterior, data, lams, draws),
        lambda: peer.sampled_nlls(la, data, lams, draws, batch),
    )
    ours, theirs = pairs[0]
    z = standard_errors_apart(ours.result, theirs.result)
    work = f"{work}: {n:,} rows, {len(lams)} λ, {draws} draws"
    return row(work, target, pairs, f"batch {batch}", "NLL, in standard errors", z, 4)


def automatic(structure):
    (posterior, la), data = both(fashion, structure), head(fashion().test, 500)
    batch = best_batch(la, data)
    # All our λ share their noise, so one run would be a single sample of our error.
    runs = [
        measure(partial(cp.sweep, posterior, data, LAMS, "auto", seed=s, **AUTO)) for s in range(3)
    ]
    ours = sorted(runs, key=lambda run: run.seconds)[1]
    theirs = measure(lambda: peer.sampled_nlls(la, data, LAMS[::2], 100, batch))
    reference = cp.sweep(posterior, data, LAMS[::2], "auto", seed=9, tolerance=0.01, max_draws=160)
    gap, peer_gap = (
        math.sqrt(((reference.nll.to_numpy() - np.array(nlls)) ** 2).mean())
        for nlls in ([run.result.nll[::2] for run in runs], theirs.result.numpy())
    )
    work = f"Automatic draws, {structure}: 500 rows, 20 λ, {ours.result.draws.sum():,} draws in all"
    check = "RMS error of the NLL, against the peer's"
    found = row(work, 10, [(ours, theirs)], f"batch {batch}", check, gap, peer_gap, scale=2)
    return found | {"soft": True}


def linearised(structure, peer_lams, target):
    """The peer gets as much of the work as takes it about as long as the whole takes us."""
    (posterior, la), data = both(fashion, structure), head(fashion().test, 1000)
    x, versions = (
        data[0][:8],
        {name: peer.with_backend(la, fashion(), name) for name in peer.BACKENDS},
    )
    backend, batch = fastest(
        list(product(versions, (1, 4))),
        lambda s: peer.linearised(versions[s[0]], x[:4], [1], 100, s[1]),
    )
    pairs = side_by_side(
        lambda: cp.sweep(posterior, data, LAMS, 100, "linearised"),
        lambda: peer.linearised(versions[backend], x, peer_lams, 100, batch),
    )
    expected = peer.linearised(versions[backend], x, [100], 20_000, batch)[0]
    gap = (
        (posterior.at(100).predict(x, draws=20_000, predictive="linearised") - expected).abs().max()
    )
    work, setting = f"Linearised sweep, {structure}: 1,000 rows, 20 λ", f"{backend}, batch {batch}"
    scale = len(LAMS) * len(data[0]) / (len(peer_lams) * len(x))
    return row(work, target, pairs, setting, "probabilities", gap, 0.02, scale=scale)


def isotropic():
    subject = fashion()
    data = head(subject.train, 1024)
    # ASDL is left out: its diagonal differs by a few per cent from that of the other two.
    backend, batch = fastest(
        [("Curvlinops", 1), *product(["BackPACK"], (8, 16, 32, 128))],
        lambda s: peer.fit(subject, head(data, 128), "diagonal", backend=s[0], batch=s[1]),
    )
    pairs = side_by_side(
        lambda: cp.fit(subject.model, data, structure="isotropic"),
        lambda: peer.fit(subject, data, "diagonal", backend=backend, batch=batch),
    )
    ours, theirs = pairs[0]
    gap = abs(ours.result.curvature_trace() / theirs.result.H.sum().item() - 1)
    work, setting = "Exact isotropic curvature: 1,024 rows", f"{backend}, batch {batch}"
    return row(work, 2, pairs, setting, "trace, relative", gap, 1e-4)


def certificate():
    subject, timed = fashion(), 8
    data = head(subject.train, FITTED_ON)
    posterior = cp.fit(subject.model, data, prior_var=1e-5, prior_mean="map")
    la = peer.fit(subject, data, "kfac", prior_var=1e-5)
    batch = fastest(
        BATCHES[:5], lambda size: peer.full_passes(la, head(subject.held_out, 2048), 1, size)
    )
    theirs = measure(lambda: peer.full_passes(la, subject.held_out, timed, batch))
    risk = theirs.result.mean().item()
    draws = math.ceil(
        brentq(lambda m: cp.bounds.kl_inverse(risk, math.log(100) / m) - risk - 0.003, 1, 1e9)
    )
    ours = measure(
        lambda: cp.certify(posterior, subject.held_out, prior_data=subject.train, draws=draws)
    )
    noise = math.sqrt(theirs.result.var().item() / timed + risk * (1 - risk) / draws)
    z = abs(ours.result.empirical - risk) / noise
    work = f"Certificate with Monte Carlo slack 0.003, kfac: 6,000 rows, {draws:,} draws"
    check = "Gibbs error, in standard errors"
    return row(work, 500, [(ours, theirs)], f"batch {batch}", check, z, 4, scale=draws / timed)


_IMAGES = {"target": 3, "n": 2000, "lams": [1.0, 1e4], "draws": 16}
COMPARISONS = {
    "sampled-diagonal": partial(sampled, fashion, "diagonal", "Sampled sweep, diagonal", **_IMAGES),
    "sampled-kfac": partial(sampled, fashion, "kfac", "Sampled sweep, kfac", **_IMAGES),
    "sampled-diamonds": partial(
        sampled, diamonds, "kfac", "Sampled sweep, Diamonds MLP, kfac", 1.5, 10_788, LAMS[::2], 100
    ),
    "linearised-diagonal": partial(linearised, "diagonal", LAMS, 70),
    "linearised-kfac": partial(linearised, "kfac", LAMS[::5], 100),
    "isotropic": isotropic,
    "certificate": certificate,
    "automatic-isotropic": partial(automatic, "isotropic"),
    "automatic-kfac": partial(automatic, "kfac"),
    "resnet-head": partial(resnet_head, LAMS),
    "lora": lora,
}


def compare(name):
    torch.manual_seed(0)  # the peer draws from the global generator
    return {"name": name, "soft": False} | COMPARISONS[name]()
