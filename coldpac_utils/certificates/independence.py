"""Refuses a prior that has seen the bound's sample, as far as that can be detected."""

from typing import Any

import numpy as np
from torch import Tensor

from coldpac_utils.certificates.iid_sample import Rows
from coldpac_utils.certificates.overlap import MOST_SHARED, check_disjoint
from coldpac_utils.certificates.prior_data import read_prior_data
from coldpac_utils.network.batches.hashes import whole_row_hashes
from coldpac_utils.network.batches.inputs import parts_of
from coldpac_utils.network.state import listed
from coldpac_utils.posteriors.history import History

# Rounding to half precision moves weights by less than this share of their norm.
SAME_WEIGHTS = 0.005
_CURE = "Pass the data behind it as prior_data, and certify on other rows"


def check_independence(
    history: History,
    sample: Rows,
    prior_data: Any,
    row_ids: Any,
    data_free: bool,
    pretrained_on: str | None,
) -> list[str]:
    """Raise if the prior depends on the sample. Otherwise return what `prior_data` lets us say.

    It needs no pass of the model, and so comes before the long work.
    """
    if history.invalid_prior:
        raise ValueError(
            "This posterior's prior variances were optimised on the sample, so no bound holds for "
            "it. Give fit a prior_var that was chosen without the sample."
        )
    if prior_data is None:
        if row_ids is not None:
            raise ValueError("row_ids compares data with prior_data, so it needs prior_data.")
        _check_without_prior_data(history, data_free, pretrained_on)
        return []
    prior, assumed = read_prior_data(prior_data, sample), []
    if history.tuned_on is not None:
        _check_tuning(history.tuned_on, prior, sample)
        assumed.append(
            "the weights were trained on prior_data alone, since the evidence-tuned prior "
            "variance depends on them"
        )
    outside = f"{pretrained_on} and on " if pretrained_on else ""
    return [
        f"the prior and all else that the KL does not pay for depend only on {outside}the "
        f"{len(prior):,} rows of prior_data, which are not in the sample "
        f"({check_disjoint(sample, prior, row_ids)})",
        *assumed,
    ]


def declared(
    unpaid: list[str], has_prior_data: bool, data_free: bool, pretrained_on: str | None
) -> list[str]:
    """What the user vouches for. `unpaid` is what shapes the output besides the random weights."""
    if pretrained_on:
        alone = (
            "the prior, frozen weights, BatchNorm statistics and any input scaling depend on no "
            f"data but {pretrained_on}: no later training has changed them (as declared)"
        )
        unseen = (
            f"the sample is independent of {pretrained_on} (as declared; this cannot be checked)"
        )
        return [unseen] if has_prior_data else [alone, unseen]
    if has_prior_data:
        return []
    if unpaid and not data_free:
        raise ValueError(
            "prior_data=None, but the KL does not pay for the model's frozen weights, BatchNorm "
            f"statistics or other stored numbers ({listed(unpaid)}). {_CURE}; or, if they came "
            "with a downloaded model, name its training data in pretrained_on; or, if no data "
            "shaped them, declare that with data_free=True."
        )
    also = ", frozen weights, buffers" if unpaid else ""
    return [f"the prior{also} and any input scaling were chosen without data (as declared)"]


def _known_by(rows: Rows) -> np.ndarray:
    """The rows' hashes, and those that a posterior file of version 1 would have for them."""
    if not isinstance(rows.first[0], Tensor):
        return rows.hashes
    return np.concatenate(
        [rows.hashes, rows.rehashed(lambda x, _: whole_row_hashes(parts_of(x)[0]))]
    )


def _check_tuning(tuned_on: np.ndarray, prior: Rows, sample: Rows) -> None:
    if np.isin(tuned_on, prior.hashes).all() or np.isin(tuned_on, _known_by(prior)).all():
        return
    if np.isin(tuned_on, _known_by(sample)).mean() > MOST_SHARED:
        raise ValueError(
            'prior_var="evidence" was tuned on rows of data, so the prior has seen the sample. '
            "Fit with a number, and let certify search prior_vars at a small cost."
        )
    raise ValueError(
        'prior_var="evidence" was tuned on rows that prior_data lacks. Tune on unaugmented rows, '
        "and include them in prior_data."
    )


def _check_without_prior_data(history: History, data_free: bool, pretrained_on: str | None) -> None:
    if history.tuned_on is not None:
        raise ValueError(
            f'prior_data=None, but prior_var="evidence" tuned the prior on data. {_CURE}; or fit '
            "with a number and let certify search prior_vars."
        )
    if pretrained_on:
        _check_is_as_downloaded(history)
        return
    if history.prior_gap == 0 or (history.prior_gap < SAME_WEIGHTS and not data_free):
        barely = " If training really moved them so little, declare data_free=True."
        raise ValueError(
            f"prior_data=None, but the prior mean is at the trained weights (the MAP). {_CURE}; or "
            'fit with prior_mean="zero" or a copy of the initialisation; or, for a model that is '
            "as it was downloaded, name its training data in pretrained_on."
            + (barely if history.prior_gap else "")
        )
    _check_prior_is_apart(history)
    if history.started_trained:
        raise ValueError(
            "prior_data=None, but the model that fit_for_bound started from, which is the prior "
            f"mean, already fitted the data. {_CURE}; or start from an untrained model; or name "
            "its training data in pretrained_on. If no data shaped it, give fit_for_bound "
            "untrained=True."
        )


def _check_prior_is_apart(history: History, otherwise: str = "") -> None:
    if history.shared_with_prior:
        raise ValueError(
            f"prior_data=None, but prior_mean shares {history.shared_with_prior} with the model, "
            "so training moved the prior too. Make it with copy.deepcopy, before training."
            + otherwise
        )


def _check_is_as_downloaded(history: History) -> None:
    _check_prior_is_apart(history, ' If you have not trained the model, use prior_mean="map".')
    if history.trained_here:
        raise ValueError(
            f"pretrained_on names outside data alone, but {history.trained_here} held gradients "
            "or had been updated many times, so the model was trained after it was loaded, and "
            f"the KL does not pay for that. {_CURE}; or train only the random weights, with "
            "BatchNorm in eval mode, and give a copy from before as prior_mean. If the values are "
            "as they were downloaded, load the model again."
        )
