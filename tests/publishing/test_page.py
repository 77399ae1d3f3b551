import shlex
from dataclasses import replace

import numpy as np
import pandas as pd

from coldpac_utils.experiments import tight
from coldpac_utils.experiments.parameters import validate
from coldpac_utils.publishing.page import attributed, formatted, run_command
from coldpac_utils.runs import Results


def test_the_command_asks_for_the_same_parameters_again():
    chosen = {"datasets": ["mnist", "svhn"], "seeds": [0, 3], "profile": "paper"}
    chosen |= {"lams": [1e-7, 1.0], "epochs": 3, "tempering": "posterior"}
    words = shlex.split(run_command("classification", chosen))
    assert words[:3] == ["coldpac", "run", "classification"]
    assert validate("classification", dict(zip(words[4::3], words[5::3], strict=True))) == chosen


def test_a_missing_value_is_a_dash():
    rows = pd.DataFrame({"error": [0.25, np.nan]}, index=["a", "b"])
    shown = formatted(rows, {"error": ("Error", "{:.0%}")}, {"a": "A"})
    assert shown.to_dict() == {"Error": {"A": "25%", "b": "–"}}


def test_a_caption_says_when_its_run_is_not_the_one_in_the_text():
    stored = tight.stored_results()
    first, *others = stored.entries
    assert attributed("Where.", Results((first,)), stored) == "Where."
    for own, described in ((replace(first, origin="cache"), stored.entries), (first, others)):
        caption = attributed("Where.", Results((own,)), Results(tuple(described)))
        assert caption.startswith("Your run") and caption.endswith("Where.")
