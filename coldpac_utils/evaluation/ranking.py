"""Whether the bias of few draws could change the order of a sweep's rows, and what to draw next.

The NLL of a short average is too high, so more draws can only move a row ahead of others.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

# `nll_bias` is exact if the bias falls as 1/draws. Far from the limit it falls more slowly, and for
# a regression with k outputs as slowly as draws^(-2/k). So we allow this many times more, or k.
_MARGIN = 4
_QUOTED_BIAS = 0.1  # nats: the best row has none to pass, but it is the one that gets quoted


def ties(rows: pd.DataFrame, tolerance: float) -> NDArray[np.float64]:
    """The gap that is too small to matter. A regression's NLL has no zero to be a share of."""
    return tolerance * (rows.nll.to_numpy() if "error" in rows else np.ones(len(rows)))


def resolved(
    rows: pd.DataFrame, y: Tensor, tolerance: float, *, only_best: bool = False
) -> NDArray[np.bool_]:
    """Whether each row would, without its bias, stay behind the row before it, or the best row."""
    nll, bias = rows.nll.to_numpy(), rows.nll_bias.to_numpy()
    ahead = nll.min() if only_best else np.sort(nll)[np.sort(nll).searchsorted(nll) - 1]
    stays = max(_MARGIN, y[0].numel() * y.is_floating_point()) * bias <= nll - ahead + ties(
        rows, tolerance
    )
    return np.where(nll == nll.min(), bias <= _QUOTED_BIAS, stays)


def outdrawn(rows: pd.DataFrame, settled: NDArray[np.bool_], tolerance: float) -> NDArray[np.bool_]:
    """Whether each row's own noise could put it on either side of a row that has more draws.

    Close rows can be compared only if they share their draws.
    """
    nll, se, draws = (rows[name].to_numpy() for name in ("nll", "nll_se", "draws"))
    close = abs(nll[:, None] - nll) < (2 * se - ties(rows, tolerance))[:, None]
    return np.asarray((close & (draws[:, None] < draws) & settled).any(1))


def next_draws(rows: pd.DataFrame, wanting: NDArray[np.bool_], limit: int) -> dict[int, int]:
    """For the position of each row that wants more draws and may have them, the next power of 4."""
    taken = enumerate(rows.draws.tolist())
    below = {at: draws for at, draws in taken if wanting[at] and draws < limit}
    return {at: min(limit, 4 ** ((draws.bit_length() + 1) // 2)) for at, draws in below.items()}
