"""Calls leave the user's process as they found it, from one thread or from many."""

import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset
from zoo import Custom, case

import coldpac_utils as cp
from coldpac_utils.guest import silenced

FIRST_CALLS = """
import logging, random, sys, warnings
import numpy as np, torch
b = torch.backends
switches = [b, b.cudnn, b.cuda.matmul, b.cudnn.conv, b.mkldnn.matmul, b.mkldnn.conv, b.mkldnn.rnn]

def settings():
    return {
        "filters": list(warnings.filters),
        "logging": (list(logging.root.handlers), logging.root.level),
        "precision": [switch.fp32_precision for switch in switches],
        "kernels": (b.cuda.flash_sdp_enabled(), b.mha.get_fastpath_enabled(), b.mkldnn.enabled),
        "generators": (random.getstate(), np.random.get_state()[1].tolist(),
                       np.random.get_state()[2], torch.get_rng_state().tolist()),
    }

class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return 20
    def __getitem__(self, row):
        return data[0][row] + random.random() + np.random.rand() + torch.rand(1), data[1][row]

model, data = torch.nn.Linear(4, 2), (torch.randn(20, 4), torch.arange(20) % 2)
seen = set()
model.register_forward_hook(lambda *_: seen.update(s.fp32_precision for s in switches[4:]))
b.fp32_precision, b.mkldnn.conv.fp32_precision = "tf32", "bf16"
before = settings()
import coldpac_utils as cp
posterior = cp.fit(model, Augmented())
cp.sweep(posterior, data, [1], draws=4)
cp.certify(posterior, data, prior_data=None, draws=20)
cp.load_predictor(sys.argv[1])
changed = [name for name, value in settings().items() if value != before[name]]
assert not changed, changed
assert seen == {"ieee"}, seen
b.fp32_precision = "ieee"  # What followed the main switch must still follow it.
assert [s.fp32_precision for s in switches[4:]] == ["ieee", "bf16", "ieee"]
"""


def test_the_first_calls_of_a_process_leave_its_settings_as_they_were():
    predictor = Path(__file__).parent / "publishing" / "predictor-v1"
    done = subprocess.run([sys.executable, "-c", FIRST_CALLS, predictor], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


class Jittered(Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row] + 0.1 * torch.randn_like(self.x[row]), self.y[row]


@pytest.fixture
def eager_switching():
    """Makes Python change threads often, so that a race has many chances to show."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("eager_switching")
def test_threads_get_the_same_results_and_do_not_disturb_a_bystander():
    model, x, y = case("cnn", n=20, dtype=torch.float32)
    inner, tokens, _ = case("attention", n=20, dtype=torch.float32)
    wide = cp.fit(nn.Sequential(inner, nn.Linear(3, 30)), (tokens, y))
    shared = cp.fit(model, (x, y))

    def work():
        posterior = cp.fit(model, DataLoader(Jittered(x, y), 8, shuffle=True))
        return (
            cp.sweep(posterior, (x, y), [1], "auto", max_draws=4).nll[0],
            cp.certify(posterior, (x, y), prior_data=None, draws=20).bound,
            shared.predict(x, draws=2).tolist(),
            wide.predict(tokens, draws=1, predictive="linearised").tolist(),
        )

    expected, filters = work(), list(warnings.filters)
    unrelated, done, drawn = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), threading.Event(), []
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()

    def draw():
        return torch.rand(1).item(), np.random.rand(), random.random()

    def bystander():
        while not done.wait(0.002):
            assert isinstance(unrelated(torch.ones(4)), torch.Tensor)
            assert torch.backends.cuda.flash_sdp_enabled() and torch.backends.cudnn.allow_tf32
            assert torch.backends.mha.get_fastpath_enabled()
            drawn.append(draw())

    with ThreadPoolExecutor(4) as pool:
        watching, results = pool.submit(bystander), [pool.submit(work) for _ in range(6)]
        try:
            assert [result.result() for result in results] == [expected] * 6
        finally:
            done.set()
        watching.result()
    assert warnings.filters == filters
    torch.set_rng_state(states[0]), np.random.set_state(states[1]), random.setstate(states[2])
    assert drawn and drawn == [draw() for _ in drawn]


def test_full_precision_lasts_until_the_last_thread_leaves():
    _, x, y = case("mlp", dtype=torch.float32)
    switch, seen = torch.backends.mkldnn.matmul, set()
    inside, resume = threading.Event(), threading.Event()

    def run(m, x):
        inside.set()
        resume.wait(60)
        seen.add(switch.fp32_precision)
        return m.f(x)

    before, switch.fp32_precision = switch.fp32_precision, "bf16"
    try:
        with ThreadPoolExecutor(1) as pool:
            slow = pool.submit(cp.fit, Custom(run, f=nn.Linear(4, 3)), (x, y))
            inside.wait(60)
            cp.fit(nn.Linear(4, 3), (x, y))
            resume.set()
            slow.result()
        assert (seen, switch.fp32_precision) == ({"ieee"}, "bf16")
    finally:
        switch.fp32_precision = before


def test_silence_holds_for_one_thread_only():
    with pytest.warns(UserWarning) as caught, silenced(), ThreadPoolExecutor(1) as pool:
        warnings.warn("ours", stacklevel=1)
        pool.submit(warnings.warn, "theirs").result()
    assert [str(warning.message) for warning in caught] == ["theirs"]
