"""Reading the secrets that a configuration names."""

import errno
import os
import re
from pathlib import Path

from fastproxy.config.values import Secret

_MAX_FILE_BYTES = 2**20
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)

Stamp = tuple[int, int, int] | None


class SecretReader:
    """Remembers what it could not read, and which files it has looked at.

    A shortage of descriptors or memory is no fault of a file's, so it is raised as `OSError`.
    """

    def __init__(self) -> None:
        self.problems: list[str] = []
        self._stamps: dict[str, Stamp] = {}
        self._unreadable: set[str] = set()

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
            return _text_of(path)
        except OSError as error:
            if error.errno in _SHORTAGES:
                raise
            self._unreadable.add(path)
            self.problems.append(f"{owner}: the file {path} can't be read: {error.strerror}")
            return None

    @property
    def watches_files(self) -> bool:
        return bool(self._stamps)

    def files_changed(self) -> bool:
        return any(map(self.has_changed, self._stamps)) or any(map(_is_readable, self._unreadable))

    def has_changed(self, path: str) -> bool:
        return _stamp(path) != self._stamps[path]


def _text_of(path: str) -> str:
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_MAX_FILE_BYTES)


def _is_readable(path: str) -> bool:
    """An error such as EIO can pass without the file changing."""
    try:
        _text_of(path)
    except OSError:
        return False
    return True


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
