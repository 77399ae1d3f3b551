"""Times sampled sweeps on a GPU beside laplace-torch, which keeps torch's default flags.

Run it while the GPU does nothing else. The WideResNet is the `gpu` profile's, and is trained first
unless your cache holds it. Each row is saved in _build/speed, with its provenance.
"""

import argparse
import copy
import math
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import peer
import torch
from measure import fastest, measure, standard_errors_apart
from subjects import diamonds, fashion, head

import coldpac_utils as cp
from coldpac_utils import data
from coldpac_utils.experiments import classification, speed
from coldpac_utils.experiments.classification.inputs import Splits, network
from coldpac_utils.files import store_folder
from coldpac_utils.runs import provenance
from coldpac_utils.runs.worker import Worker

FITTED_ON = 512  # the time of a sweep does not depend on it
ROUNDS = 3


def wide_resnet(device):
    unit = classification.units("gpu", ["cifar10"], [0])[0]
    worker = Worker.start(store_folder(), None, device)
    found = worker.find(unit, data.identify(unit.dataset).fingerprint, weights=True)
    model = network(unit, device, (found or worker.compute(unit, weights=True)).weights)
    for weight in model.parameters():
        weight.requires_grad_(weight.ndim > 0)  # laplace-torch's KFAC refuses Fixup's scalars
    splits = Splits(unit, device)
    train, test = splits("train", FITTED_ON), splits("test")
    return SimpleNamespace(model=model, likelihood="classification", train=train, test=test)


def moved(subject, device):
    pairs = {
        name: tuple(t.to(device) for t in getattr(subject, name)) for name in ("train", "test")
    }
    model = copy.deepcopy(subject.model).to(device)
    return SimpleNamespace(model=model, likelihood=subject.likelihood, **pairs)


def compare(subject, target, prior_var, rows, lams, draws):
    """Both sides return numbers on the CPU, so their clocks wait for the GPU."""
    train, test = head(subject.train, FITTED_ON), head(subject.test, rows)
    posterior = cp.fit(subject.model, train, subject.likelihood, prior_var=prior_var)
    la = peer.fit(subject, train, "kfac", prior_var, batch=256)
    sizes = sorted({math.ceil(len(test[0]) / parts) for parts in (1, 2, 4)})
    batch = fastest(sizes, lambda size: peer.sampled_nlls(la, test, [1], 4, size), rounds=2)
    sides = {
        "peer": partial(peer.sampled_nlls, la, test, lams, draws, batch),
        "mixed": partial(cp.sweep, posterior, test, lams, draws, precision="mixed"),
        "exact": partial(cp.sweep, posterior, test, lams, draws),
    }
    cp.sweep(posterior, test, [1], 2, precision="mixed")  # imports are not part of the work
    turns = [{name: measure(work) for name, work in sides.items()} for _ in range(ROUNDS)]
    ratios = [turn["peer"].seconds / turn["mixed"].seconds for turn in turns]
    runs = turns[ratios.index(sorted(ratios)[ROUNDS // 2])]
    mixed, exact = runs["mixed"].result, runs["exact"].result
    return {
        "work": f"{len(test[0]):,} rows, {len(lams)} λ, {draws} draws",
        "target": target,
        "ratio": runs["peer"].seconds / runs["mixed"].seconds,
        "least_ratio": min(ratios),
        "most_ratio": max(ratios),
        **{f"{name}_seconds": run.seconds for name, run in runs.items()},
        "peer_batch": batch,
        "formats": " ".join(mixed.precision.unique()),
        "nll": exact.nll[0],
        "nll_gap_to_exact": (mixed.nll - exact.nll).abs().max(),
        "standard_errors_to_peer": standard_errors_apart(exact, runs["peer"].result),
    }


def main():
    warnings.simplefilter("ignore")
    names = ["wide_resnet", "cnn", "mlp"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    device, code = options.device, provenance.describe_code()
    rows = {
        "wide_resnet": lambda: compare(wide_resnet(device), 2, 1e-5, 2000, [1.0, 1e4], 16),
        "cnn": lambda: compare(moved(fashion(), device), 5, 1e-4, 2000, [1.0, 1e4], 100),
        "mlp": lambda: compare(moved(diamonds(), device), 5, 1e-2, 10_788, [1.0, 1e2, 1e4], 100),
    }
    for name in options.only:
        torch.manual_seed(0)  # the peer draws from the global generator
        start = time.perf_counter()
        table = pd.DataFrame([{"name": name} | rows[name]()])
        speed.write(Path("_build"), f"gpu-{name}", table, code, time.perf_counter() - start, device)
        print(table.iloc[0].to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
