import mpmath
import pandas as pd
import pytest

from coldpac_utils.experiments.certificate_table import certificates_csv
from coldpac_utils.experiments.tight.protocol import CODE_BITS
from coldpac_utils.files import shipped_folder

CSV = shipped_folder() / "certificates.csv"


def kl_inverse(q, c):
    def excess(p):
        return q * mpmath.log(q / p) + (1 - q) * mpmath.log((1 - q) / (1 - p)) - c

    return mpmath.findroot(excess, (q, 1 - 1e-12), solver="bisect", tol=1e-14, verify=False)


def test_the_table_is_that_of_the_stored_units():
    assert CSV.read_bytes() == certificates_csv()


def test_each_bound_follows_from_its_row():
    for row in pd.read_csv(CSV).itertuples():
        risk = kl_inverse(row.empirical, mpmath.log(row.choices / row.mc_delta) / row.draws)
        nats = row.kl + mpmath.log(2 * row.n**0.5 * row.choices / (row.delta - row.mc_delta))
        assert float(kl_inverse(risk, nats / row.n)) == pytest.approx(row.bound, rel=1e-5)
        assert row.delta <= 0.035
        assert row.prior == "pretrained" or row.choices > 2**CODE_BITS
        assert row.test_error < row.bound
