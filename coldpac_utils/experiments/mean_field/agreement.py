"""How `coldpac verify` compares the mean-field tables."""

from coldpac_utils.runs.comparison import Agreement

AGREEMENT = Agreement(
    scales=("lam", "prior_var"),
    rates={
        "points.empirical": "rows",
        "certificates.empirical": "n",
        "train_error": "n",
        "test_error": "test_rows",
    },
    bounds={"bound": "empirical", "estimate": "empirical"},
)
