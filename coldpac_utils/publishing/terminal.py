"""What the commands print while they work."""

import re
import sys


def say(line: str) -> None:
    sys.stderr.write(f"{line}\n")  # One write keeps two chapters' lines from interleaving.
    sys.stderr.flush()


class Progress:
    """Passes what a notebook writes to stderr on to the terminal, line by line."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._pending = ""

    def write(self, text: str) -> None:
        *lines, self._pending = re.split(r"[\r\n]", self._pending + text)
        for line in filter(str.strip, lines):
            say(f"[{self._name}] {line}")

    def flush(self) -> None:
        """Papermill flushes after every message, which may end in the middle of a line."""


def without_colour(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", text)
