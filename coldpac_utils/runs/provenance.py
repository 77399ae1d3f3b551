"""Which code and which machine produced a result. No host name or path is recorded."""

import hashlib
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from coldpac_utils import __version__
from coldpac_utils.files import PACKAGE

LIBRARIES = ("laplace-torch", "netcal", "numpy", "pandas", "scipy", "torch")
NOT_COMPUTING = {"book", "plots", "publishing"}


def source_digest(package: Path = PACKAGE) -> str:
    """Return a digest of every source file that can affect a result."""
    sha = hashlib.sha256()
    for path in sorted(package.rglob("[!.]*.py")):
        relative = path.relative_to(package)
        if relative.parts[0] not in NOT_COMPUTING:
            sha.update(relative.as_posix().encode() + b"\0" + path.read_bytes() + b"\0")
    return sha.hexdigest()


_SOURCE_AT_IMPORT = source_digest()


def describe_code(package: Path = PACKAGE) -> dict[str, Any]:
    """Return the commit, whether the library differs from it, and the digest of its source.

    Outside a git checkout the first two are ``None``.
    """
    source = source_digest(package)
    if source != _SOURCE_AT_IMPORT:
        # A notebook edited under a running kernel may hold either version, so it matches neither.
        source = hashlib.sha256((_SOURCE_AT_IMPORT + source).encode()).hexdigest()
    changes = _git(package.parent, "status", "--porcelain", "--", package.name)
    return {
        "commit": _git(package.parent, "rev-parse", "HEAD"),
        "dirty": None if changes is None else bool(changes),
        "source": source,
    }


def describe_versions() -> dict[str, str]:
    """Return the versions of Python, this package and the numerical libraries."""
    libraries = {name: version(name) for name in LIBRARIES}
    return {"coldpac": __version__, "python": platform.python_version(), **libraries}


def describe_hardware(device: str) -> dict[str, Any]:
    """Return the system, the processor, torch's threads if it is loaded, and the accelerator."""
    torch = sys.modules.get("torch")
    accelerator = "Apple GPU" if device == "mps" else None
    if torch and device.startswith("cuda"):
        accelerator = torch.cuda.get_device_name(device)
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _processor(),
        "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "threads": torch.get_num_threads() if torch else None,
        "device": device,
        "accelerator": accelerator,
    }


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    model = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return model[1].strip() if model else platform.processor() or platform.machine()


def _git(root: Path, *arguments: str) -> str | None:
    # Without this test, a wheel in a virtual environment would report the user's own repository.
    if not (root / ".git").exists():
        return None
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
