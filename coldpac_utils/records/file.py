"""A certificate as versioned JSON. Reading one recomputes its bounds."""

import hashlib
import json
import math
import textwrap
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any

import fastjsonschema

from coldpac_utils.files import atomic_write
from coldpac_utils.records.record import Digests, Draw, Group, Loss, PosteriorFacts, Record
from coldpac_utils.records.schema import SCHEMA

FORMAT, FORMAT_VERSION = "coldpac certificate", 1
MOST_BYTES = 2**20
_AGREEMENT = 1e-9  # Another build of SciPy may round the binomial tail otherwise.


def posterior_path(path: Path) -> Path:
    """Where the posterior lies, beside the certificate. A file never names another."""
    return path.with_name(f"{path.name.removesuffix('.json')}.posterior.safetensors")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(content: dict[str, Any]) -> str:
    """Spacing, the order of keys, and whether 1 is written 1.0 make no difference to it."""
    rest = json.dumps({key: value for key, value in content.items() if key != "checksum"})
    text = json.dumps(json.loads(rest, parse_float=_number), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _number(text: str) -> float:
    """JSON has one kind of number, so a whole one is read as an int however it is written."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


def write(path: Path, record: Record, posterior_digest: str | None) -> None:
    results = {"bound": record.bound, "answered": record.answered}
    content = {"format": FORMAT, "format_version": FORMAT_VERSION, **results, **asdict(record)}
    each = zip(content["groups"], record.bounds, record.answered_shares, strict=True)
    content["groups"] = [group | {"bound": b, "answered": share} for group, b, share in each]
    content["posterior_file"] = posterior_digest
    text = json.dumps(content | {"checksum": checksum(content)}, indent=1, ensure_ascii=False)
    if len(encoded := f"{text}\n".encode()) > MOST_BYTES:
        raise ValueError(f"The file would exceed {MOST_BYTES:,} bytes. Shorten the groups' labels.")
    atomic_write(path, encoded)


def read(path: Path) -> tuple[Record, str | None]:
    """The record, and the digest of its posterior's file. Raise unless its numbers agree."""
    content = _parsed(path)
    record = _record(content)
    if problem := _inconsistency(record):
        raise _damaged(path, problem)
    stated = [content, *content["groups"]]
    names = ["", *(f" for {group.label!r}" for group in record.groups)]
    computed = {
        "bound": [record.bound, *record.bounds],
        "answered": [record.answered, *record.answered_shares],
    }
    for key, values in computed.items():
        for part, name, value in zip(stated, names, values, strict=True):
            if not math.isclose(part[key], value, rel_tol=_AGREEMENT, abs_tol=1e-14):
                raise ValueError(
                    f'{path} states "{key}": {part[key]:.12g}{name}, but its own numbers give '
                    f"{value:.12g}. It has been changed since it was saved."
                )
    if content["checksum"] != checksum(content):
        raise ValueError(f"{path} has been changed since it was saved: its checksum is wrong.")
    return record, content["posterior_file"]


def _damaged(path: Path, cause: str) -> ValueError:
    return ValueError(
        f"{path} is damaged, or is no certificate ({textwrap.shorten(cause, 200)}). Give the JSON "
        "file that Certificate.save wrote."
    )


@cache
def _validator() -> Any:
    return fastjsonschema.compile(SCHEMA)


def _parsed(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file at {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise _damaged(path, f"it is too large: none has over {MOST_BYTES:,} bytes")
    try:
        content = json.loads(path.read_bytes(), parse_float=_number, parse_constant=_number)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not valid JSON: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise _damaged(path, f'it lacks "format": "{FORMAT}"')
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this coldpac reads up to "
            f"{FORMAT_VERSION}. Upgrade coldpac."
        )
    try:
        _validator()(content, name_prefix="$")
    except fastjsonschema.JsonSchemaValueException as fault:
        raise _damaged(path, fault.message) from None
    return content


def _record(content: dict[str, Any]) -> Record:
    def built(kind: Any, given: Any, **parts: Any) -> Any:
        return given and kind(**{field.name: given[field.name] for field in fields(kind)} | parts)

    digests = content["digests"]
    return built(
        Record,
        content,
        loss=built(Loss, content["loss"]),
        groups=tuple(built(Group, group) for group in content["groups"]),
        posterior=built(PosteriorFacts, content["posterior"]),
        draw=built(Draw, content["draw"]),
        assumptions=tuple(content["assumptions"]),
        digests=built(Digests, digests, checkpoints=tuple(digests["checkpoints"])),
    )


def _inconsistency(record: Record) -> str:
    """What the schema cannot say, since it compares no two numbers."""
    abstains, is_gibbs = record.abstain_below is not None, record.posterior and not record.draw
    if any(g.answers > g.n or (g.answers < g.n and not abstains) for g in record.groups):
        return "its counts of rows and of answers do not fit together"
    if is_gibbs and not 0 < record.mc_delta < record.delta:
        return "mc_delta is no part of delta"
    if is_gibbs and any(group.n and not group.draws for group in record.groups):
        return "a Gibbs risk rests on no draws"
    return ""
