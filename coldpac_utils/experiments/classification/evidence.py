"""The classification results, arranged for the checks in `classification_claims`."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from coldpac_utils.experiments.classification import summary
from coldpac_utils.experiments.classification.protocol import PAPER_MAP_ERRORS, PAPER_PRIOR_VAR
from coldpac_utils.experiments.classification.scope import trained_as_published
from coldpac_utils.experiments.verdicts import Finding
from coldpac_utils.runs.results import Results

_CASE = ["study", "posterior"]
COLLAPSE = 0.2  # in error, above the MAP's
_STANDARD = ("isotropic", "kfac")


@dataclass(frozen=True)
class Evidence:
    """The classification study.

    Attributes:
        curves: `summary.curves`, for the sampled predictive.
        bounds: `summary.bound_curves` at the paper's prior variance.
        errors: `summary.map_errors`.
        as_published: The studies that were trained just as in the paper.
    """

    curves: pd.DataFrame
    bounds: pd.DataFrame
    errors: pd.DataFrame
    as_published: list[str]

    @classmethod
    def of(cls, results: Results) -> Self:
        return cls(
            summary.curves(results).query("predictive == 'sampled'"),
            summary.bound_curves(results, PAPER_PRIOR_VAR),
            summary.map_errors(results),
            trained_as_published(results),
        )

    def cases(
        self, posteriors: tuple[str, ...] = _STANDARD, collapsed: bool = False
    ) -> pd.DataFrame:
        """Return the curves of the studies without augmentation.

        A posterior that stays far from the MAP at every λ has no best λ worth the name, and is
        left out unless `collapsed`.
        """
        rows = self.curves
        rows = rows[~rows.study.str.endswith("_augmented") & rows.posterior.isin(posteriors)]
        excess = (rows.test_error - rows.map_error).groupby([rows.study, rows.posterior])
        return rows if collapsed else rows[excess.transform("min") <= COLLAPSE]

    def has(self, *studies: str) -> bool:
        """Say whether each of these studies has a network that did not diverge."""
        return set(studies) <= set(self.curves.study)

    def found_somewhere(self, cases: pd.Series, numbers: str) -> Finding:
        """Judge that things exist. Only a run with all the paper's sets can say they do not."""
        if self.has(*PAPER_MAP_ERRORS) or cases.all():
            return Finding(cases, numbers)
        return Finding({}, f"{numbers} Settling this needs the paper's other sets.")

    def medians(
        self, column: str, posteriors: tuple[str, ...] = _STANDARD, collapsed: bool = False
    ) -> pd.DataFrame:
        """Return a column's median over seeds, with a row per case and a column per λ."""
        return self.cases(posteriors, collapsed).pivot_table(column, _CASE, "lam", aggfunc="median")

    def chosen(self, metric: str, posteriors: tuple[str, ...] = _STANDARD) -> pd.DataFrame:
        """Return `summary.over_seeds`, by case."""
        table = summary.over_seeds(summary.choose(self.cases(posteriors), metric))
        return table.droplevel("predictive")
