import pytest
import torch

from coldpac_utils.models.features import Features, _deskewed, _edges

EVERYTHING = Features(True, 3, 1, 3, 8, True, 2, 2, 2, True)


def test_an_images_features_depend_on_no_other_image():
    images = torch.randint(256, (6, 3, 12, 12), generator=torch.Generator().manual_seed(0))
    images[0] = 0
    together = EVERYTHING(images)
    assert together.isfinite().all()
    assert torch.allclose(together, torch.cat([EVERYTHING(i[None]) for i in images]), atol=1e-4)


@pytest.mark.parametrize(
    ("across", "down", "direction"), [(1, 0, 0), (1, 1, 1), (0, 1, 2), (-1, 0, 4)]
)
def test_a_ramp_has_edges_in_its_own_direction_only(across, down, direction):
    steps = torch.arange(7.0)
    shares = _edges((across * steps + down * steps[:, None])[None, None], 8, True, False)[
        0, :, 3, 3
    ]
    assert (shares > 1e-4).nonzero().flatten().tolist() == [direction]


def test_deskewing_stands_a_slanted_stroke_upright_in_the_middle():
    image = torch.zeros(1, 1, 21, 21)
    image[0, 0, torch.arange(3, 14), torch.arange(2, 13)] = 1
    upright = _deskewed(image)[0, 0]
    assert upright[:, 9:12].sum() > 0.99 * upright.sum() > 10
