import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from coldpac_utils.evaluation.calibration import reliability, temperature_scaler
from coldpac_utils.evaluation.metrics import ece


def miscalibrated(classes, temperature, rows=2000):
    """Logits that are calibrated once divided by the temperature, and labels drawn from that."""
    rng = np.random.default_rng(0)
    true = 2 * rng.normal(size=(rows, classes))
    return temperature * true, (true + rng.gumbel(size=true.shape)).argmax(1)


@pytest.mark.parametrize(("classes", "truth"), [(10, 0.5), (10, 3.0), (100, 2.0)])
def test_the_temperature_minimises_the_nll(classes, truth):
    logits, labels = miscalibrated(classes, truth)

    def nll(temperature):
        return -log_softmax(logits / temperature, axis=1)[np.arange(len(labels)), labels].mean()

    best = minimize_scalar(nll, bounds=(0.05, 20), method="bounded").x
    rescale, temperature = temperature_scaler(softmax(logits, axis=1), labels)
    assert temperature == pytest.approx(best, rel=2e-3)
    assert temperature == pytest.approx(truth, rel=0.1)
    expected = softmax(logits / temperature, axis=1)
    np.testing.assert_allclose(rescale(softmax(logits, axis=1)), expected, atol=1e-12)


def test_reliability_by_hand():
    probs = np.array([[1.0, 0.0], [0.05, 0.95], [0.55, 0.45]])
    table = reliability(probs, np.array([0, 0, 0]), bins=10)
    expected = {"bin": [5, 9], "confidence": [0.55, 0.975], "accuracy": [1, 0.5], "count": [1, 2]}
    assert table.to_dict("list") == expected


def test_the_bins_add_up_to_netcals_ece():
    logits, labels = miscalibrated(10, 2.0)
    table = reliability(softmax(logits, axis=1), labels)
    gap = np.average((table.confidence - table.accuracy).abs(), weights=table["count"])
    assert gap == pytest.approx(ece(softmax(logits, axis=1), labels), abs=1e-12)


def test_an_absent_class_prints_nothing_and_moves_no_temperature(capsys):
    generator = np.random.default_rng(0)
    labels = generator.integers(3, size=200)
    logits = 3 * (generator.normal(size=(200, 5)) + np.eye(5)[labels])
    best = minimize_scalar(
        lambda t: -log_softmax(logits / t, axis=1)[range(200), labels].mean(), bounds=(0.1, 20)
    )
    _, temperature = temperature_scaler(softmax(logits, axis=1), labels)
    assert temperature == pytest.approx(best.x, rel=1e-3)
    assert capsys.readouterr().out == ""
