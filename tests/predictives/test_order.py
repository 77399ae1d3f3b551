"""A row's prediction is the same alone, among other rows, in any order and at any batch size."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import coldpac_utils as cp

ORDER = torch.tensor([7, 3, 3, 11, 0, 7, 5])


def fitted(outputs, likelihood):
    """With this head, automatic draws share the trunk."""
    torch.manual_seed(0)
    trunk = [nn.Conv2d(1, 8, 3), nn.Tanh(), nn.AvgPool2d(7), nn.Flatten()]
    model = nn.Sequential(*trunk, nn.Linear(32, 4), nn.Tanh(), nn.Linear(4, outputs)).double()
    x, y = torch.randn(12, 1, 16, 16).double(), torch.arange(12) % 2
    return cp.fit(model, (x, y), likelihood, prior_var=1.0), x, y


def joined(prediction):
    return prediction if torch.is_tensor(prediction) else torch.cat(prediction, 1)


@pytest.mark.filterwarnings("ignore:After .* draws")
@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
@pytest.mark.parametrize(
    "task",
    [(1, "classification"), (3, "classification"), (30, "classification"), (1, "regression")],
)
def test_every_route_treats_a_row_alike_wherever_it_stands(task, predictive):
    posterior, x, y = fitted(*task)

    def routes(rows, batch_size):
        options = {"predictive": predictive, "batch_size": batch_size}
        yield joined(posterior.predict(x[rows], draws=6, **options))
        yield torch.tensor(posterior.uncertainty(x[rows], draws=6, **options).to_numpy())
        for draws in (4, "auto"):
            seen = []
            noted = {"noted": lambda p, _, seen=seen: seen.append(joined(p)) or 0}
            cp.sweep(
                posterior, (x[rows], y[rows]), [1], draws, max_draws=4, metrics=noted, **options
            )
            yield seen[-1]

    together = list(routes(torch.arange(12), None))
    for rows, batch_size in [(ORDER, 3), (ORDER[:1], None)]:
        for found, expected in zip(routes(rows, batch_size), together, strict=True):
            assert_close(found, expected[rows])
