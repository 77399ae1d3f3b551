"""Chains whose truth is known, because they are simulated."""

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from torch import nn

import coldpac_utils as cp

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")
DATA = torch.randn(40, 1, generator=torch.Generator().manual_seed(0)), torch.zeros(40, 2)


def verdicts(draws, data=DATA):
    """What the training rows say, and what a sweep says by itself."""
    model = nn.Linear(data[0].shape[1], 2, bias=False)
    judged = cp.from_samples(model, {1: draws}, "regression", data=data).diagnostics
    swept = cp.sweep(cp.from_samples(model, {1: draws}, "regression"), data, [1])
    return {bool(judged.mixed[0]), bool(swept.mixed[0])}


def noise(chains, draws, size=2):
    return np.random.default_rng(0).normal(size=(chains, draws, size))


@pytest.mark.parametrize("shape", [(1, 5), (1, 60), (2, 7), (4, 20), (500, 1), (500, 3), (100, 30)])
def test_short_chains_are_too_little_evidence_however_many_and_however_good(shape):
    assert verdicts(noise(*shape)) == {False}


@pytest.mark.parametrize("shape", [(1, 300), (2, 200), (20, 100)])
def test_long_independent_chains_have_mixed(shape):
    assert verdicts(noise(*shape)) == {True}


def test_many_chains_that_each_remember_their_start_have_not():
    slow = lfilter([1], [1, -0.9], noise(30, 600), axis=1)[:, 100:]  # Each is worth 26 draws.
    assert verdicts(slow) == {False}


@pytest.mark.parametrize("chains", [2, 100])
@pytest.mark.parametrize("output", [0, 1])
def test_one_chain_in_a_mode_of_the_same_likelihood_is_enough_to_fail(chains, output):
    draws = noise(chains, 100)
    draws[..., output] += 10
    assert verdicts(draws) == {True}
    draws[0, :, output] *= -1
    assert verdicts(draws) == {False}


def test_modes_that_differ_on_one_example_are_told_apart():
    draws, data = 0.1 * noise(2, 200, 80), (torch.eye(40), torch.zeros(40, 2))
    draws[..., 1] += [[3], [-3]]
    assert verdicts(draws, data) == {False}


@pytest.mark.filterwarnings("error")
def test_an_ensemble_is_not_called_mixed_and_gets_no_warning():
    assert verdicts(noise(1, 5)[0]) == {False}
