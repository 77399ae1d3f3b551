import numpy as np
import pytest

from coldpac_utils import data
from coldpac_utils.data.own_images import read_own_images

RNG = np.random.RandomState(0)
X, Y = RNG.randint(256, size=(70, 6, 7, 3), dtype=np.uint8), np.arange(70) % 3


@pytest.fixture
def saved(tmp_path):
    def save(x=X, y=Y, write=np.savez, **changes):
        arrays = {"x_train": x[:50], "y_train": y[:50], "x_test": x[50:], "y_test": y[50:]}
        write(tmp_path / "a.npz", **{k: v for k, v in (arrays | changes).items() if v is not None})
        return tmp_path / "a.npz"

    return save


def test_the_clean_file_is_found_under_a_name_made_from_its_values(saved):
    images = read_own_images(saved())
    assert np.array_equal(images.x_test, X[50:]) and np.array_equal(images.y_train, Y[:50])
    assert data.load_images(images.name) is images and data.is_local(images.name)
    assert data.identify(images.name) == (images.fingerprint, "")
    changed = X.copy()
    changed[69, 0, 0, 0] ^= 1
    assert read_own_images(saved(changed)).name != images.name


@pytest.mark.parametrize(
    "form",
    [
        {"x": X.transpose(0, 3, 1, 2)},
        {"x": X / 255},
        {"x": (X / 255).astype(np.float32)},
        {"x": (X / 255).astype(np.float16)},
        {"x": X.astype(float)},
        {"x": np.asfortranarray(X.astype(np.int64))},
        {"y": Y[:, None].astype(np.uint8)},
        {"y": Y + 1.0},
        {"y": np.eye(3)[Y]},
        {"y": np.array(["ant", "bee", "cat"])[Y]},
        {"write": np.savez_compressed},
        {"x_train": None, "X_train": X[:50], "x_val": X[:3]},
    ],
    ids=lambda form: next(iter(form)),
)
def test_a_file_as_people_save_it_is_the_clean_one(saved, form):
    assert read_own_images(saved(**form)).name == read_own_images(saved()).name


def test_grey_images_need_no_axis_of_channels(saved):
    forms = X[..., 0], X[..., :1], X[:, None, :, :, 0]
    assert len({read_own_images(saved(x)).name for x in forms}) == 1


@pytest.mark.parametrize("x", [RNG.randn(*X.shape), RNG.rand(*X.shape), X.astype(np.uint16) * 200])
def test_finer_pixels_are_not_rounded_to_bytes(saved, x):
    assert np.array_equal(read_own_images(saved(x)).x_train, x[:50].astype(np.float32))


def test_a_chance_repeat_is_kept(saved):
    x = X.copy()
    x[3] = x[0]
    assert np.array_equal(read_own_images(saved(x)).x_train, x[:50])


@pytest.mark.parametrize("shape", [(9, 9, 30), (20, 20, 6), (12, 16, 6)])
def test_many_bands_may_come_first_or_last(saved, shape):
    x = RNG.rand(70, *shape)
    for form in (x, x.transpose(0, 3, 1, 2)):
        assert read_own_images(saved(form)).x_train.shape[1:] == shape


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"x_test": None, "pictures": X}, "lacks x_test, and has .*pictures"),
        ({"y": Y.astype(object)}, "cannot be read.*astype"),
        ({"x": X.reshape(70, -1)}, "Reshape them"),
        ({"x_test": X[50:, :5]}, "one size"),
        ({"x_test": X[50:] / 255}, "one scale"),
        ({"x": 0 * X}, "must vary"),
        ({"x": np.where(X == 7, np.nan, X)}, "NaN"),
        ({"y_train": Y[:49]}, r"shape \(49,\), and there are 50"),
        ({"y": np.ones((70, 3))}, "single 1"),
        ({"y": Y / 2}, "fractions"),
        ({"y": 0 * Y}, "at least two classes"),
        ({"y": Y - 1}, "no label"),
        ({"y_test": Y[50:] + 1}, "such as 3"),
        ({"x_test": X[:20]}, "0 training and 20 test images repeat"),
        ({"x_train": X[:50] / 127.5 - 1, "x_test": X[50:] / 255}, "one scale"),
        ({"x_test": X[50:55], "y_test": Y[50:55]}, "at least 40 and 10"),
    ],
)
def test_a_bad_file_is_refused_with_its_cure(saved, form, words):
    with pytest.raises(ValueError, match=f"a.npz: .*{words}"):
        read_own_images(saved(**form))


@pytest.mark.parametrize("kept", [None, 0, 300])
def test_a_missing_or_truncated_file_is_refused(saved, kept):
    path = saved()
    path.unlink() if kept is None else path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="no file" if kept is None else "cannot be read"):
        read_own_images(path)
