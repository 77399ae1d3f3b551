"""A reader's images and network, written as people write them."""

import numpy as np
from sklearn.datasets import load_digits

# `view` needs the usual layout. The frozen layer and the dropout are there to be handled too.
NETWORK = """from torch import nn

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.fixed = nn.Conv2d(1, 1, 1).requires_grad_(False)
        self.conv, self.drop = nn.Conv2d(1, 4, 3), nn.Dropout(0.1)
        self.head = nn.Linear(144, classes)

    def forward(self, x):
        x = self.conv(x + self.fixed(x) / 10).relu()
        return self.head(self.drop(x.view(x.size(0), -1)))

def build(classes):
    return Net(classes)
"""


def write_own_files(folder, network=NETWORK):
    """Returns the parameters `data` and `network`: 400 and 137 images of three digits."""
    digits = load_digits(n_class=3)
    x, y = digits.images / 16, np.array(["zero", "one", "two"])[digits.target]
    np.savez(
        folder / "my data.npz", x_train=x[:400], y_train=y[:400], x_test=x[400:], y_test=y[400:]
    )
    (folder / "mine.py").write_text(network)
    return {"data": str(folder / "my data.npz"), "network": f"{folder / 'mine.py'}:build"}
