"""Writes a notebook's glued values into its prose, for reading outside the book."""

import re

from nbformat import NotebookNode

_ROLE = re.compile(r"\{glue:text\}`([^`:]+)(?::([^`:]+))?`")


def fill_in_glued_text(notebook: NotebookNode) -> None:
    """Replace each `glue:text` role by its value, as the book's page would show it."""
    from myst_nb.core.variables import format_plain_text  # loads Sphinx

    texts = {
        glued.name: output.data.get(f"{glued.mime_prefix}text/plain")
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        if (glued := output.get("metadata", {}).get("scrapbook"))
    }

    def value(role: re.Match[str]) -> str:
        text = texts.get(role[1])
        return role[0] if text is None else format_plain_text(text, role[2] or "s")

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _ROLE.sub(value, cell.source)
