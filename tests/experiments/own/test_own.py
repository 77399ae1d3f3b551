import pytest
import torch
from own_files import NETWORK, write_own_files

from coldpac_utils.experiments.classification import summary
from coldpac_utils.experiments.parameters import accepted, own_units, validate
from coldpac_utils.experiments.sampling import compute
from coldpac_utils.runs import run


@pytest.fixture
def units(tmp_path, folders):
    def listed(study, source=NETWORK, **given):
        values = dict.fromkeys(accepted(study, own=True)) | {"profile": "quick", "device": "cpu"}
        values |= write_own_files(tmp_path, source) | given
        return own_units(study, validate(study, values, own=True))[1]

    return listed


@pytest.mark.parametrize("study", ["classification", "sampling"])
def test_every_key_follows_the_network_and_the_images(units, study):
    first = set(units(study))
    assert first == set(units(study))
    for other in (units(study, NETWORK.replace("0.1", "0.2")), units(study, augment="True")):
        assert first.isdisjoint(other)
    assert first.isdisjoint(units(study, data="digits"))


def test_the_default_network_learns_the_readers_images(units):
    results = run(units("classification", network=None, epochs=2)[:2], device="cpu")
    [row] = summary.map_errors(results).itertuples()
    assert (row.train_rows, row.validation_rows, row.test_rows) == (360, 40, 137)
    assert row.error < 0.2


def test_a_network_that_may_have_seen_the_images_gets_no_certificate(units):
    fixed = "import torch\n" + NETWORK.replace("return Net", "return torch.manual_seed(0) and Net")
    assert "certificates" in {unit.stage for unit in units("classification")}
    wanted = units("classification", fixed, epochs=1, delta=0.1)
    assert "certificates" not in {unit.stage for unit in wanted}
    [reason] = summary.why_uncertified(run(wanted[:1], device="cpu"))
    assert "same for every seed" in reason


def test_a_refused_certificate_keeps_its_reason(units, monkeypatch):
    def refuse(*_, **__):
        raise ValueError("The rows are not independent.")

    monkeypatch.setattr("coldpac_utils.certify", refuse)
    results = run(units("classification", epochs=1)[-1:], device="cpu")
    assert summary.why_uncertified(results) == ["The rows are not independent."]
    assert "certificates" not in results and not results.divergence


def test_the_chains_take_all_the_images_and_the_readers_settings(units):
    given = {"lams": "100", "epochs": 600, "prior_vars": 2, "tempering": "likelihood"}
    chains = [u.config for u in units("sampling", profile="cpu", **given) if u.stage == "chain"]
    assert sorted(chain["lam"] for chain in chains) == [1, 1, 10, 100]
    expected = {"train": 400, "test": 137, "epochs": 600, "cycle": 10, "window": 100}
    expected |= {"prior_var": 2, "tempering": "likelihood", "batch_size": 40}
    assert all(expected.items() <= chain.items() for chain in chains)


def test_an_ensemble_shares_its_frozen_weights(units):
    first, second = (compute._network(units("sampling")[0], "cpu", member=at) for at in (0, 1))
    assert torch.equal(first.fixed.weight, second.fixed.weight)
    assert not torch.equal(first.conv.weight, second.conv.weight)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"data": None}, "Give data too"),
        ({"datasets": "mnist"}, "did you mean 'data'"),
        ({"augment": "maybe"}, "true, false"),
        ({"epochs": 19}, "at least 20"),
        ({"prior_vars": "1,2"}, "one value"),
        ({"source": NETWORK.replace("nn.Dropout(0.1)", "nn.BatchNorm1d(144)")}, "GroupNorm"),
    ],
)
def test_what_cannot_run_is_refused_before_any_work(units, given, words):
    with pytest.raises(ValueError, match=words):
        units("sampling", **given)


def test_nothing_is_sent_to_a_cluster(units, monkeypatch):
    monkeypatch.setenv("COLDPAC_SCHEDULER", "unused")
    with pytest.raises(ValueError, match="Leave out the scheduler"):
        units("classification")
