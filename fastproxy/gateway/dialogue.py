"""What an agent's request carries from earlier turns, and from its own dialect's headers."""

import asyncio
import logging
import re
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode

from granian.rsgi import Headers

from fastproxy.dialects.body import wrong_type
from fastproxy.dialects.endpoints import RESPONSES, STORED_PREFIX
from fastproxy.dialects.jsonbody import JsonBody
from fastproxy.dialects.seals import UNSIGNED, find_seals, rejects_a_seal, without_seals
from fastproxy.dialects.translation.responses_writer import BRIDGED_PREFIX
from fastproxy.errors import OperatorError, Refusal
from fastproxy.gateway.links import Key, Link
from fastproxy.gateway.memory import Memory
from fastproxy.routing.homes import share_a_provider
from fastproxy.services.sealing import NOBODY, UNKNOWN, seal_key
from fastproxy.state.responses import Home, home_name

if TYPE_CHECKING:
    from fastproxy.gateway.call import Call

log = logging.getLogger(__name__)

_is_response_id = re.compile(r"[\w-][\w.=:+-]{0,999}", re.ASCII).fullmatch
_is_credential = re.compile(r"key|token|auth|secret").search
_PASSED_QUERY = ("beta", "include", "include[]")
_running: set[asyncio.Task[None]] = set()
"""The loop itself holds its tasks only weakly."""


class Dialogue:
    """Chat has one only where some provider needs it translated."""

    __slots__ = ("_memory", "anthropic_headers", "home", "origins", "query", "response_id")

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.anthropic_headers: list[tuple[str, str]] = []
        self.query = ""
        self.origins: dict[str, int] = {}
        """Of each seal in the request."""
        self.response_id = ""
        self.home: Home | None = None
        """Where the stored response that the request names lives."""

    async def read(self, call: "Call", headers: Headers) -> None:
        endpoint, body, view = call.endpoint, call.body, call.runtime.view
        assert isinstance(body, JsonBody)
        if endpoint.dialect == "messages":
            self.anthropic_headers = [
                (name, value)
                for name, value in headers.items()
                if name.startswith("anthropic-") and not _is_credential(name)
            ]
        elif "anthropic-beta" in headers:
            self.anthropic_headers = [h for h in headers.items() if h[0] == "anthropic-beta"]
        if query := call.scope.query_string:
            self.query = urlencode([pair for pair in parse_qsl(query) if pair[0] in _PASSED_QUERY])
        seals, in_loop = find_seals(body, endpoint.dialect)
        if seals:
            keys = {seal: seal_key(seal) for seal in seals}
            await self._memory.fetch([k for s, k in keys.items() if s and not view.choice(k)], view)
            self.origins = {seal: view.choice(key) for seal, key in keys.items()}
            # They are still in use, so their time starts again.
            view.remember({keys[seal]: origin for seal, origin in self.origins.items() if origin})
        if in_loop:
            call.facts.sealed_by = self.origins[in_loop]
        if endpoint.method != "POST":
            if ("stream", "true") in parse_qsl(query):
                raise Refusal(400, "invalid_field", "a stored response can't be streamed again")
            await self._find_home(call, call.scope.path.removeprefix(STORED_PREFIX), "id")
        elif endpoint is RESPONSES and (previous := body.get("previous_response_id")) is not None:
            if not isinstance(previous, str):
                raise wrong_type("previous_response_id", "a string")
            await self._find_home(call, previous, "previous_response_id")

    def body_for(self, call: "Call", link: Link) -> JsonBody:
        """Without the reasoning that this backend would refuse."""
        body, own = call.body, link.backend.origin
        assert isinstance(body, JsonBody)
        foreign = {
            seal
            for seal, origin in self.origins.items()
            if origin != UNKNOWN and not share_a_provider(origin, own)
        }
        if UNSIGNED in self.origins and link.checks_seals:
            foreign.add(UNSIGNED)
        return without_seals(body, call.endpoint.dialect, foreign.__contains__) if foreign else body

    def disown_seals(self, call: "Call", error: bytes) -> bool:
        """True if the error is about seals of unknown origin, which are left out from now on."""
        unknown = [seal for seal, origin in self.origins.items() if origin == UNKNOWN]
        if not (unknown and rejects_a_seal(error, 0, 4096)):
            return False
        self.origins |= dict.fromkeys(unknown, NOBODY)
        call.runtime.view.remember({seal_key(seal): NOBODY for seal in unknown if seal})
        call.outgoing = None
        return True

    async def remember(self, call: "Call", link: Link, key: Key) -> None:
        """Before the answer's last bytes leave, so that the next turn finds it on any worker."""
        usage, owner = call.usage, call.caller.name
        try:
            if call.endpoint.method == "DELETE":
                await self._memory.remove_home(home_name(owner, self.response_id))
            elif usage and usage.response_id and call.body.get("store") is not False:
                backend = link.backend
                home = Home(backend.model, backend.provider, key.digest, call.facts.filling)
                await self._memory.add_home(home_name(owner, usage.response_id), home)
        except OperatorError as error:
            log.error("a stored response will not be found again: %s", error)

    def remember_unfinished(self, call: "Call", link: Link, key: Key) -> None:
        """A stream that was cut short has told its id, and its request may have been cancelled."""
        task = asyncio.create_task(self.remember(call, link, key))
        _running.add(task)
        task.add_done_callback(_running.discard)

    async def _find_home(self, call: "Call", response_id: str, param: str) -> None:
        if response_id.startswith(BRIDGED_PREFIX):
            message = (
                "that response was bridged to a backend without Responses, and the bridge keeps "
                "no state; send the whole conversation in `input`"
            )
            raise Refusal(
                404 if param == "id" else 400, "bridge_is_stateless", message, param=param
            )
        if _is_response_id(response_id):
            try:
                self.home = await self._memory.find_home(home_name(call.caller.name, response_id))
            except OperatorError as error:
                raise Refusal(503, "unavailable", str(error), retry_after=1) from None
        if self.home is None:
            message = "you have no stored response of that id; the bridge to chat keeps no state"
            raise Refusal(404, "response_not_found", message, param=param)
        self.response_id = response_id
        call.facts.home = self.home.model, self.home.provider
        if param == "id":
            call.facts.model = self.home.model.replace("*", self.home.filling)
            call.facts.only_visits = True
