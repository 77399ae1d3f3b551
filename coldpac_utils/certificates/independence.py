"""Refuses a prior that has seen the bound's sample, as far as that can be detected."""

from collections.abc import Sized
from typing import Any

import numpy as np
from scipy.stats import poisson
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from coldpac_utils.certificates.iid_sample import Sample, origins, read_twice
from coldpac_utils.network.batches import as_tensor, row_hashes
from coldpac_utils.network.state import listed
from coldpac_utils.posteriors.posterior import Posterior

MOST_SHARED = 0.02  # of the sample. Commoner repeats could hide a real leak.
CHANCE_QUANTILE = 0.999
SAME_WEIGHTS = 0.005  # a relative distance that rounding to half precision stays below

_SPLIT = "Certify on rows that were held out from everything behind the prior."
_AMBIGUOUS = (
    "prior_data is read as (inputs, targets), but its second part looks like more inputs. Give the "
    "inputs alone, as one array: join several with torch.cat."
)


def check_independence(
    posterior: Posterior,
    sample: Sample,
    unpaid: list[str],
    prior_data: Any,
    row_ids: Any,
    data_free: bool,
) -> list[str]:
    """Raise if the prior depends on the sample; otherwise return what was assumed and checked.

    `unpaid` names what shapes the model's output besides the random weights.
    """
    if posterior.history.invalid_prior:
        raise ValueError(
            "This posterior's prior variances were optimised on the sample, so no bound holds for "
            "it. Give fit a prior_var that was chosen without the sample."
        )
    if prior_data is None:
        if row_ids is not None:
            raise ValueError("row_ids compares data with prior_data, so it needs prior_data.")
        return [_check_data_free(posterior, unpaid, data_free)]
    inputs, targets, steady, prior_origins = _read_prior_data(prior_data)
    doubtful = _may_be_inputs(inputs, targets, sample)
    assumed = []
    if (tuned_on := posterior.history.tuned_on) is not None:
        _check_tuning(tuned_on, row_hashes(inputs), sample.hashes)
        assumed.append(
            "the weights were trained on prior_data alone, since the evidence-tuned prior "
            "variance depends on them"
        )
    if row_ids is not None:
        checked = _check_ids(row_ids, len(sample.x), len(inputs))
    elif _settled_by_origins(sample, prior_origins):
        checked = "they are disjoint subsets of one Dataset"
    elif not steady or inputs[0].numel() != sample.x[0].numel():
        cause = "its inputs have another size" if steady else "it is augmented"
        raise ValueError(
            f"prior_data cannot be compared with data, because {cause}. Give its rows prepared "
            "as those of data are, or row_ids=(ids of data, ids of prior_data)."
        )
    else:
        checked = _check_contents(sample.hashes, row_hashes(inputs))
        if (
            doubtful is not None
            and np.isin(sample.hashes, row_hashes(doubtful)).mean() > MOST_SHARED
        ):
            raise ValueError(_AMBIGUOUS)
    return [
        f"the prior and all else that the KL does not pay for depend only on the {len(inputs):,} "
        f"rows of prior_data, which are not in the sample ({checked})",
        *assumed,
    ]


def _check_tuning(tuned_on: np.ndarray, prior_rows: np.ndarray, sample_rows: np.ndarray) -> None:
    if np.isin(tuned_on, prior_rows).all():
        return
    if np.isin(tuned_on, sample_rows).mean() > MOST_SHARED:
        raise ValueError(
            'prior_var="evidence" was tuned on rows of data, so the prior has seen the sample. '
            "Fit with a number, and let certify search prior_vars at a small cost."
        )
    raise ValueError(
        'prior_var="evidence" was tuned on rows that prior_data lacks. Tune on unaugmented rows, '
        "and include them in prior_data."
    )


def _check_data_free(posterior: Posterior, unpaid: list[str], data_free: bool) -> str:
    cure = "Pass the data behind it as prior_data, and certify on other rows"
    history = posterior.history
    if history.tuned_on is not None:
        raise ValueError(
            f'prior_data=None, but prior_var="evidence" tuned the prior on data. {cure}; or fit '
            "with a number and let certify search prior_vars."
        )
    if history.prior_gap == 0 or (history.prior_gap < SAME_WEIGHTS and not data_free):
        barely = " If training really moved them so little, declare data_free=True."
        raise ValueError(
            f"prior_data=None, but the prior mean is at the trained weights (the MAP). {cure}; or "
            'fit with prior_mean="zero" or a copy of the initialisation.'
            + (barely if history.prior_gap else "")
        )
    if history.started_trained:
        raise ValueError(
            "prior_data=None, but the model that fit_for_bound started from, which is the prior "
            f"mean, already fitted the data. {cure}; or start from an untrained model. If no data "
            "shaped it, give fit_for_bound untrained=True."
        )
    if unpaid and not data_free:
        raise ValueError(
            "prior_data=None, but the KL does not pay for the model's frozen weights, BatchNorm "
            f"statistics or other stored numbers ({listed(unpaid)}). {cure}; or, if no data "
            "shaped them, declare that with data_free=True."
        )
    declared = ", frozen weights, buffers" if unpaid else ""
    return f"the prior{declared} and any input scaling were chosen without data (as declared)"


