"""Tempered Laplace posteriors and PAC-Bayes certificates for PyTorch models.

Names load on first use, so importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coldpac_utils import bounds, theory
    from coldpac_utils.evaluation import metrics
    from coldpac_utils.evaluation.bound_training import fit_for_bound
    from coldpac_utils.evaluation.certificate import Certificate
    from coldpac_utils.evaluation.certify import certify
    from coldpac_utils.evaluation.predictor import Predictor, load_predictor
    from coldpac_utils.evaluation.sweep import sweep
    from coldpac_utils.plots.sweep import plot
    from coldpac_utils.posteriors.fit import fit
    from coldpac_utils.posteriors.from_laplace import from_laplace
    from coldpac_utils.posteriors.posterior import Posterior
    from coldpac_utils.posteriors.storage import load

__version__ = "0.1.0"
__all__ = [
    "Certificate",
    "Posterior",
    "Predictor",
    "bounds",
    "certify",
    "fit",
    "fit_for_bound",
    "from_laplace",
    "load",
    "load_predictor",
    "metrics",
    "plot",
    "sweep",
    "theory",
]

_MODULES = {"bounds": "bounds", "metrics": "evaluation.metrics", "theory": "theory"}
_DEFINED_IN = {
    "Certificate": "evaluation.certificate",
    "Posterior": "posteriors.posterior",
    "Predictor": "evaluation.predictor",
    "certify": "evaluation.certify",
    "fit": "posteriors.fit",
    "fit_for_bound": "evaluation.bound_training",
    "from_laplace": "posteriors.from_laplace",
    "load": "posteriors.storage",
    "load_predictor": "evaluation.predictor",
    "plot": "plots.sweep",
    "sweep": "evaluation.sweep",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _DEFINED_IN:
        return getattr(import_module(f"{__name__}.{_DEFINED_IN[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
