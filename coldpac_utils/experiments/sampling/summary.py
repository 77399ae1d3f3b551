"""What the tables of the sampling study say. No torch."""

import numpy as np
import pandas as pd

from coldpac_utils.experiments.sampling.protocol import COLD, PUBLISHED, RESNET, SET_UPS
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


def reductions(results: Results) -> list[str]:
    """List the ways in which a run falls short of sampling ResNet-20 on all of CIFAR-10."""
    chains = results.where(stage="chain").entries
    small = (e.unit for e in chains if e.unit.config["network"] != RESNET.network)
    return sorted(
        {f"a small network on {u.config['train']:,} images of {u.dataset}" for u in small}
    )


def paired(results: Results) -> Results:
    """Keep the set-ups with both chains at λ = 1, which alone can show an effect."""
    studies = {entry.unit.study for entry in results.entries if entry.unit.stage == "pair"}
    return Results(tuple(entry for entry in results.entries if entry.unit.study in studies))


def windows(results: Results) -> pd.DataFrame:
    """Return each chain's test scores, over one window of epochs after another."""
    return results["spans"].query("span == 'window'")


def has_variations(results: Results) -> bool:
    """Whether any set-up here is compared with a base."""
    return any(SET_UPS[entry.unit.study].base for entry in results.entries)


def variations(results: Results) -> pd.DataFrame:
    """Return the `windows` of the set-ups that have a base, after the base's at λ = 1 and cold.

    A chain that goes on from another counts its epochs from that one's start.
    """
    rows = windows(results)
    varied = {study: SET_UPS[study] for study in rows.study.unique() if SET_UPS[study].base}
    bases = rows.study.isin([set_up.base for set_up in varied.values()])
    lengths = rows[rows.start == "cold"].groupby("study").to_epoch.max()
    before = {study: lengths[each.base] if each.goes_on else 0 for study, each in varied.items()}
    rows = pd.concat([rows[bases & rows.lam.isin([1, COLD])], rows[rows.study.isin(varied)]])
    shift = rows.study.map(before).fillna(0)
    return rows.assign(from_epoch=rows.from_epoch + shift, to_epoch=rows.to_epoch + shift)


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


def second_halves(results: Results) -> pd.DataFrame:
    """Return each chain's test scores, from the draws of its second half."""
    runs = results["spans"].query("span == 'run'")
    return runs[runs.to_epoch == runs.groupby("study").to_epoch.transform("max")]


def better_chains(results: Results) -> pd.DataFrame:
    """Return `second_halves` with one chain at each λ: of the two at λ = 1, that of lower NLL."""
    return second_halves(results).sort_values("nll").drop_duplicates(["study", "seed", "lam"])


def checks(results: Results) -> pd.DataFrame:
    """Return each chain's scores and diagnostics, and those of the two at λ = 1 together.

    The R-hat of the two is that of their test predictions. A chain too short to judge has none.
    """
    which = ["study", "seed", "lam", "start"]
    chains = second_halves(results)[which + _SCORES].merge(results["diagnostics"], on=which)
    chains = chains.sort_values(["lam", "start"], ascending=[True, False])
    parts = [chains.assign(chain=list(map(chain_name, chains.lam, chains.start)))]
    if "pair" in results:
        verdict = results["pair"].mixed.map({True: "mixed", False: "not converged"})
        parts.append(results["pair"].assign(chain="both at λ = 1", verdict=verdict))
    rows = pd.concat(parts).sort_values(["study", "seed"], kind="stable")
    rows["r_hat"] = rows.r_hat.where(np.isfinite(rows.r_hat))
    return rows.assign(seed=rows.seed.map("seed {}".format)).set_index(["study", "seed", "chain"])


def beside_published(results: Results) -> pd.DataFrame:
    """Return the test errors at λ = 1 and cold: those of our `better_chains`, and the papers'."""
    errors = better_chains(paired(results)).groupby(["study", "lam"]).error.mean()
    ours = errors.unstack()[[1.0, COLD]]
    theirs = pd.DataFrame(PUBLISHED, index=ours.columns).T
    return pd.concat([ours, theirs]).set_axis(["warm", "cold"], axis=1)


def methods(results: Results) -> pd.DataFrame:
    """Return the test scores of each `method` at each λ, as means over seeds.

    Only set-ups with Laplace posteriors count. SGD and the ensemble have no λ, and repeat at each.
    """
    tempering = results.where(stage="chain").entries[0].unit.config["tempering"]
    laplace = results["laplace"][results["laplace"].tempering == tempering]
    grid = laplace[["study", "lam"]].drop_duplicates()
    parts = [
        laplace.assign(method="Laplace, " + laplace.predictive),
        better_chains(results).merge(grid).assign(method="chains"),
        results["sgd"].merge(grid).assign(method="SGD"),
        results["ensemble"].merge(grid).assign(method="deep ensemble"),
    ]
    means = pd.concat(parts).groupby(["study", "method", "lam"], sort=False)[_SCORES].mean()
    return means.reset_index()
