"""The prior variance that maximises the Laplace evidence."""

import math

from scipy.optimize import brentq

from coldpac_utils.posteriors.posterior import Posterior

_LOG_RANGE = (-80.0, 80.0)


def evidence_optimal_variance(posterior: Posterior) -> float:
    """Solve D/s = Σ e s/(1 + e s) for s, with D the squared distance between the means.

    That is where the evidence at λ = 1 is stationary. The left side falls with s and the right
    side rises, so there is one solution.
    """
    distance = 2 * posterior.at(1.0, prior_var=1.0).mean_kl()

    def slope(log_variance: float) -> float:
        variance = math.exp(log_variance)
        sharpenings = ((block, block.curvature * variance) for block in posterior.blocks)
        return distance / variance - sum(block.total(x / (1 + x)) for block, x in sharpenings)

    if not slope(_LOG_RANGE[0]) > 0 > slope(_LOG_RANGE[1]):
        cause = "the prior is centred on the weights" if distance == 0 else "the curvature is zero"
        raise ValueError(
            f'prior_var="evidence" has no optimum because {cause}. Give prior_var as a number.'
        )
    return math.exp(brentq(slope, *_LOG_RANGE, xtol=1e-12))
