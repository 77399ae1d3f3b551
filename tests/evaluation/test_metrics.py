import numpy as np
import pytest
import torch

import coldpac_utils as cp


@pytest.mark.parametrize(
    ("n", "classes", "labels_used"),
    [(200, 5, 5), (200, 2, 2), (50, 5, 2), (50, 5, 1), (2, 3, 3), (1, 3, 3)],
)
@pytest.mark.parametrize("bins", [1, 15])
def test_ece_is_top_label_for_any_number_of_labels(n, classes, labels_used, bins):
    rng = np.random.default_rng(0)
    probs, labels = rng.dirichlet(np.ones(classes), n), rng.integers(labels_used, size=n)
    gaps = (probs.argmax(1) == labels) - probs.max(1)
    expected = np.abs(np.bincount((probs.max(1) * bins).astype(int), gaps)).sum() / n
    assert cp.metrics.ece(torch.tensor(probs), labels, bins) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "expected"), [([0, 1, 0], 0), ([1, 0, 1], 1), ([0, 1, 1], 1 / 3)]
)
def test_ece_of_certain_predictions_is_their_error(labels, expected):
    assert cp.metrics.ece([[1, 0], [0, 1], [1, 0]], labels) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("probs", "labels", "message"),
    [
        ([[2.0, -1.0]], [0], "logits"),
        ([[0.2, 0.3]], [0], "logits"),
        ([[np.nan, 1]], [0], "probs holds NaN"),
        ([[0.5, 0.5]], [2], "labels must be"),
        ([[0.5, 0.5]], [0, 1], "1 rows but labels has 2"),
        ([], [], "non-empty"),
    ],
)
def test_bad_input_is_named(probs, labels, message):
    with pytest.raises(ValueError, match=message):
        cp.metrics.ece(probs, labels)
