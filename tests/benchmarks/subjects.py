"""The trained networks and data that both sides are timed on."""

from functools import cache
from types import SimpleNamespace

import torch

from coldpac_utils.data import Scaler, load_images, load_table
from coldpac_utils.files import store_folder
from coldpac_utils.models.classification_training import Recipe, train_classifier
from coldpac_utils.models.convolutional import image_classifier
from coldpac_utils.models.mlp import mlp
from coldpac_utils.models.table_training import Schedule, train_on_table


@cache
def fashion():
    """The CNN after two brisk epochs. Model and data have torch's default memory layout."""
    images = load_images("fashion_mnist")

    def pair(x, y):
        return (torch.tensor(x).reshape(-1, 1, 28, 28) / 255 - 0.29) / 0.35, torch.tensor(y)

    train = pair(images.x_train[:54_000], images.y_train[:54_000])
    trained, model = (image_classifier("cnn", seed=0) for _ in range(2))
    kept = store_folder() / "benchmark-cnn"  # later runs resume from the last epoch
    train_classifier(trained, train, Recipe(1e-2, 40, epochs=2), seed=0, checkpoint=kept)
    model.load_state_dict(trained.state_dict())
    return SimpleNamespace(
        model=model.eval(),
        likelihood="classification",
        train=train,
        held_out=pair(images.x_train[54_000:], images.y_train[54_000:]),
        test=pair(images.x_test, images.y_test),
    )


@cache
def diamonds():
    table = load_table("diamonds")
    order = torch.randperm(len(table.y), generator=torch.Generator().manual_seed(0))
    x, y = (
        torch.tensor(Scaler.standard(values[order[:9788]])(values)).float()[order]
        for values in (table.x, table.y[:, None])
    )
    model, train = mlp(9, seed=0), (x[:9788], y[:9788])
    train_on_table(model, train, Schedule("adam", 1e-3, 40, epochs=3), seed=0)
    return SimpleNamespace(
        model=model, likelihood="regression", train=train, test=(x[-10_788:], y[-10_788:])
    )


def head(data, count):
    return data[0][:count], data[1][:count]
