"""Proposition 1 derived in SymPy, and a model in which it is exact. Nothing here imports torch."""

from coldpac_utils.theory import symbols
from coldpac_utils.theory.derivation import Derivation, derive
from coldpac_utils.theory.identity import Verdict, check

__all__ = ["Derivation", "Verdict", "check", "derive", "symbols"]
