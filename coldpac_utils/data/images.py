"""The image sets: from the data folder, or else downloaded and saved there."""

import hashlib
import io
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from coldpac_utils.data.download import DataUnavailable, download
from coldpac_utils.files import atomic_write, data_folder

_TORCHVISION = {
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "svhn": "SVHN",
}
# A partial copy has a name of its own, so that it never passes for the official set.
IMAGES = ("digits", *_TORCHVISION, "cifar100_partial", "svhn_partial")
ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_LAYOUT = "x_train and x_test (uint8, N×H×W×C), y_train and y_test (int64), and note"
_DIGITS_FOR_TRAINING = 1400


@dataclass(frozen=True, eq=False)
class Images:
    """Pixels as N×H×W×C: uint8, or float32 if they are a reader's own and need it.

    `note` says how the set departs from the official one.
    """

    name: str
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    note: str
    fingerprint: str

    @property
    def classes(self) -> int:
        return int(self.y_train.max()) + 1


OWN_IMAGES: dict[str, Images] = {}  # These are the readers' files that this process has read.


def is_image_set(name: str) -> bool:
    return name in IMAGES or name in OWN_IMAGES


def image_path(name: str) -> Path:
    return data_folder() / f"{name}.npz"


def has_images(name: str) -> bool:
    return name == "digits" or name in OWN_IMAGES or image_path(name).exists()


def load_images(name: str) -> Images:
    """Return a set from `IMAGES`. Callers share its arrays, which are read-only."""
    if name in OWN_IMAGES:
        return OWN_IMAGES[name]
    if name not in IMAGES:
        raise ValueError(f"Unknown image set {name!r}; choose from {', '.join(IMAGES)}")
    if name == "digits":
        return _digits()
    path = image_path(name)
    if not path.exists():
        _download(name, path)
    return _read(name, path, path.stat().st_mtime_ns)


def assembled(name: str | None, arrays: list[np.ndarray], note: str) -> Images:
    """Without a name, the set is named after its values."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
        array.flags.writeable = False
    x_train, y_train, x_test, y_test = arrays
    name = name or f"own_{digest.hexdigest()[:16]}"
    return Images(name, x_train, y_train, x_test, y_test, note, digest.hexdigest())


@lru_cache(maxsize=1)
def _digits() -> Images:
    from sklearn.datasets import load_digits

    digits = load_digits()
    x = (digits.images[..., None] * 15).astype(np.uint8)  # 17 grey levels
    y, cut = digits.target.astype(np.int64), _DIGITS_FOR_TRAINING
    return assembled("digits", [x[:cut], y[:cut], x[cut:], y[cut:]], "")


@lru_cache(maxsize=2)
def _read(name: str, path: Path, _modified: int) -> Images:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays, note = [file[key] for key in ARRAYS], str(file["note"])
        for x, y in (arrays[:2], arrays[2:]):
            if x.dtype != np.uint8 or x.ndim != 4 or y.dtype != np.int64 or y.shape != x.shape[:1]:
                raise ValueError("wrong shapes or types")
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} cannot be read ({error}). It must hold {_LAYOUT}. Move it away to have "
            "the set downloaded again."
        ) from error
    return assembled(name, arrays, note)


def _archives(name: str) -> list[tuple[str, list[str], str]]:
    """Each file's place in torchvision's folder, its addresses and its published checksum."""
    from torchvision import datasets

    kind = getattr(datasets, _TORCHVISION[name])
    if name == "svhn":
        splits = (kind.split_list[split] for split in ("train", "test"))
        return [(file, [url], md5) for url, file, md5 in splits]
    if name.startswith("cifar"):
        return [(kind.filename, [kind.url], kind.tgz_md5)]
    return [
        (f"{kind.__name__}/raw/{file}", [mirror + file for mirror in kind.mirrors], md5)
        for file, md5 in kind.resources
    ]


def _has_checksum(md5: str, content: bytes) -> bool:
    return hashlib.md5(content, usedforsecurity=False).hexdigest() == md5


def _official_split(name: str, folder: str, train: bool) -> tuple[np.ndarray, np.ndarray]:
    """We fetch the files, since torchvision would wait for ever. It then unpacks them."""
    from torchvision import datasets

    for file, urls, md5 in _archives(name):
        if not ((path := Path(folder, file)).exists() and _has_checksum(md5, path.read_bytes())):
            download(path, urls, is_genuine=partial(_has_checksum, md5))
    kind = getattr(datasets, _TORCHVISION[name])
    if name == "svhn":
        split = kind(folder, split="train" if train else "test", download=True)
        return split.data.transpose(0, 2, 3, 1), np.asarray(split.labels, np.int64)
    split = kind(folder, train=train, download=True)
    x = np.asarray(split.data)
    return x.reshape(*x.shape[:3], -1), np.asarray(split.targets).astype(np.int64)


def _download(name: str, path: Path) -> None:
    cure = f"Save it as {path} with {_LAYOUT}, or set COLDPAC_DATA to a folder that holds it."
    if name not in _TORCHVISION:
        raise DataUnavailable(f"{path.name} is a partial copy, which has no download. {cure}")
    folder = path.with_name(f"{name}.download")
    try:
        arrays = [
            part for train in (True, False) for part in _official_split(name, str(folder), train)
        ]
    except (OSError, RuntimeError) as error:
        if not any(file.is_file() for file in folder.rglob("*")):
            shutil.rmtree(folder, ignore_errors=True)
        raise DataUnavailable(
            f"{path.name} is not in the data folder and could not be downloaded. {cure}\n{error}"
        ) from error
    content = io.BytesIO()
    named: dict[str, Any] = dict(zip(ARRAYS, arrays, strict=True))
    np.savez(content, note="", **named)
    atomic_write(path, content.getvalue())
    shutil.rmtree(folder, ignore_errors=True)
