from itertools import islice

import pytest
import torch
from zoo import DEVICES

from coldpac_utils.weights import noise
from coldpac_utils.weights.noise import stream


@pytest.mark.parametrize("device", DEVICES)
def test_each_reader_gets_the_seeds_stream_though_only_its_start_is_kept(device, monkeypatch):
    monkeypatch.setattr(noise, "_KEPT_BYTES", 70_000)
    like = torch.zeros(1, device=device)
    shared = noise.SharedNoise("weights", (2, 2000), like)
    for seed in (0, 1, 0):
        generator = stream(seed, "weights", device)
        rows = [like.new_empty(2000).normal_(generator=generator) for _ in range(16)]
        readers = zip(shared.batches(seed), shared.batches(seed), strict=True)
        for batches in zip(*islice(readers, 8), strict=True):
            assert torch.equal(torch.cat(batches), torch.stack(rows))
    assert 0 < sum(kept.nbytes for kept, _ in shared._kept.values()) <= 2 * 70_000
