"""What a hook is shown of a request, an attempt and an answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import msgspec

from fastproxy.config.providers import CREDENTIAL_NAME
from fastproxy.hooks.documents import AnswerDocument, Document
from fastproxy.hooks.texts import Text, joined

_is_credential = re.compile(f"{CREDENTIAL_NAME.pattern}|cookie|jwt").search


class RequestInfo(msgspec.Struct):
    """What all views of one request share."""

    id: str
    endpoint: str
    principal: str | None
    project: str | None
    project_is_own: bool
    end_user: str | None
    model: str | None
    stream: bool
    headers: Any
    state: dict[str, Any]


class Request:
    """A request, as the hooks before this one left it. Only `on_request` can change it."""

    __slots__ = ("_asked", "_document")

    def __init__(self, asked: RequestInfo, document: Document) -> None:
        self._asked = asked
        self._document = document

    @property
    def id(self) -> str:
        """Its `x-request-id`."""
        return self._asked.id

    @property
    def endpoint(self) -> str:
        """The path below /v1, such as `/chat/completions` or `/messages`."""
        return self._asked.endpoint

    @property
    def principal(self) -> str | None:
        """None if the gateway is anonymous."""
        return self._asked.principal

    @property
    def project(self) -> str | None:
        return self._asked.project

    @property
    def project_is_own(self) -> bool:
        """True if `project` is the principal's, and False if the caller chose it by a header."""
        return self._asked.project_is_own

    @property
    def end_user(self) -> str | None:
        return self._asked.end_user

    @property
    def model(self) -> str | None:
        """The name that the body asks for. To change it, set `json["model"]`."""
        return self._asked.model

    @property
    def stream(self) -> bool:
        return self._asked.stream

    @property
    def headers(self) -> Mapping[str, str]:
        """The caller's headers, by their names in lower case, without any credential."""
        given = self._asked.headers.items()
        return MappingProxyType({name: value for name, value in given if not _is_credential(name)})

    @property
    def state(self) -> dict[str, Any]:
        """For your own notes. All methods of all hooks share it, for this request."""
        return self._asked.state

    @property
    def body(self) -> bytes:
        """The JSON that this call was given, not decoded."""
        return self._document.data

    @property
    def json(self) -> dict[str, Any]:
        """The body, in the caller's dialect. Of a multipart form, the fields that are not files."""
        return self._document.value()

    @json.setter
    def json(self, value: dict[str, Any]) -> None:
        self._document.replace(value)

    def texts(self) -> list[Text]:
        """The prompt's texts in order, whatever its dialect."""
        return self._document.texts()

    @property
    def text(self) -> str:
        """All of `texts()`, with line breaks between them."""
        return joined(self.texts())


@dataclass(frozen=True, slots=True)
class Upstream:
    """Where one attempt is going."""

    model: str
    """The model's name in the configuration."""
    provider: str
    headers: dict[str, str] = field(default_factory=dict)
    """The headers to set on this attempt. It holds only what hooks have put there."""


class Response:
    """A plain answer in the caller's dialect, before it is sent."""

    __slots__ = ("_document", "_is_cached", "_model")

    def __init__(self, document: AnswerDocument, model: str | None, is_cached: bool) -> None:
        self._document = document
        self._model = model
        self._is_cached = is_cached

    @property
    def model(self) -> str | None:
        """The model that answered. None for a response that the gateway has stored."""
        return self._model

    @property
    def is_cached(self) -> bool:
        return self._is_cached

    @property
    def json(self) -> dict[str, Any]:
        """The body. Empty if that is not JSON, as speech and subtitles are not."""
        return self._document.value() if self._document.is_json else {}

    @json.setter
    def json(self, value: dict[str, Any]) -> None:
        if not self._document.is_json:
            raise TypeError("this answer is not JSON")
        self._document.replace(value)

    def texts(self) -> list[Text]:
        """What the model said, thought and passed to tools."""
        return self._document.texts()

    @property
    def text(self) -> str:
        """All of `texts()`, with line breaks between them."""
        return joined(self.texts())


class Answer:
    """The text that a caller was sent, streamed or not. It is empty if that was only an error."""

    __slots__ = ("_texts", "is_truncated")

    def __init__(self, texts: list[Text], is_truncated: bool) -> None:
        self._texts = texts
        self.is_truncated = is_truncated
        """Whether some of what was sent could not be kept or read."""

    def texts(self) -> list[Text]:
        """What the model said, thought and passed to tools."""
        return list(self._texts)

    @property
    def text(self) -> str:
        """All of `texts()`, with line breaks between them."""
        return joined(self._texts)
