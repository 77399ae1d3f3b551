"""Tables as CSV and weights as safetensors. Nothing is pickled."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

DIGITS = 6
_KINDS = {"boolean": "bool", "integer": "int", "floating": "float", "mixed-integer-float": "float"}
_READERS = {
    "bool": lambda cells: cells == "True",
    "int": lambda cells: cells.astype(np.int64),
    "float": lambda cells: cells.astype(np.float64),
    "str": lambda cells: cells.astype(str),
}


def encode_table(table: pd.DataFrame, *, dataset: str, seed: int) -> tuple[bytes, dict[str, str]]:
    """Return a table's CSV, led by ``dataset`` and ``seed``, and the type of each column."""
    table = table.reset_index(drop=not any(table.index.names))
    if not table.columns.is_unique or not all(isinstance(name, str) for name in table):
        raise ValueError(f"Columns need distinct text names, not {list(table)}")
    labels = {"dataset": dataset, "seed": seed}
    table = table.assign(**labels)[[*labels, *(name for name in table if name not in labels)]]
    types = {name: _column_type(table[name]) for name in table}
    table = table.astype({name: float for name, kind in types.items() if kind == "float"})
    text = table.to_csv(index=False, float_format=f"%.{DIGITS}g", na_rep="nan", lineterminator="\n")
    return text.encode(), types


def decode_table(content: bytes, types: Mapping[str, str]) -> pd.DataFrame:
    """Read a table with its recorded types, so that ``1.0`` stays a float and ``"NA"`` a word."""
    cells = pd.read_csv(io.BytesIO(content), dtype=object, na_filter=False)
    return pd.DataFrame({name: _READERS[types[name]](cells[name]) for name in cells})


def encode_weights(weights: Mapping[str, Any]) -> bytes:
    """Return tensors or arrays as a safetensors file."""
    return safetensors.numpy.save(
        {
            name: np.asarray(w.detach().cpu().numpy() if hasattr(w, "detach") else w, order="C")
            for name, w in weights.items()
        }
    )


def decode_weights(content: bytes) -> dict[str, np.ndarray]:
    """Read a safetensors file as arrays."""
    return safetensors.numpy.load(content)


def _column_type(column: pd.Series) -> str:
    kind = _KINDS.get(pd.api.types.infer_dtype(column, skipna=False))
    if kind == "float" or (kind and not column.hasnans):
        return kind
    if all(isinstance(cell, str) for cell in column):
        return "str"
    raise ValueError(
        f"Column {column.name!r} must hold only floats, integers, booleans or text, "
        "and only a float may be missing"
    )
