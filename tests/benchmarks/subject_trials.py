"""How often the table report finds subjects, and how often it imagines them.

Run it with ``PYTHONPATH=tests/support python tests/benchmarks/subject_trials.py``.
"""

import tempfile
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pandas as pd
from simulated_tables import SPELLINGS, outcome, with_category, with_subjects

from coldpac_utils.own_table.spelling import Spelling
from coldpac_utils.own_table.table_study import study
from coldpac_utils.own_table.user_table import load_user_table

SHAPES = [(9, 20), (9, 60), (30, 10), (60, 21), (100, 5), (300, 2), (1000, 3), (9000, 3)]
NAMES = ["patientid", "name", "x9", "cut", "postcode"]


def load(frame):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "t.csv"), index=False)
        return load_user_table(path, "y", None, Spelling(missing=["none"]), 0)


def subjects(rng):
    cases = product((0.3, 0.6, 0.95), (0.2, 0.5, 1.0), SHAPES)
    spellings = cycle([*SPELLINGS, "whole"] * 2 + ["text"])
    for (alike, effect, shape), name, spelling in zip(cases, cycle(NAMES), spellings, strict=False):
        table = load(with_subjects(rng, *shape, alike, effect, name, spelling))
        row = {"alike": alike, "effect": effect, "shape": shape, "outcome": outcome(table, name)}
        if row["outcome"] == "silent":  # Is the guarantee false for a new subject?
            findings, predictor = study(table, 0)
            new = with_subjects(rng, 4000, 1, alike, effect, name, spelling)
            new[name] = rng.choice(new[name][: shape[0]], 4000) if spelling != "text" else "new"
            predicted = predictor.predict_with_troubles(new, Spelling())[0].prediction
            row |= {"guarantee": findings.guarantee, "risk": (predicted != new.y).mean()}
        yield row


def categories(rng):
    counts = {
        "cut": (3, 5, 9, 30),
        "grade": (5, 9, 30),
        "postcode": (9, 70, 300),
        "clock": (24, 288, 1440),
    }
    for kind, effect, rows in product(counts, (0.0, 0.2, 0.5), (500, 3000)):
        for count in counts[kind]:
            table = load(with_category(rng, rows, count, kind, effect, "patient_id"))
            found = outcome(table, "patient_id")
            yield {"kind": kind, "effect": effect, "rows": rows, "count": count, "outcome": found}


if __name__ == "__main__":
    found = pd.DataFrame(categories(np.random.default_rng(1)))
    print(pd.crosstab(found.kind, found.outcome), found[found.outcome.isin(["asks", "grouped"])])
    found = pd.DataFrame(subjects(np.random.default_rng(0)))
    print(pd.crosstab([found.effect, found.alike], found.outcome))
    print(found[found.outcome.isin(["named", "silent"])].to_string())
