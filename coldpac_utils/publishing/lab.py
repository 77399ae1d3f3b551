"""Opens the chapters as notebooks in JupyterLab."""

import json
import os
import tempfile
from pathlib import Path

from coldpac_utils.publishing.sources import Book
from coldpac_utils.publishing.terminal import say

_SETTINGS = {
    "@jupyterlab/docmanager-extension:plugin": {
        "defaultViewers": {"markdown": "Jupytext Notebook", "myst": "Jupytext Notebook"}
    },
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
}


def lab(book: Book) -> None:
    """Serve the chapters until the user stops JupyterLab. No setting of theirs is changed."""
    from jupyterlab.labapp import LabApp

    folder = working_folder(book)
    with tempfile.TemporaryDirectory(prefix="coldpac-") as settings:
        overrides = Path(settings, "labconfig", "default_setting_overrides.json")
        overrides.parent.mkdir()
        overrides.write_text(json.dumps(_SETTINGS))
        searched = [settings, os.environ.get("JUPYTER_CONFIG_PATH")]
        os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, searched))
        arguments = [
            f"--ServerApp.root_dir={folder}",
            "--ServerApp.kernel_spec_manager_class=coldpac_utils.publishing.kernel.OwnKernelSpecs",
            f"--LabApp.default_url=/lab/tree/{book.pages()[0]}.md",
        ]
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # In a container the user often is root.
            arguments.append("--allow-root")
        LabApp.launch_instance(argv=arguments)


def working_folder(book: Book) -> Path:
    """A checkout's own `book/`; for an installed package, a copy that the user may edit."""
    if (book.root / "pyproject.toml").is_file():
        return book.folder
    folder = Path("coldpac-book").resolve()
    book.copy_to(folder)
    say(f"The chapters are in {folder}. Files that were already there have been kept.")
    return folder
