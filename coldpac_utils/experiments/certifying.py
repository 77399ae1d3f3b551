"""What the studies that train for the bound share: a certificate at each λ, and a last one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

import coldpac_utils as cp
from coldpac_utils.runs.units import Unit, digest


@dataclass(frozen=True)
class Certifier:
    """Certifies a unit's posteriors on a sample of `n`, giving `options` to `certify`."""

    unit: Unit
    sample: Any
    n: int
    options: Mapping[str, Any]

    def final(self, posterior: cp.Posterior, stream: int = 0) -> dict[str, float]:
        """A certificate with all the unit's draws. Give each call its own `stream`, 0 or 1."""
        config = self.unit.config
        return self._row(posterior, config.get("draws", config["passes"] * self.n), stream)

    def _row(self, posterior: cp.Posterior, draws: int, stream: int) -> dict[str, float]:
        # Each route has streams of its own, which nothing that chose the route has seen.
        fresh = int(digest(self.unit.recipe())[:12], 16)
        found = cp.certify(posterior, self.sample, **self.options, draws=draws, seed=fresh + stream)
        # The number of choices may not fit in 64 bits.
        return self._terms(posterior) | found.as_row() | {"choices": float(found.choices)}

    def curve(
        self, posterior: cp.Posterior, lams: Sequence[float]
    ) -> tuple[pd.DataFrame, cp.Posterior]:
        """A row for each λ, from the streams 2 and up, and the posterior at the best."""
        rows = pd.DataFrame(
            self._row(posterior.at(lam), self.n, at) for at, lam in enumerate(lams, 2)
        )
        return rows, posterior.at(lams[int(rows.bound.argmin())])

    def _terms(self, posterior: cp.Posterior) -> dict[str, float]:
        """`noise_nll` is tr(HΣ)/2n: what the noise adds to the mean NLL, to second order."""
        lam = posterior.lam
        trace = sum(each.total(each.curvature * each.variance(lam)) for each in posterior.blocks)
        return {"lam": lam, "mean_kl": posterior.mean_kl(), "noise_nll": trace / (2 * self.n)}


def failure_probabilities(unit: Unit, delta: float, mc_delta: float) -> dict[str, float]:
    """The study's δ or the reader's, of which Monte Carlo error keeps the same share."""
    own = unit.config.get("delta", delta)
    return {"delta": own, "mc_delta": mc_delta * (own / delta)}


def labelled(tables: Mapping[str, pd.DataFrame], unit: Unit) -> dict[str, pd.DataFrame]:
    """Begin each table with the unit's study and route."""
    labels = {name: unit.config[name] for name in ("study", "route")}
    return {name: table.assign(**labels)[[*labels, *table]] for name, table in tables.items()}
