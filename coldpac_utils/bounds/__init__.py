"""PAC-Bayes bounds as float64 formulas, which combine into a certificate.

Here the error is 0.1 over 10,000 weight draws, the KL is 10, and the prior is the best of 20. Of
δ = 0.05, the draws take 0.01:

>>> import math
>>> import coldpac_utils as cp
>>> risk = cp.bounds.kl_inverse(0.1, math.log(1 / 0.01) / 10_000)
>>> round(cp.bounds.maurer(risk, 10.0, n=5000, delta=0.04 / 20), 3)
0.14
"""

from coldpac_utils.bounds.bounded_loss import catoni, holdout, maurer
from coldpac_utils.bounds.inversion import kl_inverse
from coldpac_utils.bounds.proposition import BoundTerms, approximate, approximate_lam_limit

__all__ = [
    "BoundTerms",
    "approximate",
    "approximate_lam_limit",
    "catoni",
    "holdout",
    "kl_inverse",
    "maurer",
]
