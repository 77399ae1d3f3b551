from itertools import islice

import pytest
import torch
from zoo import DEVICES

from coldpac_utils.weights import noise
from coldpac_utils.weights.noise import stream


@pytest.mark.parametrize("device", DEVICES)
def test_the_noise_is_the_seeds_stream_however_many_rows_come_at_once(device):
    like = torch.zeros(1, device=device)
    generator = stream(1, "weights", device)
    expected = torch.stack([like.new_empty(2000).normal_(generator=generator) for _ in range(6)])
    for rows in (1, 3):
        batches = noise.normal_batches(1, "weights", (rows, 2000), like)
        assert torch.equal(torch.cat(list(islice(batches, 6 // rows))), expected)
