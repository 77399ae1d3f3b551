"""What the tables of the sampling study say. No torch."""

import numpy as np
import pandas as pd

from coldpac_utils.experiments.sampling.protocol import COLD
from coldpac_utils.plots.sampling import chain_name
from coldpac_utils.runs.results import Results

_RUN = ["study", "seed", "to_epoch"]
_SCORES = ["nll", "error"]


def scope(results: Results) -> str:
    """Say in a sentence what the chains were."""
    config = results.where(stage="chain").entries[0].unit.config
    prior = "He's" if config["prior_var"] == "he" else f"{config['prior_var']:g}"
    return (
        f"Chains of {config['epochs']:,} epochs on {config['train']:,} images, with a draw every "
        f"{config['cycle']}, scored on {config['test']:,}. λ tempers the {config['tempering']}, "
        f"and the prior's variance is {prior}."
    )


def windows(results: Results) -> pd.DataFrame:
    """Return each chain's test scores, over one window of epochs after another."""
    return results["spans"].query("span == 'window'")


def gaps(results: Results) -> pd.DataFrame:
    """Compare λ = 1 with the cold chain, at half the chains' length and at their whole length.

    The cold λ is fixed beforehand, and the better warm chain counts. So no choice widens the gap.

    Columns:
        untrained, warmed, cold: The test NLL of each chain.
        gap, margin: The lower warm NLL less the cold one, and two Monte Carlo standard errors.
    """
    runs = results["spans"].query("span == 'run'").set_index(_RUN)
    chains = {"untrained": (1, "untrained"), "warmed": (1, "cold"), "cold": (COLD, "untrained")}
    rows = {
        k: runs[(runs.lam == lam) & (runs.start == start)] for k, (lam, start) in chains.items()
    }
    nll, se = (
        pd.DataFrame({k: own[name] for k, own in rows.items()}) for name in ("nll", "nll_se")
    )
    warm_se = se.warmed.where(nll.warmed < nll.untrained, se.untrained)
    gap = nll[["untrained", "warmed"]].min(axis=1) - nll.cold
    return nll.assign(gap=gap, margin=2 * np.hypot(warm_se, se.cold))


def checks(results: Results) -> pd.DataFrame:
    """Return each chain's diagnostics, and R-hat on the test predictions of the two at λ = 1."""
    chains = results["diagnostics"].sort_values(["lam", "start"], ascending=[True, False])
    chains = chains.assign(chain=list(map(chain_name, chains.lam, chains.start)))
    pair = results["pair"].assign(chain="both at λ = 1")
    pair["verdict"] = pair.mixed.map({True: "mixed", False: "not converged"})
    rows = pd.concat([chains, pair]).sort_values("seed", kind="stable")
    return rows.assign(seed=rows.seed.map("seed {}".format)).set_index(["seed", "chain"])


def methods(results: Results) -> pd.DataFrame:
    """Return the test scores of each `method` at each λ, as means over seeds.

    A chain is scored on its second half. SGD and the ensemble have no λ, and repeat at each.
    """
    spans, laplace = results["spans"].query("span == 'run'"), results["laplace"]
    chains = spans[spans.to_epoch == spans.to_epoch.max()]
    tempering = results.where(stage="chain").entries[0].unit.config["tempering"]
    laplace = laplace[laplace.tempering == tempering]
    trained = {"SGD": results["sgd"], "deep ensemble": results["ensemble"]}
    parts = [
        chains.assign(method="chains"),
        laplace.assign(method="Laplace, " + laplace.predictive),
        *(
            rows.assign(method=name, lam=lam)
            for name, rows in trained.items()
            for lam in chains.lam.unique()
        ),
    ]
    means = pd.concat(parts).groupby(["method", "lam"], sort=False)[_SCORES].mean()
    return means.reset_index()
