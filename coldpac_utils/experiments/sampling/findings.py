"""The numbers that the book quotes from the sampling study. No torch.

Each assertion names a sentence of the text, and stops the build if the results contradict it.
"""

from typing import Any

from coldpac_utils.experiments.sampling import summary
from coldpac_utils.experiments.sampling.protocol import COLD
from coldpac_utils.runs import Results

_STUDY = "small_augmented"


def headline(stored: Results) -> dict[str, Any]:
    """Return what the book's opening quotes."""
    gaps: Any = summary.gaps(summary.paired(stored)).loc[_STUDY]
    half, whole = gaps.iloc[0], gaps.iloc[1]
    assert (gaps.gap > gaps.margin).all(), "cooling helps"
    assert whole.gap > half.gap - half.margin, "twice the length leaves it standing"
    assert whole.untrained - whole.warmed > whole.gap / 5, "the warm chains have not met"
    errors = summary.beside_published(stored).loc[_STUDY]
    return {"warm_error": errors.warm, "cold_error": errors.cold}


def quoted(stored: Results) -> dict[str, Any]:
    """Return what the chapter quotes."""
    assert {entry.unit.study for entry in stored.entries} == {_STUDY}, "one set-up is stored"
    assert set(stored["spans"].lam) == {1, COLD}, "at two values of λ"
    config = stored.entries[0].unit.config
    return {
        **{name: config[name] for name in ("train", "test", "epochs", "cycle", "window")},
        **headline(stored),
        **_chains(stored),
        **_others(stored),
    }


def _chains(stored: Results) -> dict[str, Any]:
    gaps: Any = summary.gaps(stored)
    checks: Any = summary.checks(stored).droplevel(["study", "seed"])
    cold, warm = checks.loc[f"λ = {COLD:g}"], checks.loc[["λ = 1", "λ = 1, from cold"]]
    readings = ["kinetic", "configurational"]
    assert ((warm[readings] - 1).abs() < 0.03).all(axis=None), "the warm chains read 1"
    assert (cold[readings] > 1).all(), "the cold chain is a little too warm"
    assert not checks.mixed.any(), "no chain passes R-hat"
    windows = summary.windows(stored).query("lam == 1")
    nll = windows.pivot(index="to_epoch", columns="start", values="nll")
    assert nll.untrained.is_monotonic_decreasing, "the untrained chain is still improving"
    later = nll.cold.iloc[1:]
    assert later.max() - later.min() < 0.02, "the other stays level"
    return {
        "gap": gaps.gap.iloc[1],
        "half_gap": gaps.gap.iloc[0],
        "apart": abs(gaps.untrained - gaps.warmed).iloc[1],
        "half_apart": abs(gaps.untrained - gaps.warmed).iloc[0],
        "cold_heat": cold[readings].max() - 1,
    }


def _others(stored: Results) -> dict[str, Any]:
    nll: Any = summary.methods(stored).pivot(index="method", columns="lam", values="nll")
    warm, cold = nll[1.0], nll[COLD]
    gain = warm - cold
    assert cold["chains"] < cold["SGD"] < warm["chains"], "SGD lies between the chains"
    assert abs(cold["chains"] - cold["deep ensemble"]) < 0.02, "cold is as good as the ensemble"
    assert gain["Laplace, linearised"] < gain["Laplace, sampled"] / 4, "linearising removes most"
    assert gain["Laplace, sampled"] > gain["chains"] / 2, "the two effects look alike"
    laplace = nll.filter(like="Laplace", axis=0)
    assert (laplace > cold["chains"]).all(axis=None), "no Laplace posterior reaches the cold chain"
    return {
        "sgd": warm["SGD"],
        "warm": warm["chains"],
        "cold": cold["chains"],
        "members": stored["sgd"].member.nunique(),
        "sampled_gain": gain["Laplace, sampled"],
        "linear_gain": gain["Laplace, linearised"],
    }
