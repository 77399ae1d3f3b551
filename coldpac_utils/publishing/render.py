"""Turns executed notebooks and plain pages into HTML with Jupyter Book."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
import yaml
from nbformat import NotebookNode

from coldpac_utils.publishing import PublishingError
from coldpac_utils.publishing.sources import Book


def render(
    book: Book,
    executed: Mapping[str, NotebookNode],
    scratch: Path,
    *,
    toc: dict[str, Any],
    strict: bool,
) -> Path:
    """Build a copy of the book in `scratch`, and return the folder of its HTML.

    With `strict`, any warning from Sphinx is an error.
    """
    staged = scratch / "book"
    _stage(book, executed, staged, toc)
    command = [sys.executable, "-P", "-c", "from jupyter_book.cli.main import main; main()"]
    command += ["build", str(staged), "--path-output", str(scratch), "-q"]
    if strict:
        command += ["-W", "--keep-going"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    # Jupyter Book ends Sphinx's messages with a traceback of its own.
    messages = result.stderr.split("Traceback (most recent call last)")[0].strip() or result.stderr
    messages = messages.replace(str(staged), "book").replace(".ipynb:", ".md:")
    if result.returncode != 0:
        raise PublishingError(f"The pages did not build:\n{messages}")
    if messages:
        print(messages, file=sys.stderr)
    return scratch / "_build" / "html"


def _stage(
    book: Book, executed: Mapping[str, NotebookNode], staged: Path, toc: dict[str, Any]
) -> None:
    book.copy_to(staged)
    for chapter, notebook in executed.items():
        (staged / f"{chapter}.md").unlink()
        nbformat.write(notebook, staged / f"{chapter}.ipynb")
    config = book.settings("_config.yml")
    config["execute"] = config.get("execute", {}) | {"execute_notebooks": "off"}
    for name, settings in {"_config.yml": config, "_toc.yml": toc}.items():
        (staged / name).write_text(yaml.safe_dump(settings), encoding="utf-8")
