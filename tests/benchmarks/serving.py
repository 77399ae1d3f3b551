"""One row through a last-layer posterior, counted in plain forward passes."""

import statistics
import time

import torch

import coldpac_utils as cp
from coldpac_utils.models.pretrained import library


def seconds(call, x):
    start = time.perf_counter()
    call(x)
    return time.perf_counter() - start


@torch.no_grad()
def serving_rows(rounds=101):
    """Its time does not depend on the values, so the images are noise."""
    torch.manual_seed(0)
    model = library("timm").create_model("resnet18.a1_in1k", pretrained=True, num_classes=10).eval()
    x = torch.randn(32, 3, 224, 224)
    posterior = cp.fit(model, (x, torch.arange(32) % 10), subset="last_layer")
    calls = {"The model": model, "Exported": posterior.export(100), "predict": posterior.predict}
    for call in calls.values():
        call(x[:1])
    # The three take turns, so that a slow spell of the machine hits them all.
    times = [[seconds(call, x[at % 32, None]) for call in calls.values()] for at in range(rounds)]
    for at, name in enumerate(calls):
        yield {
            "call": name,
            "seconds": statistics.median(each[at] for each in times),
            "passes": statistics.median(each[at] / each[0] for each in times),
        }
