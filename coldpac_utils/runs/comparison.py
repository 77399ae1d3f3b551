"""Whether a recomputed table agrees with the stored one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Tolerance:
    """How far a number may move, besides its Monte Carlo error.

    Attributes:
        relative: A share of the larger of the two values.
        absolute: Added for every column but the scales, which span many decades.
        outliers: The share of a column's rows that may lie further apart still.
        other_draws: Whether error rates may move as far as `ROUGH` lets them.
    """

    relative: float
    absolute: float
    outliers: float
    other_draws: bool = False


# The same seeds on two CPUs give the same network, but for rounding that training has amplified.
CLOSE = Tolerance(relative=1e-3, absolute=1e-5, outliers=0)
# On a GPU they give another network, as another seed would.
ROUGH = Tolerance(relative=0.25, absolute=0.02, outliers=0.25)
OTHER_DRAWS = replace(CLOSE, other_draws=True)
STANDARD_ERRORS = 5  # there are thousands of cells, and an error may rest on only 8 draws
EXAMPLES = 2  # that rounding may carry across a decision boundary or the edge of a bin

_DIAGNOSTICS = ("_se", "_bias", "_ess")  # noisier than the estimates that they describe
_SCALES = {"lam", "prior_var", "posterior_var"}
_RATES = {"error", "gibbs_error", "ece", "empirical", "test_error", "prior_empirical"}
_FROM_EMPIRICAL = {"bound", "paper_catoni", "estimate", "prior_bound"}
# Choices among near ties, and heavy-tailed estimates that have no standard error.
_ONLY_ON_THE_SAME_NETWORK = {"moments", "certified_test.lam", "networks.epochs"}


def differences(
    stored: Mapping[str, pd.DataFrame], fresh: Mapping[str, pd.DataFrame], tolerance: Tolerance
) -> Iterator[str]:
    """Yield a line for each table or column that disagrees."""
    if stored.keys() != fresh.keys():
        yield f"tables: stored {', '.join(stored)}; recomputed {', '.join(fresh)}"
        return
    exempt = _ONLY_ON_THE_SAME_NETWORK if tolerance is ROUGH else set()
    for name, old in stored.items():
        new, allowed = fresh[name], tolerance
        if changed := set(old) ^ set(new):
            yield f"{name}: only one side has the columns {', '.join(sorted(changed))}"
            continue
        if name == "reliability":
            old, new, allowed = _pooled(old), _pooled(new), ROUGH
        elif name == "losses" and tolerance is ROUGH:  # the ladder's length follows the curvature
            old, new = old.tail(len(new)), new.tail(len(old))
        if len(old) != len(new):
            yield f"{name}: stored {len(old)} rows; recomputed {len(new)}"
            continue
        old, new = old.reset_index(drop=True), new.reset_index(drop=True)
        for column in old:
            noisy = column.endswith(_DIAGNOSTICS)
            if noisy or {name, f"{name}.{column}"} & exempt:
                continue
            if line := _column(old, new, column, allowed):
                yield f"{name}.{column}: {line}"


def _pooled(bins: pd.DataFrame) -> pd.DataFrame:
    """Merge each diagram's bins: which are occupied depends on the draws, and none has an error."""
    sums = bins.assign(**{name: bins[name] * bins["count"] for name in ("confidence", "accuracy")})
    groups = sums.groupby(["predictor", "predictive", "choice"])
    totals = groups[["confidence", "accuracy", "count"]].sum()
    return totals.div(totals.pop("count"), axis=0).reset_index()


def _column(old: pd.DataFrame, new: pd.DataFrame, column: str, tolerance: Tolerance) -> str:
    a, b = old[column], new[column]
    agree = (a == b) | (a.isna() & b.isna())
    allowed = None
    if pd.api.types.is_float_dtype(a) and pd.api.types.is_float_dtype(b):
        allowed = _allowance(old, new, column, tolerance)
        agree |= ((a - b).abs() <= allowed) & np.isfinite(a) & np.isfinite(b)
    if (wrong := int((~agree).sum())) <= tolerance.outliers * len(a):
        return ""
    if allowed is None:
        row = int(agree.argmin())
        example = f"stored {a[row]}, recomputed {b[row]}"
    else:
        row = int(((a - b).abs() / allowed).fillna(np.inf).where(~agree, -1).argmax())
        example = f"stored {a[row]:.6g}, recomputed {b[row]:.6g}, allowed ±{allowed[row]:.2g}"
    at = f" (λ = {old['lam'][row]:g})" if "lam" in old else ""
    return f"{wrong} of {len(a)} rows differ. Row {row + 1}{at}: {example}"


def _allowance(
    old: pd.DataFrame, new: pd.DataFrame, column: str, tolerance: Tolerance
) -> pd.Series:
    if tolerance.other_draws and column in _RATES:
        tolerance = ROUGH
    size = np.maximum(old[column].abs(), new[column].abs())
    allowed = tolerance.relative * size + (0 if column in _SCALES else tolerance.absolute)
    if (se := f"{column}_se") in old:
        allowed += STANDARD_ERRORS * np.hypot(old[se], new[se]).fillna(0)
    if column in _RATES and (rows := old.get("rows", old.get("n"))) is not None:
        allowed += EXAMPLES / rows
    if column in _FROM_EMPIRICAL:
        allowed += ROUGH.relative * size * (old["empirical"] != new["empirical"])
    return allowed
