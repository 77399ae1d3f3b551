"""Tables whose column `name` does, or does not, name subjects. The target is `y`."""

import numpy as np
import pandas as pd

SPELLINGS = {
    "text": "Person {}".format,
    "whole": lambda number: 1000 + number,
    "decimal": lambda number: round(number * 0.37 + 0.5, 2),
    "date": lambda number: str(np.datetime64("1990-01-01") + number),
}


def with_subjects(rng, count, size, alike, effect, name="who", spelling="text"):
    """`alike` is the subject's share of each input's variance, and `effect` of the target's."""
    who = rng.permutation(np.repeat(np.arange(count), size))
    own, noise = rng.normal(size=(count, 9))[who], rng.normal(size=(len(who), 9))
    x = alike**0.5 * own[:, :8] + (1 - alike) ** 0.5 * noise[:, :8]
    score = effect**0.5 * own[:, 8] + (1 - effect) ** 0.5 * (0.9 * x[:, 0] + 0.44 * noise[:, 8])
    table = pd.DataFrame(x.round(3)).add_prefix("x").assign(y=np.where(score > 0, "yes", "no"))
    return table.assign(**{name: [SPELLINGS[spelling](number) for number in who]})


def with_category(rng, rows, count, kind, effect, name="who"):
    """Independent rows. `effect` is the share of the target's variance that the column explains."""
    code, x = rng.integers(count, size=rows), rng.normal(size=(rows, 8))
    level, smooth = rng.normal(size=count)[code], 12**0.5 * (code / count - 0.5)
    column = [f"K{number}" for number in code]
    if kind == "postcode":  # Two inputs are coordinates.
        x[:, 1:3] = rng.normal(size=(count, 2))[code] + 0.1 * x[:, 1:3]
        column = 98_000 + code
    elif kind == "clock":  # One input is the time of departure.
        x[:, 1], level = smooth + 0.2 * x[:, 1], smooth
        column = [f"{minute // 60}:{minute % 60:02}" for minute in code * (1440 // count)]
    elif kind == "grade":  # Every input has a fifth of its variance from it.
        x, level, column = 0.2**0.5 * smooth[:, None] + 0.8**0.5 * x, smooth, code
    y = effect**0.5 * level + (1 - effect) ** 0.5 * (0.9 * x[:, 0] + 0.44 * rng.normal(size=rows))
    return pd.DataFrame(x.round(3)).add_prefix("x").assign(y=y.round(3), **{name: column})


def outcome(table, name="who"):
    """What the report's first screen says of the column."""
    subjects = table.subjects
    if subjects.doubt:
        return "asks"
    if subjects.count < 0.95 * len(table.y):
        return "grouped"
    return "named" if name in dict(subjects.familiar[:3]) else "silent"
