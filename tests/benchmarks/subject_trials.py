"""How often the table report finds subjects, and how often it imagines them.

Run it with ``PYTHONPATH=tests/support``. Give it ``categories``, or ``subjects`` and their share of
the inputs' variance: 0.3, 0.6 or 0.95.
"""

import sys
import tempfile
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pandas as pd
from simulated_tables import SPELLINGS, outcome, with_category, with_subjects

from coldpac_utils.own_table.spelling import Spelling
from coldpac_utils.own_table.table_study import study
from coldpac_utils.own_table.user_table import load_user_table

SHAPES = [(9, 30), (30, 10), (60, 21), (100, 5), (300, 3), (9000, 2)]
NAMES = ["patientid", "name", "x9", "cut", "postcode"]


def load(frame):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "t.csv"), index=False)
        return load_user_table(path, "y", None, Spelling(missing=["none"]), 0)


def subjects(rng, alike):
    cases = product((1.0, 0.5, 0.2), SHAPES)
    spellings = cycle([*SPELLINGS, "whole", "text", "whole"])
    for (effect, shape), name, spelling in zip(cases, cycle(NAMES), spellings, strict=False):
        table = load(with_subjects(rng, *shape, alike, effect, name, spelling))
        row = {"alike": alike, "effect": effect, "shape": shape, "outcome": outcome(table, name)}
        if row["outcome"] == "silent":  # Is the guarantee false for a new subject?
            findings, predictor = study(table, 0)
            new = with_subjects(rng, 4000, 1, alike, effect, name, spelling)
            numbers = rng.integers(shape[0], size=4000) + shape[0] * (spelling == "text")
            new[name] = list(map(SPELLINGS[spelling], numbers))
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
    for kind, effect, rows in product(counts, (0.2, 0.5), (500, 2000)):
        for count in counts[kind]:
            table = load(with_category(rng, rows, count, kind, effect, "patient_id"))
            found = outcome(table, "patient_id")
            yield {"kind": kind, "effect": effect, "rows": rows, "count": count, "outcome": found}


if __name__ == "__main__":
    simulate = {"subjects": subjects, "categories": categories}[sys.argv[1]]
    rows = []
    for row in simulate(np.random.default_rng(1), *map(float, sys.argv[2:])):
        print(*row.values(), flush=True)
        rows.append(row)
    found = pd.DataFrame(rows)
    print(pd.crosstab([found.iloc[:, 0], found.effect], found.outcome, margins=True))
