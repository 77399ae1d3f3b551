"""The numbers that the book quotes from the study of causes. No torch.

Each assertion names a sentence of the text, and stops the build if the results contradict it.
"""

from typing import Any

from coldpac_utils.experiments.causes import summary
from coldpac_utils.experiments.settings import DELTA
from coldpac_utils.experiments.verdicts import span
from coldpac_utils.runs import Results

_CURATED = ["curated", "curated_few", "curated_many"]


def headline(stored: Results) -> dict[str, Any]:
    """Return what the book's opening quotes."""
    return _opening(_best(stored, "likelihood"), _best(stored, "posterior"))


def _opening(likelihood: Any, whole: Any) -> dict[str, Any]:
    for exact in (likelihood, whole):
        cold, warm = _slopes(exact)
        assert exact.best_lam["control"] == 1, "λ = 1 is best if right"
        assert cold[_CURATED].all() and _gains(exact)["curated"], "clean labels call for cold"
        assert warm[["noisy", "curated_noisy", "wide_prior"]].all(), "two faults call for warm"
        assert (exact.best_lam[["noisy", "wide_prior"]] < 1).all(), "their best λ say so too"
    assert _gains(likelihood)["tight_prior"], "a narrow prior calls for a cold likelihood"
    assert abs(whole.gain["tight_prior"]) < 0.002, "and not for a cold posterior"
    return {"curated_gain": whole.gain["curated"]}


def quoted(stored: Results) -> dict[str, Any]:
    """Return what the chapter quotes."""
    likelihood, whole = _best(stored, "likelihood"), _best(stored, "posterior")
    _opening(likelihood, whole)  # The chapter makes the opening's claims too.
    config, passed = stored.entries[0].unit.config, stored["chains"].query("mixed")
    return {
        "chains": config["chains"],
        "draws": config["draws"],
        "most_r_hat": passed.r_hat.max(),
        "above_strict": (passed.r_hat > 1.01).mean(),
        **_one_at_a_time(summary.chains(stored, real=False)),
        **_whole_posterior(stored, whole, likelihood),
        **_real(summary.chains(stored, real=True)),
        **_laplace(summary.with_laplace(stored)),
        **_bounds(summary.estimates(summary.sweeps(stored), DELTA)),
    }


def _best(stored: Results, tempering: str) -> Any:
    return summary.best_lams(summary.chains(stored, real=None, tempering=tempering), ["study"])


def _gains(best: Any) -> Any:
    """Say where the best λ is cold, and clearly better than λ = 1."""
    return (best.best_lam > 1) & (best.gain > best.gain_margin)


def _slopes(best: Any) -> tuple[Any, Any]:
    """Say where the slope at λ = 1 clearly points toward cold, and where toward warm."""
    return best.slope < -best.slope_margin, best.slope > best.slope_margin


def _rise(chains: Any, start: tuple[str, float], end: tuple[str, float]) -> tuple[float, float]:
    """Return the NLL's mean rise between two (set-up, λ), paired by task, and its margin."""
    wide = chains.pivot(index=summary.TASK, columns=["study", "lam"], values="nll")
    rise = (wide[end] - wide[start]).dropna()
    return rise.mean(), float(summary.half_width(rise))  # type: ignore[arg-type]


def _ties(*between: Any) -> bool:
    rise, margin = _rise(*between)
    return abs(rise) < margin


def _one_at_a_time(taught: Any) -> dict[str, Any]:
    best: Any = summary.best_lams(taught, ["study"])
    cold, warm = _slopes(best)
    assert not (cold | warm)[["control", "heavy_tails", "unaugmented"]].any(), "no effect"
    assert (best.best_lam[[*_CURATED, "tight_prior"]] == 3).all(), "λ = 3 gains"
    assert cold["tight_prior"], "the narrow prior's slope points toward cold"
    assert _ties(taught, ("curated", 3), ("curated", 10)), "λ = 10 ties with 3"
    assert best.slope["curated_few"] < best.slope["curated_many"], "more data weakens it"
    assert best.at_one["augmented"] < best.at_one["unaugmented"], "augmentation improves the NLL"
    assert cold["augmented"] and not _gains(best)["augmented"], "it only tips the slope"
    clear, agree = summary.agreement_of_the_test(taught)
    gains = {f"{study}_gain": best.gain[study] for study in ("curated", "tight_prior")}
    return {"clear": clear, "agree": agree, **gains}


