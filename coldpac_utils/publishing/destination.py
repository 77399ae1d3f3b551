"""Puts finished files in a user's folder without touching any that coldpac did not write."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from coldpac_utils.publishing import PublishingError

FORMAT = 1


@dataclass(frozen=True)
class Destination:
    """An output folder, as one command sees it.

    A hidden record lists the digest of each file that the command wrote there. A file that is
    not listed, or has been edited since, is the user's. `owner` names the record, so several
    commands can share a folder.
    """

    folder: Path
    owner: str

    def check(self, names: Iterable[str]) -> None:
        """Refuse, before the work, if these files or those of last time cannot be written."""
        nearest = next(p for p in (self.folder, *self.folder.absolute().parents) if _exists(p))
        if not nearest.is_dir():
            raise PublishingError(f"{nearest} is not a folder. Choose another --out.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise PublishingError(f"{nearest} is not writable. Choose another --out.")
        written = self._read_record()
        self._refuse_foreign({*names, *written}, written)

    def publish(self, finished: Path) -> None:
        """Replace what this command wrote last time with the contents of `finished`."""
        files = sorted(path for path in finished.rglob("*") if path.is_file())
        new = {path.relative_to(finished).as_posix(): [_digest(path)] for path in files}
        old = self._read_record()
        self._refuse_foreign(new, old)
        self.folder.mkdir(parents=True, exist_ok=True)
        # Copy first: a full disk must strike before the earlier files are touched.
        with tempfile.TemporaryDirectory(prefix=".coldpac-", dir=self.folder) as name:
            incoming = Path(shutil.copytree(finished, Path(name, "files")))
            # Until the last file has moved, both versions of each are ours.
            both = {file: old.get(file, []) + new.get(file, []) for file in old | new}
            self._write_record(both, Path(name))
            for file in new:
                (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
                (incoming / file).replace(self.folder / file)
            for file in old.keys() - new.keys():
                self._remove(file, old)
            self._write_record(new, Path(name))

    @property
    def _record(self) -> Path:
        return self.folder / f".coldpac-{self.owner}.json"

    def _read_record(self) -> dict[str, list[str]]:
        if not self._record.exists():
            return {}
        with suppress(ValueError):
            match json.loads(self._record.read_text(encoding="utf-8")):
                case {"format": version, "files": dict(files)} if version == FORMAT:
                    return {file: digests for file, digests in files.items() if _is_inside(file)}
        raise PublishingError(
            f"{self._record} is damaged or from a newer coldpac. "
            "Empty that folder or choose another --out."
        )

    def _write_record(self, files: dict[str, list[str]], scratch: Path) -> None:
        draft = scratch / "record"
        draft.write_text(json.dumps({"format": FORMAT, "files": files}), encoding="utf-8")
        draft.replace(self._record)

    def _is_ours(self, file: str, written: dict[str, list[str]]) -> bool:
        path = self.folder / file
        return path.is_file() and not path.is_symlink() and _digest(path) in written.get(file, [])

    def _refuse_foreign(self, files: Iterable[str], written: dict[str, list[str]]) -> None:
        for file in sorted(files):
            parents = [self.folder / parent for parent in Path(file).parents[:-1]]
            obstacles = [path for path in parents if _exists(path) and not path.is_dir()]
            if _exists(self.folder / file) and not self._is_ours(file, written):
                obstacles.append(self.folder / file)
            if obstacles:
                reason = "has been edited" if file in written else "was not written by this command"
                raise PublishingError(
                    f"{obstacles[0]} {reason}, so it will not be replaced. "
                    "Move it or choose another --out."
                )

    def _remove(self, file: str, written: dict[str, list[str]]) -> None:
        if self._is_ours(file, written):
            (self.folder / file).unlink()
            with suppress(OSError):  # This stops at the first folder that is not empty.
                for parent in Path(file).parents[:-1]:
                    (self.folder / parent).rmdir()


def _exists(path: Path) -> bool:
    return os.path.lexists(path)


def _is_inside(file: str) -> bool:
    return not Path(file).is_absolute() and ".." not in Path(file).parts


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
