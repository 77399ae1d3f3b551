"""The numbers that the book quotes from the sampling study. No torch.

Each assertion names a sentence of the text, and stops the build if the results contradict it.
"""

from typing import Any

from coldpac_utils.experiments.sampling import summary
from coldpac_utils.experiments.sampling.protocol import COLD, SMALL
from coldpac_utils.runs import Results

_AUGMENTED, _PLAIN = "small_augmented", "small_plain"


def headline(stored: Results) -> dict[str, Any]:
    """Return what the book's opening quotes."""
    gaps: Any = summary.gaps(summary.paired(stored))
    augmented, plain = gaps.loc[_AUGMENTED], gaps.loc[_PLAIN]
    half, whole = augmented.iloc[0], augmented.iloc[1]
    assert (augmented.gap > augmented.margin).all(), "cooling helps"
    assert whole.gap > half.gap - half.margin, "twice the length leaves it standing"
    assert whole.untrained - whole.warmed > whole.gap / 5, "the warm chains have not met"
    assert (plain.gap < plain.margin).all(), "without augmentation the gap closes"
    errors = summary.beside_published(stored).loc[_AUGMENTED]
    return {"warm_error": errors.warm, "cold_error": errors.cold}


def quoted(stored: Results) -> dict[str, Any]:
    """Return what the chapter quotes."""
    config = stored.entries[0].unit.config
    return {
        **{name: config[name] for name in ("train", "test", "epochs", "cycle", "window")},
        **headline(stored),
        **_chains(stored),
        **_checks(stored, config["cycle"]),
        **_variations(stored),
        **_others(stored),
    }


def _nll_by_window(stored: Results) -> Any:
    """A row for each set-up, λ and start, and a column for each window."""
    rows = summary.windows(stored)
    return rows.pivot(index=["study", "lam", "start"], columns="to_epoch", values="nll")


def _chains(stored: Results) -> dict[str, Any]:
    gaps: Any = summary.gaps(summary.paired(stored))
    augmented, plain, nll = gaps.loc[_AUGMENTED], gaps.loc[_PLAIN], _nll_by_window(stored)
    warm, cold = nll.loc[_PLAIN, 1, "untrained"], nll.loc[_PLAIN, COLD, "untrained"]
    assert warm.is_monotonic_decreasing, "the other goes on improving"
    assert cold.iloc[-1] > max(cold.iloc[0], warm.iloc[-1]), "the cold chain overfits"
    assert plain.warmed.iloc[1] < plain.untrained.iloc[1], "the chain that started cold is quoted"
    later = nll.loc[_AUGMENTED, 1, "cold"].iloc[1:]
    assert later.max() - later.min() < 0.02, "the chain that started cold stays level"
    helped = plain.iloc[1] > augmented.iloc[1]
    assert helped.cold and not (helped.warmed or helped.untrained), "it helps only the cold chain"
    apart, errors = abs(augmented.untrained - augmented.warmed), summary.beside_published(stored)
    return {
        "gap": augmented.gap.iloc[1],
        "half_gap": augmented.gap.iloc[0],
        "apart": apart.iloc[1],
        "half_apart": apart.iloc[0],
        "false_gap": warm.iloc[0] - cold.iloc[0],
        "plain_warm_error": errors.warm[_PLAIN],
        "plain_cold_error": errors.cold[_PLAIN],
    }


def _checks(stored: Results, cycle: int) -> dict[str, Any]:
    checks = summary.checks(stored)
    heat = checks.set_index("lam")[["kinetic", "configurational"]] - 1
    assert (heat.loc[[1]].abs() < 0.04).all(axis=None), "the warm chains read 1"
    assert (heat.loc[[30]] > heat.loc[[COLD]].max()).all(axis=None), "the coldest far more"
    assert not checks.mixed.any(), "no chain passes R-hat"
    moves = stored["moves"].groupby("tensor").move.mean()
    # Two independent draws from the prior are √2 standard deviations apart.
    assert moves["12.weight"] > 1.4, "the last convolution is drawn afresh"
    assert moves.idxmin() in ("1.weight", "1.bias"), "the slowest weights are GroupNorm's"
    return {
        "cold_heat": heat.loc[[COLD]].max(axis=None),
        "slowest": moves.min(),
        "needed": round(cycle / moves.min() ** 2, -3),
    }


def _variations(stored: Results) -> dict[str, Any]:
    halves: Any = summary.second_halves(stored).set_index(["study", "lam", "start"]).sort_index()
    nll = halves.nll
    untrained, cold = nll[_AUGMENTED, 1, "untrained"], nll[_AUGMENTED, COLD, "untrained"]
    likelihood, cured = nll["small_likelihood"].item(), nll["small_cure"].item()
    assert abs(likelihood - cold) < 0.03, "the other tempering does as well"
    assert 0 < untrained - cured < (untrained - cold) / 4, "a wider prior is no cure"
    falling = _nll_by_window(stored).loc["small_cure", 1, "untrained"]
    assert falling.is_monotonic_decreasing, "it is still falling"
    # A shorter step makes the draws more alike, so single draws are compared, and not averages.
    draw = halves.gibbs_nll
    usual, gentle = draw[_AUGMENTED, 1, "cold"], draw["small_gentle"].item()
    closed = (usual - gentle) / (usual - draw[_AUGMENTED, COLD, "untrained"])
    assert 0 < closed < 0.5, "a shorter step closes a part of the gap"
    return {
        "likelihood": likelihood,
        "cure": SMALL.cure,
        "untrained": untrained,
        "cured": cured,
        "closed": closed,
    }


def _others(stored: Results) -> dict[str, Any]:
    scores: Any = summary.methods(stored).pivot(index=["study", "method"], columns="lam")
    warm, cold = scores.nll.loc[_AUGMENTED, 1.0], scores.nll.loc[_AUGMENTED, COLD]
    gain, plain = warm - cold, scores.nll.loc[_PLAIN, 1.0]
    assert cold["chains"] < cold["SGD"] < warm["chains"], "SGD lies between the chains"
    chains = scores.nll.loc[_AUGMENTED, "chains"].sort_index()
    assert chains.is_monotonic_decreasing, "every colder chain is better"
    assert chains[30] < cold["deep ensemble"], "the coldest beats the ensemble"
    assert plain.idxmin() == "chains", "without augmentation, λ = 1 beats even the ensemble"
    assert gain["Laplace, linearised"] < gain["Laplace, sampled"] / 4, "linearising removes most"
    assert gain["Laplace, sampled"] > gain["chains"] / 2, "the two effects look alike"
    errors = scores.error.loc[_PLAIN, "Laplace, sampled"]
    assert errors[1.0] > errors[COLD], "cooling cuts sampled Laplace's error"
    return {
        "sgd": warm["SGD"],
        "warm": warm["chains"],
        "cold": cold["chains"],
        "members": stored["sgd"].member.nunique(),
        "sampled_gain": gain["Laplace, sampled"],
        "linear_gain": gain["Laplace, linearised"],
        "sampled_warm_error": errors[1.0],
        "sampled_cold_error": errors[COLD],
    }
