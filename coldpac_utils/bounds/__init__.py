"""PAC-Bayes bounds as float64 formulas. Nothing here imports torch or SymPy."""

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