def _whole_posterior(stored: Results, best: Any, likelihood: Any) -> dict[str, Any]:
    chains = summary.chains(stored, real=None, tempering="posterior")
    cold = ["curated", "mnist", "mnist_augmented"]
    assert (best.best_lam[cold] == chains.lam.max()).all(), "the coldest of the grid is best"
    assert _gains(best)[cold].all() and (best.mixed_at_best[cold] == 1).all(), "a real effect"
    assert (best.gain < likelihood.gain)[cold].all(), "it gains less"
    assert not _gains(best)[["augmented", "abalone"]].any(), "no effect"
    assert _gains(best)["abalone_unit_noise"], "too much assumed noise calls for cold"
    harm = _rise(chains, ("mnist", 10), ("mnist_augmented", 10))[0]
    assert 0 < harm < _rise(chains, ("mnist", 1), ("mnist_augmented", 1))[0] / 2, "most is undone"
    return {f"whole_{study}": best.gain[study] for study in cold}


def _real(real: Any) -> dict[str, Any]:
    best: Any = summary.best_lams(real, ["study"])
    cold, warm = _slopes(best)
    assert best.best_lam["abalone"] <= 1 and not (cold | warm)["abalone"], "no need of cooling"
    assert cold.drop("abalone").all(), "the other slopes point toward cold"
    assert _gains(best)["abalone_unit_noise"], "cooling gains a little"
    assert real.query("study == 'mnist' and lam == 3").mixed.all(), "every chain has mixed"
    harm, margin = _rise(real, ("mnist", 1), ("mnist_augmented", 1))
    assert harm > margin, "shifted copies do harm at λ = 1"
    assert _ties(real, ("mnist", 3), ("mnist_augmented", 3)), "cooling undoes it"
    abalone = real.query("study == 'abalone' and lam == 1")
    return {
        "abalone_diverged": (abalone.divergences > 0).mean(),
        "abalone_mixed": abalone.mixed.mean(),
        "unit_noise_gain": best.gain["abalone_unit_noise"],
        "mnist_at_3": _rise(real, ("mnist", 3), ("mnist", 1))[0],
        "mnist_gain": best.gain["mnist"],
        "shift_harm": harm,
        "shift_margin": margin,
    }


def _laplace(compared: Any) -> dict[str, Any]:
    best: Any = summary.best_lams(compared, summary.METHOD)
    gains = best.gain.unstack("study")
    exact, sampled = gains.loc["hmc", "sampled"], gains.drop("hmc").xs("sampled", level=1)
    assert exact["control"] == 0 and (sampled.control > 0).all(), "all of the effect is false"
    real = ["curated", "mnist"]
    assert (sampled[real] > 2 * exact[real]).all(axis=None), "sampling adds a large effect"
    ratio = gains.loc["kfac", "linearised"][real] / exact[real]
    assert ratio.between(2 / 3, 3 / 2).all(), "linearised KFAC gains about as much"
    lowest = summary.mean_curves(compared, summary.METHOD).sort_values("value").groupby("study")
    assert (lowest.structure.first() == "hmc").all(), "no Laplace posterior does as well"
    return {
        "control_sampled": span(sampled.control, ".3f"),
        "curated_sampled": span(sampled.curated, ".3f"),
        "mnist_sampled": span(sampled.mnist, ".2f"),
    }


def _bounds(estimates: Any) -> dict[str, Any]:
    means = summary.mean_estimates(estimates)
    control: Any = means.sort_index().xs(("control", "hmc"))
    assert control.bound.idxmin() < 1 < control.gibbs_error.idxmin(), "warm, where a draw is cold"
    least: Any = means.bound.groupby(["study", "structure"]).min().unstack()
    assert (least.idxmin(axis=1) == "hmc").all(), "the Gaussians lose"
    found = {
        "control_bound_lam": control.bound.idxmin(),
        "control_gibbs_lam": control.gibbs_error.idxmin(),
    }
    for study in ("curated", "mnist"):
        exact: Any = means.sort_index().xs((study, "hmc"))
        assert 0.7 <= exact.bound.idxmin() <= 1 and exact.nll[3] < exact.nll[1], (
            "it misses the best λ"
        )
        found[f"{study}_exact"] = least.hmc[study]
        found[f"{study}_gaussian"] = least.loc[study].drop("hmc").min()
    return found
