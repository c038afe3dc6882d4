"""The built-in hook that writes prompts and answers to a file, as JSON lines."""

import asyncio
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final

from fastproxy.hooks.hook import Hook
from fastproxy.hooks.refuse import HookFailure, UnreadableRequest
from fastproxy.hooks.texts import Text
from fastproxy.hooks.views import Answer, Request
from fastproxy.state.capped_file import append_lines

_ROW_FIELDS: Final = (
    *("id", "time", "principal", "project", "end_user", "endpoint", "model", "status", "error"),
)
_LEAST_BYTES: Final = 2**14
_MOST_CHARACTERS: Final = 1_000_000
_FRAME_CHARACTERS: Final = 8
"""What a text counts for besides its words, so that many short ones make no long line."""
_MOST_WAITING_BYTES: Final = 2**25


class ContentLog(Hook):
    def __init__(self, path: str, max_bytes: int = 2**30, max_characters: int = 100_000) -> None:
        # The ending keeps a configuration from having prompts appended to a script.
        if not (isinstance(path, str) and path.startswith("/") and path.endswith(".jsonl")):
            raise HookFailure("`path` must be absolute, and end in .jsonl")
        if type(max_bytes) is not int or max_bytes < _LEAST_BYTES:
            raise HookFailure(f"`max_bytes` must be a whole number, at least {_LEAST_BYTES}")
        if type(max_characters) is not int or not 0 < max_characters <= _MOST_CHARACTERS:
            raise HookFailure(f"`max_characters` must be from 1 to {_MOST_CHARACTERS}")
        self._path = Path(path)
        self._max_bytes = max_bytes
        # A line has two sides, takes up to six bytes for a character, and must fit half the cap.
        self._max_characters = min(max_characters, max_bytes // 32)
        self._lines: list[bytes] = []
        self._waiting_bytes = 0
        self._next_write: asyncio.Task[str | None] | None = None
        self._writing = asyncio.Lock()

    async def on_finish(self, request: Request, row: Mapping[str, Any], answer: Answer) -> None:
        try:
            prompt, is_prompt_cut = self._ending(_newest_first(request.texts()))
        except UnreadableRequest:  # Or a caller could keep its prompts out of the log.
            body = request.body[-4 * self._max_characters :].decode(errors="replace")
            prompt, is_prompt_cut = self._ending([("body", body)])
        said, is_answer_cut = self._ending(_newest_first(answer.texts()))
        line = {name: row[name] for name in _ROW_FIELDS} | {
            "prompt": prompt,
            "answer": said,
            "truncated": is_prompt_cut or is_answer_cut or answer.is_truncated,
        }
        text = json.dumps(line, ensure_ascii=False, separators=(",", ":"))
        await self._append(text.encode(errors="replace") + b"\n")

    def _ending(self, newest_first: Iterable[tuple[str, str]]) -> tuple[list[dict[str, str]], bool]:
        """As many of the last characters as fit, and whether any were left out."""
        kept: list[dict[str, str]] = []
        room = self._max_characters
        for role, text in newest_first:
            if room > 0:
                kept.append({"role": role, "text": text[-room:]})
            if len(text) > room:
                return kept[::-1], True
            room -= len(text) + _FRAME_CHARACTERS
        return kept[::-1], False

    async def _append(self, line: bytes) -> None:
        """Lines that come during one write share the next."""
        if self._waiting_bytes > _MOST_WAITING_BYTES:
            raise HookFailure(f"dropped a line, since writes to {self._path} are not keeping up")
        self._lines.append(line)
        self._waiting_bytes += len(line)
        if self._next_write is None:
            self._next_write = asyncio.create_task(self._write())
        if cause := await asyncio.shield(self._next_write):
            raise HookFailure(f"can't write {self._path}: {cause}")

    async def _write(self) -> str | None:
        """Returns why it failed, if it did."""
        async with self._writing:
            lines, self._lines, self._waiting_bytes, self._next_write = self._lines, [], 0, None
            try:
                await asyncio.to_thread(append_lines, self._path, lines, self._max_bytes)
            except OSError as error:
                return error.strerror or type(error).__name__
        return None


def _newest_first(texts: list[Text]) -> Iterable[tuple[str, str]]:
    return ((text.role, text.value) for text in reversed(texts))