def _may_be_inputs(inputs: Tensor, second: Tensor | None, sample: Sample) -> Tensor | None:
    """The second part of prior_data if it could be inputs or targets. Raise if only inputs."""
    if second is None or not inputs[0].numel() == second[0].numel() == sample.x[0].numel():
        return None
    if second[0].numel() != sample.y[0].numel():
        raise ValueError(_AMBIGUOUS)
    return second


def _is_pair_of_arrays(parts: tuple | list) -> bool:
    """Pairs of pairs, or of Datasets, could be several sets of rows."""
    if len(parts) != 2 or any(isinstance(part, Dataset | DataLoader) for part in parts):
        return False
    nested = any(
        isinstance(p, tuple | list) and len(p) == 2 and hasattr(p[0], "shape") for p in parts
    )
    return (
        not nested and all(isinstance(p, Sized) for p in parts) and len(set(map(len, parts))) == 1
    )


def _read_prior_data(prior_data: Any) -> tuple[Tensor, Tensor | None, bool, Any]:
    """Every input that it can supply, the targets, whether they stay the same, their origins."""
    if hasattr(prior_data, "shape"):  # The inputs alone will do.
        return as_tensor(prior_data, "The inputs in prior_data"), None, True, None
    if isinstance(prior_data, tuple | list) and not _is_pair_of_arrays(prior_data):
        raise ValueError(
            f"prior_data is a {type(prior_data).__name__} of {len(prior_data)} parts, and not an "
            "(inputs, targets) pair of equal lengths. Give all its inputs as one array: join "
            "several with torch.cat, or several Datasets with ConcatDataset."
        )
    if isinstance(prior_data, DataLoader) and origins(prior_data) is None:
        whole_set = prior_data.dataset  # One pass of a resampling loader would miss rows.
        if origins(whole_set) is not None:
            prior_data = DataLoader(whole_set, batch_size=256, collate_fn=prior_data.collate_fn)
    return *read_twice(prior_data, "prior_data"), origins(prior_data)


def _check_ids(row_ids: Any, sample_size: int, prior_size: int) -> str:
    try:
        ours, theirs = (np.asarray(ids).reshape(-1).tolist() for ids in row_ids)
    except (TypeError, ValueError):
        raise TypeError("row_ids must be a pair: (ids of data, ids of prior_data).") from None
    if (len(ours), len(theirs)) != (sample_size, prior_size):
        raise ValueError(
            f"row_ids has {len(ours)} and {len(theirs)} ids, but data and prior_data have "
            f"{sample_size} and {prior_size} rows. Give one id per row."
        )
    if len(set(ours)) < len(ours):
        raise ValueError("row_ids repeats an id within data. Give each example once.")
    _refuse_shared(len(set(ours) & set(theirs)))
    return "their row ids differ"


def _refuse_shared(count: int) -> None:
    if count:
        raise ValueError(f"{count:,} rows of data are also in prior_data. {_SPLIT}")


def _settled_by_origins(sample: Sample, theirs: Any) -> bool:
    if sample.origins is None or theirs is None:
        return False
    _refuse_shared(len(set(sample.origins) & set(theirs)))
    # Two Dataset objects may wrap the same rows, so only places within one of them count.
    return len({dataset for dataset, _ in [*sample.origins, *theirs]}) == 1


def _repeated_pairs(hashes: np.ndarray) -> int:
    counts = np.unique(hashes, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def _check_contents(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Allow as many equal inputs across the sets as the repeats within them predict."""
    shared = int(np.isin(ours, theirs).sum())
    if not shared:
        return "no input is in both"
    n, m = len(ours), len(theirs)
    pairs_within = max(1, (n * (n - 1) + m * (m - 1)) // 2)
    expected = (_repeated_pairs(ours) + _repeated_pairs(theirs)) / pairs_within * n * m
    if not expected or shared > min(poisson.ppf(CHANCE_QUANTILE, expected), MOST_SHARED * n):
        raise ValueError(
            f"{shared:,} of the {n:,} rows of data have the same inputs as a row of prior_data: "
            f"too many to pass as chance repeats. {_SPLIT} If they are different records with "
            "equal values, settle it with row_ids=(ids of data, ids of prior_data)."
        )
    return (
        f"{shared:,} inputs are in both, taken as chance: repeats within the two sets predict "
        f"{expected:.1f}; row_ids would settle it"
    )
