"""A two-stage experiment that records its calls and fails on request."""

import numpy as np
import pandas as pd

from coldpac_utils.runs import Output, Stage, Study, Unit

calls = []
interrupt = set()


def train(unit, context):
    calls.append((unit.stage, unit.seed))
    w = np.random.default_rng(unit.seed).normal(size=(2, 3))
    return Output({"fit": pd.DataFrame({"total": [w.sum()]})}, weights={"w": w})


def sweep(unit, context):
    calls.append((unit.stage, unit.seed))
    checkpoint = context.scratch / "checkpoint"
    if unit.seed in interrupt:
        context.scratch.mkdir(parents=True)
        checkpoint.touch()
        raise KeyboardInterrupt
    if checkpoint.exists():
        calls.append(("resumed", unit.seed))
    lams = np.array(unit.config["lams"])
    value = lams * context.inputs[0].weights["w"].sum()
    return Output({"curve": pd.DataFrame({"lam": lams, "value": value})})


STAGES = {"train": Stage(train), "sweep": Stage(sweep)}


def units(seeds=(0,), lams=(1.0, 3.0), dataset="abalone"):
    return [
        Unit(STUDY, "sweep", dataset, seed, {"lams": lams}, (Unit(STUDY, "train", dataset, seed),))
        for seed in seeds
    ]


def shipped_units():
    return units([0, 1])


STUDY = Study("toy", STAGES, ("abalone",), "abalone", shipped_units)
