"""How `coldpac verify` compares the classification tables."""

import pandas as pd

from coldpac_utils.runs.comparison import Agreement


def pooled(bins: pd.DataFrame) -> pd.DataFrame:
    """Merge the bins of each reliability diagram, since the draws decide which are occupied."""
    sums = bins.assign(**{name: bins[name] * bins["count"] for name in ("confidence", "accuracy")})
    groups = sums.groupby(["predictor", "predictive", "choice"])
    totals = groups[["confidence", "accuracy", "count"]].sum()
    return totals.div(totals.pop("count"), axis=0).reset_index()


AGREEMENT = Agreement(
    scales=("lam", "prior_var"),
    rates={"error": "rows", "sweeps.gibbs_error": "rows", "ece": "rows", "empirical": "n"},
    bounds={"bound": "empirical", "paper_catoni": "empirical"},
    summaries={"reliability": pooled},
    # The tightest λ is a choice among near ties.
    same_network_only=("certified_test.lam", "networks.epochs"),
)
