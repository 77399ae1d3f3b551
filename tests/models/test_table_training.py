from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from coldpac_utils.models.mlp import mlp
from coldpac_utils.models.table_training import Schedule, mean_squared_error, train_on_table

SHORT = Schedule("adam", 1e-2, batch_size=8, epochs=3)


def noisy_line(rows, seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rows, 3, generator=generator)
    return x, x @ torch.tensor([1.0, -2.0, 0.5]) + 1 + torch.randn(rows, generator=generator)


def weights_after(schedule, *, init_seed=0, seed=0):
    model = mlp(3, seed=init_seed)
    train_on_table(model, noisy_line(30), schedule, seed=seed)
    return parameters_to_vector(model.parameters())


def test_a_linear_model_reaches_least_squares():
    x, y = noisy_line(50)
    model = mlp(3, hidden=(), seed=0)
    train_on_table(model, (x, y), Schedule("sgd", 0.2, batch_size=50, epochs=100), seed=0)
    expected = np.linalg.lstsq(np.c_[x.numpy(), np.ones(50)], y.numpy(), rcond=None)[0]
    assert parameters_to_vector(model.parameters()).tolist() == pytest.approx(expected, abs=1e-4)


def test_seeds_decide_the_weights_and_the_global_state_is_untouched():
    before = torch.get_rng_state()
    weights = weights_after(SHORT)
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(weights, weights_after(SHORT))
    assert not torch.equal(weights, weights_after(SHORT, seed=1))
    assert not torch.equal(weights, weights_after(SHORT, init_seed=1))


def test_early_stopping_keeps_the_best_epoch():
    train, held_out = noisy_line(30), noisy_line(200, seed=1)
    errors = []
    for epochs in range(1, 13):
        model = mlp(3, seed=0)
        train_on_table(model, train, replace(SHORT, epochs=epochs), seed=0)
        errors.append(mean_squared_error(model, held_out))

    model = mlp(3, seed=0)
    patient = replace(SHORT, epochs=12, patience=12)
    kept = train_on_table(model, train, patient, held_out=held_out, seed=0)
    assert 1 < kept == np.argmin(errors) + 1 < 12
    assert mean_squared_error(model, held_out) == min(errors)


def test_divergence_names_the_cure():
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        weights_after(Schedule("sgd", 1e3, batch_size=8, epochs=20))


def test_patience_needs_held_out_rows():
    with pytest.raises(ValueError, match="held-out"):
        weights_after(replace(SHORT, patience=2))


@pytest.mark.parametrize("change", [{"optimiser": "lbfgs"}, {"epochs": 0}, {"learning_rate": 0}])
def test_bad_schedules_are_refused(change):
    with pytest.raises(ValueError, match=r"optimiser|positive"):
        replace(SHORT, **change)
