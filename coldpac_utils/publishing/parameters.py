"""Checks a chapter's parameters before any of its work starts."""

import ast
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from coldpac_utils.publishing import PublishingError

if TYPE_CHECKING:  # The chapters import this module, and nbformat takes two seconds to load.
    from nbformat import NotebookNode


def declared(chapter: str, notebook: "NotebookNode") -> dict[str, Any]:
    """The names and defaults in the cell tagged `parameters`."""
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    # A default derived from another parameter would not follow it when papermill changes it.
    try:
        assigned = _assignments(cells[0].source) if cells else {}
        return {name: ast.literal_eval(value) for name, value in assigned.items()}
    except (SyntaxError, ValueError) as error:
        raise PublishingError(
            f"Chapter '{chapter}': the parameters cell may hold only `name = literal` lines."
        ) from error


def is_experiment(chapter: str, notebook: "NotebookNode") -> bool:
    return "profile" in declared(chapter, notebook)


def resolve(
    chapter: str, notebook: "NotebookNode", given: Sequence[tuple[str, str]]
) -> dict[str, Any]:
    """Turn (name, text) pairs from the command line into the values to inject."""
    defaults = declared(chapter, notebook)
    try:
        _refuse_unknown((name for name, _ in given), defaults)
        texts = {name: [text for other, text in given if other == name] for name, _ in given}
        if is_experiment(chapter, notebook):
            return _experiment_values(chapter, defaults, texts)
        return {name: _like(defaults[name], name, each) for name, each in texts.items()}
    except ValueError as error:
        raise PublishingError(f"Chapter '{chapter}': {error}") from error


def refuse_unknown_parameters() -> None:
    """Stop a notebook into which papermill injected a name that it does not declare.

    Papermill itself only warns. Call this in the cell after the one tagged `parameters`.
    """
    from IPython.core.getipython import get_ipython

    history = get_ipython().history_manager.input_hist_raw  # type: ignore[union-attr]
    if len(history) > 3 and history[-2].startswith("# Parameters\n"):
        _refuse_unknown(_assignments(history[-2]), _assignments(history[-3]))


def suggestion(name: str, choices: Collection[str]) -> str:
    """The sentences that follow a complaint about a misspelt name."""
    close = get_close_matches(name, choices, n=1)
    guess = f"Did you mean '{close[0]}'? " if close else ""
    return f"{guess}Choose from: {', '.join(choices)}."


def _refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            cure = suggestion(name, known) if known else "This chapter takes none."
            raise ValueError(f"unknown parameter '{name}'. {cure}")


def _assignments(source: str) -> dict[str, ast.expr]:
    found = {}
    for node in ast.parse(source).body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value is not None:
                    found[name] = value
    return found


def _experiment_values(
    chapter: str, defaults: Mapping[str, Any], texts: Mapping[str, list[str]]
) -> dict[str, Any]:
    from coldpac_utils.experiments.parameters import own_units, validate  # loads pandas

    raw = {name: ",".join(each) for name, each in texts.items()}
    values = validate(chapter, {**defaults, **raw}, own="data" in defaults)
    if "data" in defaults:
        own_units(chapter, values)
    return {name: values[name] for name in raw}


def _like(default: Any, name: str, texts: list[str]) -> Any:
    """Read the texts as a value of the default's type."""
    if isinstance(default, list | tuple):
        items = [item.strip() for text in texts for item in text.strip("[]").split(",")]
        return [_like(default[0] if default else "", name, [item]) for item in items]
    if len(texts) > 1:
        raise ValueError(f"'{name}' takes one value, but was given {len(texts)}.")
    [text] = texts
    if isinstance(default, bool):
        if text.lower() not in ("true", "false"):
            raise ValueError(f"'{name}' must be true or false, not '{text}'.")
        return text.lower() == "true"
    if isinstance(default, int | float):
        with suppress(ValueError):
            if math.isfinite(number := type(default)(text)):
                return number
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise ValueError(f"'{name}' must be {kind}, not '{text}'.")
    return text
