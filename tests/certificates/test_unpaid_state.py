"""The labels are coin flips, so any certificate below 0.5 here would be false."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset
from zoo import Custom

import coldpac_utils as cp

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:model.eval")

_GENERATOR = torch.Generator().manual_seed(0)
SAMPLE, OTHER = (
    (torch.randn(120, 6, generator=_GENERATOR), torch.randint(2, (120,), generator=_GENERATOR))
    for _ in range(2)
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained(model):
    optimiser = torch.optim.Adam([w for w in model.train().parameters() if w.requires_grad], 0.1)
    for _ in range(3):
        optimiser.zero_grad()
        F.cross_entropy(model(SAMPLE[0]), SAMPLE[1]).backward()
        optimiser.step()
    return model


def certify(model, prior_data, prior_mean="zero", **options):
    posterior = cp.fit(model, SAMPLE, structure="diagonal", prior_mean=prior_mean)
    return cp.certify(posterior, SAMPLE, prior_data=prior_data, draws=120, **options)


def headed(features, **parts):
    return Custom(lambda m, x: m.head(features(m, x)), head=nn.Linear(6, 2), **parts)


def frozen():
    return nn.Linear(6, 6).requires_grad_(False).eval()


class Memory:
    """A classifier that is not torch's, as one of scikit-learn's would be."""

    def __init__(self):
        self.labels = dict(zip(SAMPLE[0][:, 0].tolist(), SAMPLE[1].tolist(), strict=True))


def remembered(m, x):
    outputs = torch.zeros_like(x)
    for row, key in enumerate(x[:, 0].tolist()):
        outputs[row, m.memory.labels.get(key, 2)] = 1
    return outputs


TABLE = np.random.default_rng(0).normal(size=(6, 6)).astype("float32")
HIDDEN = {
    r"kept\[0\]\.weight": lambda: headed(lambda m, x: m.kept[0](x), kept=[frozen()]),
    r"kept\['w'\]": lambda: headed(lambda m, x: x @ m.kept["w"], kept={"w": torch.randn(6, 6)}),
    "TorchScript": lambda: headed(
        lambda m, x: m.body(x), body=torch.jit.freeze(torch.jit.script(frozen()))
    ),
    "closure": lambda: headed(lambda m, x, body=frozen(): body(x)),  # noqa: B008
    "from NumPy": lambda: headed(lambda m, x: x @ torch.from_numpy(TABLE)),
    "or a list": lambda: headed(lambda m, x: x - torch.tensor(m.means), means=TABLE[0].tolist()),
    "memory": lambda: headed(remembered, memory=Memory()),
    # Only one row of the sample takes the branch that reads it.
    r"rare\[0\]": lambda: headed(
        lambda m, x: x + 0 * m.rare[0] if (x == SAMPLE[0][77, 0].item()).any() else x,
        rare=[torch.randn(6)],
    ),
}


@pytest.mark.parametrize("place", HIDDEN)
def test_state_is_found_wherever_the_model_keeps_it(place):
    model = HIDDEN[place]()
    with pytest.raises(ValueError, match=f"KL does not pay for .*{place}"):
        certify(model, None)
    assert certify(model, OTHER).n == certify(model, None, data_free=True).n == 120


@pytest.mark.parametrize(
    "build",
    [
        lambda: headed(lambda m, x: x, spare=nn.Linear(6, 9)),
        lambda: headed(lambda m, x: [m.spare(x), x][1], spare=nn.Linear(6, 9)),
        lambda: headed(lambda m, x: x, losses=[torch.ones(2), *range(500)], curve=np.ones(9)),
        lambda: headed(lambda m, x: x[:, [5, 1, 2, 3, 4, 0]] * torch.tensor([[0.1], [-0.3]]).sum()),
        lambda: headed(lambda m, x: x * m.scale + torch.arange(6) / m.sizes[0], scale=2, sizes=[6]),
    ],
)
def test_unused_parts_records_and_settings_are_harmless(build):
    assert certify(trained(build()), None).bound > 0.5


def test_an_unused_head_is_harmless_beside_a_frozen_backbone():
    model = headed(lambda m, x: m.body(x), body=frozen(), spare=nn.Linear(6, 9))
    assert certify(trained(model), OTHER).bound > 0.5


class Adapted(nn.Module):
    """A frozen layer and a low-rank change, which `merge` adds into it."""

    def __init__(self, merges_in_eval):
        super().__init__()
        self.base, self.merges_in_eval, self.merged = frozen(), merges_in_eval, False
        self.down, self.up = nn.Linear(6, 2, bias=False), nn.Linear(2, 6, bias=False)

    def merge(self, merged=True):
        self.base.weight.data += (merged - self.merged) * (self.up.weight @ self.down.weight).data
        self.merged = merged

    def train(self, mode=True):
        if self.merges_in_eval:
            self.merge(not mode)
        return super().train(mode)

    def forward(self, x):
        return self.base(x) + (0 if self.merged else self.up(self.down(x)))


@pytest.mark.parametrize("from_start", [True, False])
@pytest.mark.parametrize("merged", ["by fit", "by the user's eval", "by hand", "never"])
def test_merged_adapters_are_refused(merged, from_start):
    model = nn.Sequential(Adapted(merged in ("by fit", "by the user's eval")), nn.Linear(6, 2))
    start = copy.deepcopy(model) if from_start else "zero"
    trained(model)
    if merged == "never":
        assert certify(model, OTHER, start).bound > 0.5
        return
    if merged != "by fit":
        model[0].merge()
    with pytest.raises(ValueError, match=r"merg|differ in 0\.base\.weight"):
        certify(model, OTHER, start)


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.cache = nn.Parameter(torch.randn(6, 2)), None

    def forward(self, x):
        if self.cache is None:
            self.cache = self.weight.detach().tanh()
        return x @ self.cache


@pytest.mark.parametrize("filled", [True, False])
def test_a_cache_of_the_trained_weights_is_refused(filled):
    model = Cached()
    if filled:
        model(SAMPLE[0])
    with pytest.raises(ValueError, match=r"never reads its .*weight|that it held"):
        certify(model, OTHER)


def test_a_model_that_learns_from_the_rows_that_it_sees_is_refused():
    def centred(m, x):
        if len(x) > 16:  # The probes of `fit` are too small to set it off.
            m.centre.copy_(x.mean(0))
        return x - m.centre

    with pytest.raises(ValueError, match="the rows that it saw"):
        certify(headed(centred, centre=torch.zeros(6)), OTHER)


def test_a_weight_that_some_rows_use_twice_is_drawn_for_both_uses():
    def run(m, x):
        return m.head(x) - F.linear(x, m.head.weight) * (x[:, :1] > 9) if x.max() > 9 else m.head(x)

    x = torch.cat([torch.zeros(16, 1), torch.full((984, 1), 10.0)])
    model = Custom(run, head=nn.Linear(1, 2, bias=False))
    model.head.weight.data.zero_()
    posterior = cp.fit(model, (x + 1, torch.ones(1000)), structure="diagonal")
    # Every output is exactly zero, so class 0 is always predicted.
    assert cp.certify(posterior, (x, torch.ones(1000)), prior_data=None, draws=1000).empirical == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda m: m.body.weight.data.mul_(2), r"body\.weight"),
        (lambda m: m.norm.running_mean.add_(1), r"norm\.running_mean"),
        (lambda m: m.kept[0].add_(1), r"what they compute.*kept\[0\]"),
        (lambda m: setattr(m, "scale", 3.0), "what they compute"),
    ],
)
def test_all_outside_the_kl_must_equal_the_prior_modules(change, named, tmp_path):
    parts = {"body": frozen(), "norm": nn.BatchNorm1d(6), "kept": [torch.ones(6)], "scale": 1.0}
    start = headed(lambda m, x: m.scale * m.norm(m.body(x)) + m.kept[0], **parts)
    model = copy.deepcopy(start)
    model.head.reset_parameters()
    model.losses = [torch.ones(3)]
    assert certify(model, OTHER, start).n == 120
    change(model)
    cp.fit(model, SAMPLE, prior_mean=start).save(tmp_path / "p")
    with pytest.raises(ValueError, match=f"prior_mean differ in {named}"):
        cp.certify(cp.load(tmp_path / "p", model), SAMPLE, prior_data=OTHER)


@pytest.mark.parametrize(
    "prior_data",
    [
        (OTHER[0], SAMPLE[0]),
        [OTHER[0].numpy(), SAMPLE[0].reshape(120, 2, 3).numpy()],
        TensorDataset(OTHER[0], SAMPLE[0]),
        (OTHER[0], SAMPLE[0][:50]),
        [OTHER, SAMPLE],
        [TensorDataset(*OTHER), TensorDataset(*SAMPLE)],
        (OTHER[0], OTHER[0], SAMPLE[0]),
    ],
)
def test_several_sets_of_inputs_are_not_taken_for_inputs_and_targets(prior_data):
    with pytest.raises(ValueError, match=r"one array: join several with torch\.cat"):
        certify(nn.Linear(6, 2), prior_data, "map")


def test_a_second_part_that_could_be_either_is_compared_too():
    x, others = SAMPLE[0][:, :1], OTHER[0][:, :1]
    posterior = cp.fit(nn.Linear(1, 2), (x, SAMPLE[1]), prior_mean="map")
    assert cp.certify(posterior, (x, SAMPLE[1]), prior_data=(others, OTHER[1]), draws=9).n == 120
    with pytest.raises(ValueError, match="looks like more inputs"):
        cp.certify(posterior, (x, SAMPLE[1]), prior_data=(others, x))
