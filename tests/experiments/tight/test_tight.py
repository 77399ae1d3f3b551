import dataclasses
import math

import pandas as pd
import pytest

from coldpac_utils.experiments.tight import protocol
from coldpac_utils.files import book_root, shipped_folder
from coldpac_utils.models.features import Features
from coldpac_utils.plots.tight import TITLES

CSV = shipped_folder() / "certificates.csv"


def test_the_code_has_bits_for_every_option_of_the_features():
    assert {field.name for field in dataclasses.fields(Features)} == protocol.FEATURE_BITS.keys()
    assert protocol.SPARE_BITS >= 16


@pytest.mark.parametrize(
    "change",
    [
        {"hidden": 512},
        {"hidden": 2.5},
        {"features": {"edge_grid": 16}},
        {"features": {"blur": 1}},
        {"prior_var": 0.01},
    ],
)
def test_a_choice_outside_the_code_is_refused(change):
    with pytest.raises(ValueError, match="code"):
        protocol.choices(protocol.ROUTES["mnist"]["edges"] | change, 0)


def test_later_seeds_cost_more_and_all_together_fit_in_delta():
    route = protocol.ROUTES["mnist"]["edges"]
    shares = [2**protocol.CODE_BITS / protocol.choices(route, seed) for seed in range(999)]
    assert shares == sorted(shares, reverse=True) and sum(shares) < 1


def test_the_readme_repeats_the_headline_rows_rounded_up():
    readme = (book_root() / "README.md").read_text(encoding="utf-8")
    for row in pd.read_csv(CSV).query("route in (@protocol.HEADLINE, 'small')").itertuples():
        sources = protocol.PUBLISHED[row.study, row.prior]
        source, inputs = (
            min(sources, key=sources.get),
            "Pixels" if row.route == "small" else "Edges",
        )
        bound = math.ceil(1000 * row.bound) / 1000
        assert (
            f"| {TITLES[row.study]} | {inputs} | {bound} | {sources[source]} | {source} |" in readme
        )
