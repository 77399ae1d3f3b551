import io

import numpy as np
import pytest

from coldpac_utils.experiments import pretrained
from coldpac_utils.plots.pretrained import ledgers


def test_each_bar_rises_from_the_error_on_the_sample_to_the_certificate():
    rows = pretrained.stored_results()["certificates"]
    figure = ledgers(rows)
    figure.savefig(io.BytesIO())
    parts = figure.axes[0].patches
    assert len(parts) == 4 * len(rows) > 0 and all(part.get_width() > 0 for part in parts)
    assert [part.get_width() for part in parts[::4]] == pytest.approx(rows.empirical.tolist())
    # The caption says how large the KL's part, the third, is beside the others.
    shares = np.reshape([part.get_width() for part in parts], (-1, 4)) / rows[["bound"]].to_numpy()
    is_image, is_vacuous = rows.study.str.startswith("cifar"), rows.route == "prompted_lora"
    assert (shares[is_image, 2] > 0.5).all()
    assert (shares[~is_image & ~is_vacuous, 0] > 0.5).all()
    ends = [part.get_x() + part.get_width() for part in parts[3::4]]
    assert ends == pytest.approx(rows.bound.tolist())
