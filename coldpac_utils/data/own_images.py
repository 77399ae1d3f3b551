"""A reader's own images, from an .npz file in any of the usual layouts."""

import hashlib
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from coldpac_utils.data.images import ARRAYS, IMAGES, OWN_IMAGES, Images, assembled

FEWEST_TRAIN, FEWEST_TEST = 40, 10
_MOST_REPEATS = 0.01  # More than this share are copies, and no longer chance.
_OTHER_SCALE = 1.8  # Pixels from −1 to 1 spread twice as far as those from 0 to 1.
_SAVE = "np.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)"
_COLOURS = 4  # No picture has more channels than red, green, blue and alpha.


def read_own_images(path: Path) -> Images:
    """Check a file, and let `load_images` find its images under a name made from their values."""
    if not path.is_file():
        raise ValueError(f"data names no file: {path}. Give an .npz file, or {', '.join(IMAGES)}")
    try:
        x_train, y_train, x_test, y_test = _arrays(path)
        x = _pixels(_channels_last("x_train", x_train), _channels_last("x_test", x_test))
        y = _classes(_labels("y_train", y_train, len(x[0])), _labels("y_test", y_test, len(x[1])))
        _check_enough_distinct(*x)
    except ValueError as error:
        raise ValueError(f"data {path}: {error}") from error
    images = assembled(None, [x[0], y[0], x[1], y[1]], "")
    OWN_IMAGES[images.name] = images
    return images


def _arrays(path: Path) -> list[np.ndarray]:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            keys = {key.lower(): key for key in file}
            arrays = {name: file[keys[name]] for name in ARRAYS if name in keys}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"it cannot be read ({error}). Save it with {_SAVE}. Labels of dtype object need "
            ".astype(str) first."
        ) from error
    if missing := [name for name in ARRAYS if name not in arrays]:
        has = ", ".join(keys.values()) or "nothing"
        raise ValueError(f"it lacks {', '.join(missing)}, and has {has}. Save it with {_SAVE}.")
    return list(arrays.values())


def _channels_last(name: str, x: np.ndarray) -> np.ndarray:
    if x.ndim not in (3, 4) or x.dtype.kind not in "buif" or not x.size:
        raise ValueError(
            f"{name} is {x.dtype} of shape {x.shape}. It must hold images as numbers: "
            "N × H × W, N × H × W × C or N × C × H × W. Reshape them if they are flat."
        )
    if x.ndim == 3:
        return x[..., None]
    _, first, middle, last = x.shape
    channels_first = first < last
    if min(first, last) > _COLOURS and middle in (first, last):  # A square has many bands.
        channels_first = first != middle
    return x.transpose(0, 2, 3, 1) if channels_first else x


def _pixels(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    """Bytes if they hold the values exactly, so that every way to save a picture has one key."""
    if train.shape[1:] != test.shape[1:]:
        raise ValueError(
            f"the training images are {train.shape[1:]} and the test images {test.shape[1:]}. "
            "Give them one size."
        )
    spans = [(float(x.min()), float(x.max())) for x in (train, test)]
    if not np.isfinite(spans).all():
        raise ValueError("some pixels are NaN or infinite. Fill them in, or drop those images.")
    widths = sorted(high - low for low, high in spans)
    deviations = sorted(x[:: len(x) // 200 + 1].std(dtype=float) for x in (train, test))
    # Few test images may miss the extremes, or vary little, but hardly both.
    if not widths[0] or all(large > _OTHER_SCALE * small for small, large in (widths, deviations)):
        raise ValueError(
            f"the training pixels span {spans[0]} and the test pixels {spans[1]}. They must vary, "
            "and be on one scale."
        )
    scale = 255 if np.max(spans) <= 1 else 1
    if np.min(spans) >= 0 and np.max(spans) <= 255:
        levels = [_as_bytes(x, scale) for x in (train, test)]
        if levels[0] is not None and levels[1] is not None:
            return [levels[0], levels[1]]
    return [x.astype(np.float32) for x in (train, test)]


def _as_bytes(x: np.ndarray, scale: int) -> np.ndarray | None:
    if x.dtype.kind != "f":
        return x.astype(np.uint8) * np.uint8(scale)
    scaled = x.astype(np.float32) * scale
    levels = np.rint(scaled)
    rounding = 255 * max(np.finfo(x.dtype).eps, np.finfo(np.float32).eps)
    return levels.astype(np.uint8) if np.abs(scaled - levels).max() <= rounding else None


def _labels(name: str, y: np.ndarray, count: int) -> np.ndarray:
    if y.shape == (count, 1):
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.shape != (count,):
        raise ValueError(
            f"{name} has shape {y.shape}, and there are {count:,} images. Give each one label, "
            "or one row with a single 1."
        )
    if y.dtype.kind == "f" and not (np.isfinite(y) & (y == np.rint(y))).all():
        raise ValueError(f"{name} has fractions or NaN. Give each image a class.")
    return y


def _classes(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
    """Number the classes from 0, in their sorted order."""
    names = np.unique(train)
    if not 2 <= len(names) <= len(train) / 2:
        raise ValueError(
            f"y_train has {len(names):,} classes for {len(train):,} images. Give at least two "
            "classes, with several images in each."
        )
    if names.dtype.kind in "if" and names[0] < 0 and len(names) > 2:
        raise ValueError(
            f"y_train has {names[0]:g}, which may mean that an image has no label. Drop such "
            "images, or number the classes from 0."
        )
    if unseen := sorted(set(test.tolist()) - set(names.tolist())):
        raise ValueError(
            f"y_test has classes that y_train lacks, such as {unseen[0]!r}. Label both alike, and "
            "shuffle before you split."
        )
    return [np.searchsorted(names, y).astype(np.int64) for y in (train, test)]


def _check_enough_distinct(train: np.ndarray, test: np.ndarray) -> None:
    """A copy could be trained on and then scored, which would flatter every method."""
    if len(train) < FEWEST_TRAIN or len(test) < FEWEST_TEST:
        raise ValueError(
            f"it has {len(train):,} training and {len(test):,} test images. Give at least "
            f"{FEWEST_TRAIN} and {FEWEST_TEST}."
        )
    digests = [hashlib.sha256(image.tobytes()).digest() for x in (train, test) for image in x]
    repeats = np.split(pd.Series(digests).duplicated().to_numpy(), [len(train)])
    if any(each.sum() > max(1, _MOST_REPEATS * len(each)) for each in repeats):
        raise ValueError(
            f"{repeats[0].sum():,} training and {repeats[1].sum():,} test images repeat an earlier "
            "one. Keep one of each, and do not oversample, since the study makes its own split."
        )
