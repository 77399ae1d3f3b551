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
