"""A count that is a slip is refused before any work, in a process with little memory and time."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource, torch
import coldpac_utils as cp
from coldpac_utils.experiments.parameters import validate

model, data = torch.nn.Linear(20, 2), (torch.randn(100, 20), torch.arange(100) % 2)
p = cp.fit(model, data)
wide = cp.fit(torch.nn.Linear(20, 2000), data, structure="isotropic", mc_samples=1)
[getattr(cp, name) for name in ("sweep", "certify", "diagnose", "hmc", "fit_for_bound", "metrics")]
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(0)[:2])) + 20,) * 2)

def refused(call, name, **values):
    try:
        eval(call, globals(), values)
    except ValueError as error:
        assert name in str(error) and ("at most" in str(error) or "limit" in str(error)), error
    else:
        raise AssertionError(call)

for n in (10**9, 1e12, 10**30):
    for call, name in [
        ("p.sample(n)", "count"),
        ("p.predict(data[0], draws=n)", "draws"),
        ("p.uncertainty(data[0], draws=n, predictive='linearised')", "draws"),
        ("cp.sweep(p, data, [1], n)", "draws"),
        ("cp.sweep(p, data, [1], max_draws=n)", "max_draws"),
        ("cp.sweep(p, data, [1], 'auto', max_draws=n)", "max_draws"),
        ("cp.sweep(p, data, range(1, int(n)))", "lams"),
        ("cp.diagnose(model, data, data, max_draws=n)", "max_draws"),
        ("cp.certify(p, data, prior_data=None, draws=n)", "draws"),
        ("cp.fit(model, data, mc_samples=n)", "mc_samples"),
        ("cp.metrics.ece([[1, 0]], [0], n)", "bins"),
        *((f"cp.fit_for_bound(model, data, {k}=n)", k) for k in ("epochs", "batch_size")),
        *((f"cp.hmc(model, data, [1], {k}=n)", k) for k in ("draws", "steps", "chains", "warm_up")),
        *((f"validate('classification', dict({k}=n))", k) for k in ("draws", "epochs", "width")),
    ]:
        refused(call, name, n=n)
refused("wide.sample(10**6)", "GB")
refused("cp.hmc(model, data, [1], chains=1, draws=10**5, steps=10**4)", "steps")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are set as Linux sets them")
def test_absurd_counts_are_refused_at_once():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
