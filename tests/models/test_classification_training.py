import copy
import math

import pytest
import torch
from torch import nn
from zoo import DEVICES

from coldpac_utils.models import classification_training as training
from coldpac_utils.models.classification_training import Recipe, flip_and_crop, train_classifier
from coldpac_utils.models.convolutional import image_classifier


def residual_case(device="cpu", **options):
    generator = torch.Generator().manual_seed(0)
    data = torch.randn(24, 3, 8, 8, generator=generator), torch.arange(24) % 10
    return image_classifier("wide_resnet", seed=0, width=1, **options).to(device), data


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()]).cpu()


@pytest.mark.parametrize(("name", "rate"), [("sgd", 0.5), ("adam", 1e-3)])
@pytest.mark.parametrize("device", DEVICES)
def test_training_is_the_plain_optimiser_with_the_recipes_schedule(device, name, rate):
    model, (x, y) = residual_case(dropout=0)
    expected = copy.deepcopy(model)
    scalars = [w for w in expected.parameters() if w.ndim == 0]
    others = [w for w in expected.parameters() if w.ndim]
    groups = [{"params": others, "lr": rate}, {"params": scalars, "lr": rate / 10}]
    optimiser = torch.optim.SGD(groups, momentum=0.9, weight_decay=5e-4)
    if name == "adam":
        optimiser = torch.optim.Adam(
            [{"params": g["params"], "lr": g["lr"]} for g in groups], weight_decay=5e-4
        )
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [3, 5])
    for _ in range(6):
        optimiser.zero_grad()
        nn.functional.cross_entropy(expected(x), y).backward()
        optimiser.step()
        schedule.step()
    start = flat(model)
    train_classifier(
        model.to(device), (x, y), Recipe(rate, 24, 6, drops=(0.5, 0.75), optimiser=name), seed=0
    )
    assert (flat(model) - flat(expected)).norm() < 0.01 * (flat(expected) - start).norm()


@pytest.mark.parametrize(("damaged", "name"), [(False, "sgd"), (True, "sgd"), (False, "adam")])
@pytest.mark.parametrize("device", DEVICES)
def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, damaged, name, device):
    recipe, path = (
        Recipe(0.01, 8, 4, drops=(0.5,), augment=True, mixed_precision=True, optimiser=name),
        tmp_path / "c",
    )
    (unbroken, data), (resumed, _) = residual_case(device), residual_case(device)
    state = torch.get_rng_state()
    losses = train_classifier(unbroken, data, recipe, seed=3)
    assert torch.equal(state, torch.get_rng_state())

    def interrupt(losses):
        if len(losses) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_classifier(
            residual_case(device)[0], data, recipe, seed=3, checkpoint=path, on_epoch=interrupt
        )
    if damaged:
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    epochs = []
    again = train_classifier(resumed, data, recipe, seed=3, checkpoint=path, on_epoch=epochs.append)
    assert len(epochs) == (4 if damaged else 2)
    slack = 0 if device == "cpu" else 1e-3  # a GPU sums in no fixed order
    assert again == pytest.approx(losses, rel=slack, abs=0)
    assert (flat(resumed) - flat(unbroken)).abs().max() <= slack


def test_training_stops_once_the_loss_is_not_finite():
    model, data = residual_case()
    losses = train_classifier(model, data, Recipe(1e9, 8, 50), seed=0)
    assert len(losses) < 50 and not math.isfinite(losses[-1])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("channels", "side", "shift"), [(1, 32, 4), (3, 10, 1)])
def test_augmentation_gives_every_flip_and_shift_and_nothing_else(device, channels, side, shift):
    torch.manual_seed(0)
    image = torch.randn(channels, side, side)
    padded, corners = nn.functional.pad(image, [shift] * 4), range(2 * shift + 1)
    crops = [padded[:, i : i + side, j : j + side] for i in corners for j in corners]
    expected = {tuple(c.flatten().tolist()) for crop in crops for c in (crop, crop.flip(2))}
    found = flip_and_crop(image.expand(2500, -1, -1, -1).to(device))
    assert set(map(tuple, found.flatten(1).tolist())) == expected


def test_fixup_starts_as_a_network_of_shortcuts_with_a_silent_head():
    model = image_classifier("wide_resnet", seed=0).eval()
    x = torch.randn(2, 64, 8, 8)
    assert torch.equal(model.blocks[1](x), x)
    assert not model(torch.randn(2, 3, 32, 32)).any()
    assert model.blocks[1].conv1.weight.std().item() == pytest.approx(
        math.sqrt(2 / 576 / 9), rel=0.02
    )


def test_the_rate_warms_up_in_equal_steps():
    recipe = Recipe(0.1, 8, 10, drops=(0.5,), warm_up=3)
    assert list(map(recipe.rate, range(6))) == pytest.approx([0.025, 0.05, 0.075, 0.1, 0.1, 0.01])


@pytest.mark.parametrize("device", DEVICES)
def test_a_clipped_step_is_no_longer_than_the_rate_times_the_limit(device):
    model, data = residual_case(device)
    start = flat(model)
    train_classifier(model, data, Recipe(0.5, 24, 1, weight_decay=0, clip=0.01), seed=0)
    assert (flat(model) - start).norm() == pytest.approx(0.005, rel=0.01)


def test_a_step_that_cannot_be_compiled_runs_as_it_is(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: lambda images: 1 / 0)
    model, data = residual_case()
    trainer = training._Trainer(model, *data, Recipe(0.1, 8, 1))
    with pytest.warns(UserWarning, match="without torch.compile"):
        trainer._compile(torch.arange(8))
    trainer.step(torch.arange(8))
    assert trainer.loss_sum == pytest.approx(math.log(10))
