"""How `coldpac verify` compares the regression tables."""

from coldpac_utils.runs.comparison import Agreement

AGREEMENT = Agreement(
    scales=("lam", "prior_var", "posterior_var"),
    # The curvature decides how many posterior variances there are.
    ladders=("losses",),
    # The moments are heavy-tailed and have no standard error. The best epoch is a near tie.
    same_network_only=("moments", "networks.epochs"),
)
