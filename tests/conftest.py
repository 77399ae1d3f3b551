from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
from run_fixtures import assert_unbroken, folders, one_thread, synthetic, toy, unbroken  # noqa: F401


@pytest.fixture
def two_threads():
    """Lets work overlap on any machine. The mock records whether it did."""
    import torch

    if not torch.backends.openmp.is_available():
        pytest.skip("threads cannot share the cores without OpenMP")
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    target = "coldpac_utils.predictives.cpu.two_threads.ThreadPoolExecutor"
    with patch(target, side_effect=ThreadPoolExecutor) as pool:
        yield pool
    torch.set_num_threads(before)


@pytest.fixture(params=[True, False], ids=["intel", "other"])
def either_library(request):
    """The processor's maker decides between MKL and oneDNN."""
    from coldpac_utils.network import kernels

    kernels._prefers_onednn.cache_clear()
    with patch.object(kernels, "_is_intel", return_value=request.param):
        yield
    kernels._prefers_onednn.cache_clear()
