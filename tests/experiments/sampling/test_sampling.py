from dataclasses import replace

import numpy as np
import pytest
import torch

from coldpac_utils.experiments import sampling
from coldpac_utils.experiments.sampling import compute, protocol, summary
from coldpac_utils.experiments.settings import with_settings
from coldpac_utils.runs import run
from coldpac_utils.runs.executors import is_shipped
from coldpac_utils.runs.units import Context, Output


def test_the_cpu_profile_has_the_chains_of_the_protocol():
    chains = [unit for unit in sampling.units("cpu", seeds=[0]) if unit.stage == "chain"]
    found = sorted((c.config["study"], c.config["lam"], len(c.needs)) for c in chains)
    assert found == [
        *(
            ("small_augmented", *rest)
            for rest in [(0.3, 0), (1, 0), (1, 1), (3, 0), (10, 0), (30, 0)]
        ),
        ("small_cure", 1, 0),
        ("small_gentle", 1, 1),
        ("small_likelihood", 10, 0),
        *(("small_plain", *rest) for rest in [(1, 0), (1, 1), (10, 0)]),
    ]
    *others, gentle = (unit for unit in chains if unit.needs)
    assert all(unit.needs[0].config["lam"] == 10 for unit in others)
    assert gentle.needs == (others[0],) and gentle.study == "small_gentle"
    assert gentle.config["step"] == pytest.approx(others[0].config["step"] / 3)


def test_a_build_starts_no_chain():
    assert sampling.units("cpu") and all(map(is_shipped, sampling.units("cpu")))


def test_a_length_changes_the_chains_alone_and_a_prior_reaches_laplace():
    before = sampling.units("cpu", ["small_plain"])
    shorter = with_settings(before, {"epochs": 300})
    assert {unit.stage for unit in shorter if unit not in before} == {"chain", "pair"}
    assert [shorter[0].config[name] for name in ("epochs", "cycle", "window")] == [300, 5, 50]
    wider = with_settings(before, {"prior_vars": [2.0]})
    assert {unit.stage for unit in wider if unit not in before} == {"chain", "pair", "laplace"}


def test_a_run_is_scored_at_its_length_and_at_half_of_it():
    windows = [("window", 0, 5), ("window", 5, 10), ("window", 10, 12)]
    assert compute.spans(12, 5) == [*windows, ("run", 3, 6), ("run", 6, 12)]


@pytest.fixture
def tiny_gpu_profile(monkeypatch):
    """The `gpu` profile's own set-ups and network, on a few digits and with the shortest cycles."""
    few = {"train": 4, "test": 6, "batch_size": 2, "members": 2, "laplace_draws": 2}
    brief = {"epochs": 2, "cycle": 1, "window": 1, "sgd_epochs": 1, "step": 1e-4}
    scale = replace(protocol.RESNET, dataset="digits", **few, **brief)
    for name in protocol.PROFILES["gpu"]:
        set_up = protocol.SET_UPS[name]
        lams = tuple(lam for lam in set_up.lams if lam in (1, protocol.COLD))
        monkeypatch.setitem(protocol.SET_UPS, name, replace(set_up, scale=scale, lams=lams))
    monkeypatch.setattr("coldpac_utils.posteriors.chains.sgmcmc._FEWEST_STEPS", 1)
    monkeypatch.setattr("coldpac_utils.posteriors.chains.langevin._TUNING_BATCHES", 1)


def test_the_gpu_profile_rehearsed_on_the_cpu(folders, tiny_gpu_profile):
    studies = ["resnet_augmented", "resnet_likelihood", "resnet_cure", "resnet_gentle"]
    results = run(sampling.units("gpu", studies), device="cpu")
    last = results["spans"].query("span == 'run' and to_epoch == 2")
    assert len(last) == last.nll.nunique() == 6 and np.isfinite(last.nll).all()
    # A Gibbs NLL is the mean over the draws, so it ties the tables to one another.
    assert results["pair"].gibbs_nll[0] == pytest.approx(
        last.query("study == 'resnet_augmented' and lam == 1").nll.mean(), rel=1e-4
    )
    assert results["ensemble"].gibbs_nll[0] == pytest.approx(results["sgd"].nll.mean(), rel=1e-4)
    # The chapter's tables keep the set-ups apart.
    assert len(summary.checks(results)) == 7 and len(summary.gaps(summary.paired(results))) == 2
    chains = summary.methods(results).query("method == 'chains'").set_index("lam").nll
    assert chains[10] == last.query("study == 'resnet_augmented' and lam == 10").nll.item()
    assert len(results["laplace"]) == 8 and np.isfinite(results["laplace"].nll).all()


def test_the_second_warm_chain_starts_from_the_last_cold_draw(tiny_gpu_profile, tmp_path):
    unit = sampling.units("gpu")[2]
    model, (_, (x, y)) = compute._network(unit, "cpu", member=7), compute._splits(unit, "cpu")
    start = torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    cold = Output({}, {"draws": np.stack([0 * start, start])})
    still = replace(unit, config=unit.config | {"step": 1e-16})
    spans = compute.chain(still, Context("cpu", (cold,), tmp_path)).tables["spans"]
    expected = torch.nn.functional.cross_entropy(model(x), y).item()
    assert spans.nll.to_numpy() == pytest.approx(expected, rel=1e-4) and set(spans.start) == {
        "cold"
    }


def test_a_move_is_measured_within_each_chain_and_in_prior_deviations(tiny_gpu_profile, tmp_path):
    unit = sampling.units("gpu")[3]
    unit = replace(unit, config=unit.config | {"prior_var": 4.0})
    draws = compute._flat(compute._network(unit, "cpu")).numpy() + np.zeros((3, 1), "float32")
    draws[1, -10:] += 0.5  # These are the last layer's biases.
    chains = (Output({}, {"draws": draws}), Output({}, {"draws": -draws}))
    moves = compute.pair(unit, Context("cpu", chains, tmp_path)).tables["moves"].move
    assert moves.iloc[-1] == pytest.approx(0.25) and not moves.iloc[:-1].any()
