"""The conversations that the bridge keeps: storing a turn, and expanding a request that names one.

A conversation is a list of Responses items. Each of its prefixes is named by a hash of its owner
and its items, and a turn stores only what follows the longest prefix that is there already. A chain
therefore takes linear space, also if its client sends the earlier items again.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from fastproxy.config.schema import Responses
from fastproxy.dialects.request.body import wrong_type
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.stepwise import encode_json
from fastproxy.errors import OperatorError, Refusal
from fastproxy.offload import LARGE_BYTES, give_way, off_loop
from fastproxy.services.cluster.node import NodeSettings
from fastproxy.state.board import Board
from fastproxy.state.conversations import ENTRY_BYTES, Entry, EntryStore, LocalEntries, TooMuch
from fastproxy.state.datadir import DataDir

Result = TypeVar("Result")

_PRIVATE, _ORDINARY = b"p", b"-"
"""The first byte of a response's or an item's value."""
_PREFIXES_SEARCHED = 1000
_ANY_SIZE = 2**40


class _Answer(msgspec.Struct):
    id: str
    output: list[Raw]


class _Item(msgspec.Struct):
    id: str | None = None


_split = msgspec.json.Decoder(list[Raw]).decode
_read_answer = msgspec.json.Decoder(_Answer).decode
_read_item = msgspec.json.Decoder(_Item).decode


@dataclass(frozen=True, slots=True)
class Expansion:
    """A request with the stored items that it named written out."""

    body: bytes
    is_private: bool
    found: frozenset[str]
    """The ids of the responses and items that were written out."""


class Conversations:
    """Each turn is kept on its own node, and in a cluster in Redis as well.

    Calls raise `OperatorError`.
    """

    def __init__(self, data_dir: DataDir, board: Board, node: NodeSettings | None) -> None:
        self._local = LocalEntries(data_dir.responses)
        self._shared = None
        self._stores: list[EntryStore] = [self._local]
        if node is not None:
            from fastproxy.state.cluster.conversations import SharedEntries

            self._shared = SharedEntries(node.url, board.membership)
            self._stores.append(self._shared)

    async def find(self, owner: str | None, response_id: str, settings: Responses) -> bytes | None:
        [values] = await self._read([_name(owner, "response", response_id)], False, settings)
        return values[0][1:] if values else None

    async def expand(
        self,
        owner: str | None,
        body: JsonBody,
        previous: str | None,
        references: Mapping[int, str],
        settings: Responses,
        max_bytes: int,
    ) -> Expansion | None:
        """`references` are item ids, by their place in `input`. None if nothing named is here."""
        ids = list(dict.fromkeys(references.values()))
        history: list[bytes] = []
        try:
            if previous is not None:
                name = _name(owner, "response", previous)
                [history] = await self._read([name], True, settings, 2 * max_bytes)
            names = [_name(owner, "item", each) for each in ids]
            found = await self._read(names, False, settings, max_bytes) if names else []
        except TooMuch:
            raise _too_long(max_bytes) from None
        items = {name: values[0] for name, values in zip(ids, found, strict=True) if values}
        if not (history or items):
            return None
        placed = {at: items[name] for at, name in references.items() if name in items}
        size = body.size + sum(map(len, history[1:])) + sum(map(len, placed.values()))
        if size > max_bytes:
            raise _too_long(max_bytes)
        return Expansion(
            await _work(size, _expanded, body, history, placed),
            any(value.startswith(_PRIVATE) for value in (*history[:1], *items.values())),
            frozenset([*items, previous] if history and previous else items),
        )

    async def keep(
        self,
        owner: str | None,
        body: JsonBody,
        response: bytes,
        is_private: bool,
        settings: Responses,
    ) -> None:
        """Stores a whole conversation: the request's `input`, and then the response's output."""
        size = body.size_of("input") + len(response)
        turn = await _work(size, _Turn, owner, body, response, is_private)
        if turn.size > settings.max_bytes:  # It would push out all others, and then itself.
            raise OperatorError("a conversation is larger than responses.max_bytes")
        searched = turn.names[-_PREFIXES_SEARCHED:]
        for store in self._stores:
            count = await store.count_through_last(searched)
            stored = count and count + len(turn.names) - len(searched)
            if not await store.add(await _work(size, turn.entries, stored), settings):
                await store.add(await _work(size, turn.entries, 0), settings)

    async def delete(self, owner: str | None, response: bytes) -> None:
        names = await _work(len(response), _names_in, owner, response)
        if self._shared is not None and not await self._shared.blank(names):
            raise OperatorError("a response can't be deleted while Redis can't be reached")
        await self._local.remove(names)

    async def sweep(self, settings: Responses) -> bool:
        """Deletes what has expired. True if anything is left."""
        left = [await store.sweep(settings) for store in self._stores]
        return any(left)

    async def _read(
        self, names: Sequence[str], with_parents: bool, settings: Responses, room: int = _ANY_SIZE
    ) -> list[list[bytes]]:
        found: dict[str, list[bytes]] = {}
        for store in reversed(self._stores):  # Only Redis knows of another node's deletions.
            if missing := [name for name in names if not found.get(name)]:
                values = await store.read(missing, with_parents, room, settings)
                found.update(zip(missing, values, strict=True))
        return [found[name] if any(found[name]) else [] for name in names]


class _Turn:
    def __init__(self, owner: str | None, body: JsonBody, response: bytes, is_private: bool):
        answer, asked = _read_answer(response), _input_of(body)
        self._items = [*asked, *answer.output]
        self.names: list[str] = []
        """The name of each prefix."""
        running = blake2b(_name(owner, "conversation", "").encode(), digest_size=16)
        for item in self._items:
            give_way()
            running.update(b"%d:" % len(item))
            running.update(item)
            self.names.append(running.hexdigest())
        self._ends = {len(asked), len(self._items)}
        mark, last = _PRIVATE if is_private else _ORDINARY, "".join(self.names[-1:])
        self._dated = [Entry(_name(owner, "response", answer.id), last, mark + response, True)]
        for name, item in _named_items(owner, answer.output).items():
            self._dated.append(Entry(name, "", mark + bytes(item), True))
        dated = sum(len(each.value) + ENTRY_BYTES for each in self._dated)
        self.size = dated + sum(map(len, self._items))

    def entries(self, start: int) -> list[Entry]:
        """What a store lacks if it has the first `start` items."""
        entries = []
        for end in range(start + 1, len(self._items) + 1):
            name = self.names[end - 1]
            # Also cut after one item in 16, for a client that rewrites its last few each turn.
            if end in self._ends or name.endswith("0"):
                parent = self.names[start - 1] if start else ""
                entries.append(Entry(name, parent, b",".join(self._items[start:end]), False))
                start = end
        return entries + self._dated


def _name(owner: str | None, kind: str, given_id: str) -> str:
    """It includes the owner, so nobody else can find the entry."""
    return blake2b(msgspec.json.encode([owner, kind, given_id]), digest_size=16).hexdigest()


def _named_items(owner: str | None, items: Collection[Raw]) -> dict[str, Raw]:
    return {_name(owner, "item", name): item for item in items if (name := _read_item(item).id)}


def _names_in(owner: str | None, response: bytes) -> list[str]:
    answer = _read_answer(response)
    return [_name(owner, "response", answer.id), *_named_items(owner, answer.output)]


def _input_of(body: JsonBody) -> list[Any]:
    """The request's items, each as it was sent."""
    sent = body.fields.get("input", b"null")
    opening = bytes(memoryview(sent)[:1])
    if opening == b'"':
        return [b'{"type":"message","role":"user","content":%b}' % bytes(sent)]
    if opening not in b"[n":
        raise wrong_type("input", "a string or a list")
    return _split(sent) if opening == b"[" else []


def _expanded(body: JsonBody, history: list[bytes], placed: Mapping[int, bytes]) -> bytes:
    items, fields = _input_of(body), dict(body.fields)
    for at, value in placed.items():
        items[at] = value[1:]
    if history:
        del fields["previous_response_id"]
    fields["input"] = Raw(b"[%b]" % b",".join([*history[:0:-1], *items]))
    return encode_json(fields)


def _too_long(max_bytes: int) -> Refusal:
    message = f"with its stored turns, the request is over {max_bytes} bytes"
    return Refusal(413, "request_too_large", message)


async def _work(size: int, work: Callable[..., Result], *arguments: object) -> Result:
    return await off_loop(size, work, *arguments) if size > LARGE_BYTES else work(*arguments)
