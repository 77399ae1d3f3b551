"""Labelled sentences, read from the data folder."""

import csv
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from coldpac_utils.data.download import DataUnavailable
from coldpac_utils.files import data_folder

SENTENCES = ("sst2",)
_SPLITS = ("train", "test")
_LAYOUT = "a line for each sentence: its text, a tab, and 0 for negative or 1 for positive"
_SOURCE = "the Stanford Sentiment Treebank (https://nlp.stanford.edu/sentiment/)"


@dataclass(frozen=True, eq=False)
class Sentences:
    """Each split has the columns ``text`` and ``label``."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    fingerprint: str


def _path(name: str, split: str) -> Path:
    return data_folder() / f"{name}_{split}.tsv"


def has_sentences(name: str) -> bool:
    return all(_path(name, split).exists() for split in _SPLITS)


def load_sentences(name: str) -> Sentences:
    """Return a set from `SENTENCES`."""
    if name not in SENTENCES:
        raise ValueError(f"Unknown set of sentences {name!r}; choose from {', '.join(SENTENCES)}")
    train, test = (_read(_path(name, split)) for split in _SPLITS)
    values = json.dumps([rows.to_numpy().tolist() for rows in (train, test)])
    return Sentences(name, train, test, hashlib.sha256(values.encode()).hexdigest())


def _read(path: Path) -> pd.DataFrame:
    if not path.exists():
        raise DataUnavailable(
            f"{path.name} is not in the data folder, and has no download. Take the whole "
            f"sentences of {_SOURCE}, and save them as {path} with {_LAYOUT}. Or set COLDPAC_DATA "
            "to a folder that holds it."
        )
    try:
        rows = pd.read_csv(
            path, sep="\t", header=None, quoting=csv.QUOTE_NONE, dtype=str, keep_default_na=False
        ).set_axis(["text", "label"], axis=1)
        if len(wrong := rows.index[~rows.label.isin(["0", "1"])]):
            raise ValueError(f"row {wrong[0] + 1} has the label {rows.label[wrong[0]]!r}")
    except ValueError as error:
        raise ValueError(
            f"{path} cannot be read ({str(error).strip()}). It must be UTF-8 with no header, and "
            f"hold {_LAYOUT}."
        ) from error
    return rows.astype({"label": "int64"})
