"""Reading the secrets that a configuration names."""

import os
import re
from pathlib import Path

from fastproxy.config.values import Secret

_MAX_FILE_BYTES = 2**20

Stamp = tuple[int, int, int] | None


class SecretReader:
    """Remembers what it could not read, and which files it has looked at."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self._stamps: dict[str, Stamp] = {}

    def read(self, source: str | Secret, owner: str) -> str | None:
        """One line of text, fit for a header. `owner` is the field to name if that fails."""
        if isinstance(source, str):
            return source
        if source.file:
            place, text = f"the file {source.file}", self.read_file(source.file, owner)
            if text is None:
                return None
        else:
            place, text = f"the variable {source.env}", os.environ.get(source.env or "", "")
        text = text.strip()
        if not text:
            self.problems.append(f"{owner}: {place} is {'empty' if source.file else 'not set'}")
        elif re.search(r"[^ -~]", text):
            self.problems.append(f"{owner}: {place} must hold one line of ASCII")
        else:
            return text
        return None

    def read_file(self, path: str, owner: str) -> str | None:
        self._stamps[path] = _stamp(path)
        try:
            with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(_MAX_FILE_BYTES)
        except OSError as error:
            self.problems.append(f"{owner}: the file {path} can't be read: {error.strerror}")
            return None

    @property
    def watches_files(self) -> bool:
        return bool(self._stamps)

    def files_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
