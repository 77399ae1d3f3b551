"""Metrics that the user supplies, as functions of the predictions and the targets."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from coldpac_utils.evaluation.scorer import Scores

Metrics = Mapping[str, Callable[[Any, Tensor], float]]
_SCORES = ("nll", "error", "ece", "rmse")
_TAKEN = {
    *(
        f"{first}{name}{last}"
        for name in _SCORES
        for first in ("", "gibbs_")
        for last in ("", "_se")
    ),
    *("lam", "draws", "kl", "nll_bias", "converged", "resolved", "precision"),
    *("method", "tempering", "rows", "chosen"),
}


def checked_metrics(metrics: Any) -> Metrics:
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping) or not all(
        isinstance(name, str) and callable(metric) for name, metric in metrics.items()
    ):
        raise TypeError(
            'metrics must map names to functions, as in {"auroc": f} for f(prediction, y).'
        )
    if taken := sorted(_TAKEN.intersection(metrics)):
        raise ValueError(f"The table has a column {taken[0]!r} already. Rename it in metrics.")
    return metrics


def own_scores(metrics: Metrics, scores: Scores, y: Tensor) -> dict[str, float]:
    """Each function gets copies on the CPU, which it may change or give to scikit-learn."""
    found = {}
    for name, metric in metrics.items():
        assert scores.moments is not None
        made = scores.moments.prediction()
        given = _copy(made) if isinstance(made, Tensor) else tuple(map(_copy, made))
        value = metric(given, _copy(y))
        try:
            found[name] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(
                f"metrics[{name!r}] must return one number, but returned a {type(value).__name__}. "
                "Average it over the examples."
            ) from None
    return found


def _copy(values: Tensor) -> Tensor:
    return values.to("cpu", copy=True)
