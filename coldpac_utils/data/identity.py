"""What a stored result needs to know of its data, whatever the kind of set."""

from typing import NamedTuple

from coldpac_utils.data.images import has_images, is_image_set, load_images
from coldpac_utils.data.sentences import SENTENCES, has_sentences, load_sentences
from coldpac_utils.data.tables import load_table, table_path

SYNTHETIC = "synthetic"  # for a stage that makes its own data, from its seed


class Identity(NamedTuple):
    """A digest of a set's values, and how it departs from the published set (or ``""``)."""

    fingerprint: str
    note: str


def is_local(name: str) -> bool:
    """Say whether a set can be loaded without a download."""
    if name == SYNTHETIC:
        return True
    if name in SENTENCES:
        return has_sentences(name)
    return has_images(name) if is_image_set(name) else table_path(name).exists()


def identify(name: str) -> Identity:
    """Return the identity of a set, downloading it if it is not local."""
    if name == SYNTHETIC:
        return Identity(SYNTHETIC, "")
    if name in SENTENCES:
        return Identity(load_sentences(name).fingerprint, "")
    loaded = load_images(name) if is_image_set(name) else load_table(name)
    return Identity(loaded.fingerprint, loaded.note)
