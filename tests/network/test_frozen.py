"""What depends on no random weight runs once, and the results are those of the whole network."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import Custom, curvature, gauss_newton, outputs_at

import coldpac_utils as cp

ROWS = 300
SEEN = []  # Copies of a model share it.


class Trunk(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 30), nn.Tanh(), nn.Linear(30, 4))
        self.requires_grad_(False)

    def forward(self, x):
        SEEN.append(len(x))
        return super().forward(x)


def adapted(m, x):
    h = m.trunk(x)
    return m.head((m.frozen(h) + m.a(h)).tanh().mean(1))


def branching(m, x):
    h = m.trunk(x)
    return m.head(m.a(h) if x.max() < 3 else m.a(h.clone()).clone())


def overwritten(m, x):
    h = m.trunk(x)
    h += m.a(x)
    return m.head(h.relu_())


# name: (forward, the shape of an input)
CUT = {
    "head": (lambda m, x: m.head(m.a(m.trunk(x)).tanh()), (4,)),
    "residual head": (lambda m, x: m.head((h := m.trunk(x)) + m.a(h).relu()), (4,)),
    "beside the inputs": (lambda m, x: m.head(m.trunk(x) * m.a(x)), (4,)),
    "adapter": (adapted, (3, 4)),
    "branching": (branching, (4,)),
    "overwritten": (overwritten, (4,)),
}
UNCUT = {"above a random layer": (lambda m, x: m.head(m.trunk(m.a(x))), (4,))}


def problem(name, rows=ROWS):
    run, shape = (CUT | UNCUT)[name]
    torch.manual_seed(0)
    frozen = nn.Linear(4, 4).requires_grad_(False)
    model = Custom(run, trunk=Trunk(), frozen=frozen, a=nn.Linear(4, 4), head=nn.Linear(4, 3))
    x = torch.randn(rows, *shape).double().clamp(max=2)
    x[-1] = 4  # No probe has this row.
    return model.double(), x, torch.arange(rows) % 3


@pytest.mark.parametrize("name", CUT | UNCUT)
def test_results_are_those_of_the_whole_network(name):
    model, x, y = problem(name, 20)
    posterior = cp.fit(model, (x, y), structure="diagonal", prior_var=1.0, batch_size=6)
    assert_close(curvature(posterior).diag(), gauss_newton(model, x).diag())
    draws = torch.stack([outputs_at(model, w, x).softmax(1) for w in posterior.sample(3)])
    assert_close(posterior.predict(x, draws=3, batch_size=6), draws.mean(0))


CALLS = {
    "fit": lambda p, data: cp.fit(p.network.model, data),
    "sampled": lambda p, data: cp.sweep(p, data, [1, 10, 100], 5),
    "automatic": lambda p, data: cp.sweep(p, data, [1, 10], "auto", max_draws=8),
    "linearised": lambda p, data: cp.sweep(p, data, [1, 10, 100], 5, "linearised"),
    "uncertainty": lambda p, data: p.uncertainty(data[0], draws=5),
    "certify": lambda p, data: cp.certify(
        p, data, prior_data=None, data_free=True, draws=3 * ROWS, lams=[1, 10]
    ),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("name", ["head", "adapter"])
def test_a_frozen_trunk_sees_the_data_once(name, call):
    model, x, y = problem(name)
    posterior = cp.fit(model, (x, y))
    SEEN.clear()
    CALLS[call](posterior, (x, y))
    assert [rows for rows in SEEN if rows > 32] == [ROWS]  # The smaller batches are probes.
    assert sum(SEEN) < 2 * ROWS


def test_a_lone_layer_with_a_frozen_bias_keeps_its_kronecker_factors():
    torch.manual_seed(0)
    layer, data = nn.Linear(4, 3).double(), (torch.randn(20, 4).double(), torch.arange(20) % 3)
    layer.bias.requires_grad_(False)
    alone, wrapped = (curvature(cp.fit(model, data)) for model in (layer, nn.Sequential(layer)))
    assert_close(alone, wrapped)
    assert not torch.equal(alone, alone.diag().diag())
