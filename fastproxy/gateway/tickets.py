"""What identifies a request to the cache."""

from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec

from fastproxy.config.schema import Config
from fastproxy.dialects.texts import offers_tools
from fastproxy.state.cache import MAX_ANSWER_BYTES

if TYPE_CHECKING:
    from fastproxy.gateway.call import Call

_NOT_IN_THE_KEY = frozenset({"model", "user", "metadata"})
_NOT_IN_THE_PARTITION = frozenset({"model", "metadata"})
_PROVIDER_FIELDS = {
    "base_url",
    "kind",
    "dialects",
    "headers",
    "query",
    "strip_params",
    "allow_params",
}

_pack = msgspec.msgpack.Encoder().encode


class Ticket:
    """Only a request that may be cached has one."""

    __slots__ = ("content_type", "digest", "partition", "question", "streamed")

    def __init__(self, call: "Call", is_shared: bool) -> None:
        self.digest = _digest(call, is_shared, _NOT_IN_THE_KEY, None)
        """Of all but the model, which is not known until one has answered."""
        self.partition = b""
        """For the semantic stage: a digest of all but the model and `question`."""
        self.question = ""
        self.content_type = ""
        self.streamed: bytearray | None = None
        """What the client has been streamed; None if nothing, or too much to keep."""

    def prepare_semantic(self, call: "Call") -> bool:
        field = "input" if call.endpoint.dialect == "responses" else "messages"
        messages = call.body.get(field)
        if field == "input" and type(messages) is str:
            messages = [{"role": "user", "content": messages}]
        if call.body.stream or not messages or type(messages) is not list:
            return False
        *earlier, last = messages
        if type(last) is not dict or last.get("role") != "user" or offers_tools(call.body):
            return False
        content = last.get("content")
        if type(content) is list and len(content) == 1 and type(content[0]) is dict:
            content = content[0].get("text")
        if type(content) is not str:
            return False
        context = msgspec.json.encode([earlier, last | {"content": None}])
        self.partition = _digest(call, False, _NOT_IN_THE_PARTITION | {field}, context)
        self.question = content
        return True

    def recording(
        self, send: Callable[[bytes], object], content_type: str
    ) -> Callable[[bytes], object]:
        self.content_type, self.streamed = content_type, bytearray()

        def send_and_record(data: bytes) -> None:
            send(data)
            if self.streamed is not None:
                self.streamed += data
                if len(self.streamed) > MAX_ANSWER_BYTES:
                    self.streamed = None

        return send_and_record


def model_fingerprints(config: Config) -> dict[str, bytes]:
    """Each covers what could change the model's answers, and so not its prices or its policy."""

    def of(name: str) -> bytes:
        model = config.models[name]
        backends = sorted(
            msgspec.json.encode(
                [
                    backend.model or model.model or name,
                    config.providers[backend.provider].model_dump(include=_PROVIDER_FIELDS),
                ]
            )
            for backend in model.backends
        )
        settings = msgspec.json.encode([name, model.strip_params, model.set_params])
        return sha256(b"".join([settings, *backends])).digest()[:16]

    return {name: of(name) for name in config.models}


def _digest(call: "Call", is_shared: bool, without: frozenset[str], context: Any) -> bytes:
    owner = None if is_shared else call.caller.name
    beta: Any = None if call.is_ordinary else call.facts.headers.get("openai-beta")
    if call.dialogue is not None:
        beta = [beta, call.dialogue.anthropic_headers, call.dialogue.query]
    facts, path = call.facts, call.endpoint.path
    digest = sha256(
        _pack((owner, facts.project, facts.filling, path, beta, call.hides_usage, context))
    )
    for piece in call.body.canonical(without):
        digest.update(piece)
    return digest.digest()
