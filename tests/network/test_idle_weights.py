"""Random weights that the output never reads."""

import pytest
import torch
from texts import distilbert, loader, sentences, with_lora
from torch import nn
from zoo import Custom, case

import coldpac_utils as cp

ROUTES = {
    "fit": cp.fit,
    "fit_for_bound": cp.fit_for_bound,
    "hmc": lambda model, data: cp.hmc(model, data, [1.0]),
    "diagnose": lambda model, data: cp.diagnose(model, data, loader(sentences(40)[10:])),
}


@pytest.mark.parametrize("idle", ["merge_adapter", "disable_adapter_layers"])
@pytest.mark.parametrize("route", ROUTES)
def test_adapters_that_are_not_read_are_refused_by_name(route, idle):
    model = with_lora(distilbert(1))
    getattr(model, idle)()
    for name, weight in model.named_parameters():
        weight.requires_grad_("lora_" in name)
    with pytest.raises(ValueError, match=r"never reads .*q_lin\.lora_A.* no uncertainty"):
        ROUTES[route](model, loader(sentences(10)))


def test_a_spare_layer_is_refused_alone_and_not_beside_one_that_is_read():
    model, x, y = case("unused")
    with pytest.raises(ValueError, match=r"never reads its random weights \(a\.weight, a\.bias\)"):
        cp.fit(model, (x, y), subset="a.*")
    assert cp.fit(model, (x, y)).uncertainty(x).epistemic.min() > 0


def test_an_adapter_that_eval_merges_is_refused_beside_a_head_too():
    class Merging(Custom):
        def train(self, mode=True):
            if mode != self.training:
                self.base.data += self.change.data * (-1 if mode else 1)
            return super().train(mode)

    base, change = nn.Parameter(torch.eye(4), False), nn.Parameter(torch.randn(4, 4))
    parts = {"base": base, "change": change, "head": nn.Linear(4, 3)}
    model = Merging(lambda m, x: m.head(x @ (m.base + m.training * m.change)), **parts)
    with pytest.raises(ValueError, match=r"eval\(\) computes base from the random weights"):
        cp.fit(model, (torch.randn(9, 4), torch.arange(9) % 3))


def test_weights_that_one_late_row_reads_or_that_rounding_hides_are_not_idle():
    x = torch.zeros(100, 1)
    x[-1] = 1
    assert cp.fit(nn.Linear(1, 1, bias=False), (x, x), "regression").curvature_trace() == 1
    model = Custom(lambda m, x: x + 1e6 + m.shift, shift=nn.Parameter(torch.zeros(1)))
    assert cp.fit(model, (x, x), "regression").curvature_trace() == 100
