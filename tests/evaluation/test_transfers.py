import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from zoo import DEVICES, case

import coldpac_utils as cp


class Transfers(TorchDispatchMode):
    """Counts copies between devices, and reads of a tensor as a Python number."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, torch.Tensor)]
        crosses = len({tensor.device for tensor in tensors if tensor.ndim}) > 1
        self.count += crosses or func is torch.ops.aten._local_scalar_dense.default
        return result


def transfers(work, *args, **options):
    with Transfers() as seen:
        work(*args, **options)
    return seen.count


@pytest.fixture(params=DEVICES)
def fitted(request):
    model, x, y = case("cnn", n=40, dtype=torch.float32, device=request.param)
    return cp.fit(model, (x, y), structure="kfac", prior_var=0.5), (x, y)


@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
def test_a_sweep_makes_no_transfer_per_draw(fitted, predictive):
    few, many = (transfers(cp.sweep, *fitted, [1], draws, predictive) for draws in (16, 160))
    assert 0 < many <= few


def test_a_certificate_makes_no_transfer_per_draw(fitted):
    few, many = (transfers(cp.certify, *fitted, prior_data=None, draws=n) for n in (400, 4000))
    assert 0 < many <= few
