"""The built-in hook that asks a service whether a text may pass."""

from collections.abc import Callable
from typing import Annotated, Any, Final, Literal, TypeVar
from urllib.parse import urlsplit

import msgspec

from fastproxy import __version__
from fastproxy.config.values import checked_url
from fastproxy.dialects.stepwise import encode_json
from fastproxy.hooks.headers import OF_THE_CONNECTION, checked_headers
from fastproxy.hooks.hook import Hook
from fastproxy.hooks.refuse import HookFailure, Refuse
from fastproxy.hooks.texts import Text
from fastproxy.hooks.views import Request, Response
from fastproxy.offload import LARGE_BYTES, off_loop
from fastproxy.upstream.errors import UpstreamError
from fastproxy.upstream.pool import RenewedPools, Route, tls_context

Result = TypeVar("Result")

_CONNECT_SECONDS: Final = 5
_SPARE_BYTES: Final = 2**20

# Shared, so that a hook which a publish replaces leaves no connection behind.
_pools = RenewedPools()


class _Verdict(msgspec.Struct):
    action: Literal["allow", "refuse", "rewrite"]
    message: str | None = None
    status: Annotated[int, msgspec.Meta(ge=400, le=599)] | None = None
    texts: list[str] | None = None


_decode_verdict = msgspec.json.Decoder(_Verdict).decode


def http_guardrail(
    url: str,
    headers: dict[str, str] | None = None,
    prompts: bool = True,
    answers: bool = False,
    allow_streams: bool = False,
) -> Hook:
    if not all(isinstance(flag, bool) for flag in (prompts, answers, allow_streams)):
        raise HookFailure("`prompts`, `answers` and `allow_streams` must be true or false")
    if not (prompts or answers):
        raise HookFailure("one of `prompts` and `answers` must be true")
    if not isinstance(headers, dict | None):
        raise HookFailure("`headers` must be a mapping")
    service = _Service(str(url), headers or {})
    return _AnswerGuard(service, prompts, allow_streams) if answers else _PromptGuard(service)


class _Service:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        try:
            parts = urlsplit(checked_url(url, ("http", "https")))
        except ValueError:
            raise HookFailure(
                "`url` must be an address that starts with http:// or https://"
            ) from None
        if "@" in parts.netloc:
            raise HookFailure("`url` must not hold credentials; use `headers`")
        if parts.scheme == "https":
            tls_context(None)  # Loads the system's roots now, off the event loop.
        self._route = Route(f"{parts.scheme}://{parts.netloc}")
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._headers = {
            "host": parts.netloc,
            "user-agent": f"fastproxy/{__version__}",
            "accept-encoding": "identity",
            "content-type": "application/json",
            **checked_headers(headers, OF_THE_CONNECTION),
        }

    async def judge(self, stage: str, request: Request, texts: list[Text]) -> None:
        if not texts:
            return
        body = await _work(
            sum([len(text.value) + 32 for text in texts]), _ask, stage, request, texts
        )
        answer = await self._post(body)
        try:
            verdict = await _work(len(answer), _decode_verdict, answer)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise HookFailure("got no verdict from its service") from None
        if verdict.action == "refuse":
            raise Refuse(
                verdict.status or 400, verdict.message or f"a guardrail refused the {stage}"
            )
        if verdict.action == "rewrite":
            if verdict.texts is None or len(verdict.texts) != len(texts):
                raise HookFailure("got another number of texts from its service than it sent")
            for text, value in zip(texts, verdict.texts, strict=True):
                text.value = value

    async def _post(self, body: bytes) -> bytes:
        pool = _pools.get(self._route)
        head = pool.head("POST", self._target, self._headers | {"content-length": str(len(body))})
        most_bytes = 3 * len(body) + _SPARE_BYTES  # A service may escape all that is not ASCII.
        try:
            status, _, answer = await pool.fetch(head + b"\r\n", body, most_bytes, _CONNECT_SECONDS)
        except UpstreamError as error:
            raise HookFailure(f"called its service, which {error}") from None
        if status != 200:
            raise HookFailure(f"called its service, which answered {status}")
        return answer


class _PromptGuard(Hook):
    def __init__(self, service: _Service) -> None:
        self._service = service

    async def on_request(self, request: Request) -> None:
        await self._service.judge("prompt", request, request.texts())


class _AnswerGuard(Hook):
    def __init__(self, service: _Service, checks_prompts: bool, allows_streams: bool) -> None:
        self._service = service
        self._checks_prompts = checks_prompts
        self._allows_streams = allows_streams

    async def on_request(self, request: Request) -> None:
        if request.stream and not self._allows_streams:
            raise Refuse(400, "answers are checked before they are sent, so `stream` must be false")
        if self._checks_prompts:
            await self._service.judge("prompt", request, request.texts())

    async def on_response(self, request: Request, response: Response) -> None:
        await self._service.judge("answer", request, response.texts())


def _ask(stage: str, request: Request, texts: list[Text]) -> bytes:
    return encode_json(
        {
            "stage": stage,
            "id": request.id,
            "endpoint": request.endpoint,
            "model": request.model,
            "principal": request.principal,
            "project": request.project,
            "end_user": request.end_user,
            "texts": [{"role": text.role, "text": text.value} for text in texts],
        }
    )


async def _work(size: int, work: Callable[..., Result], *arguments: Any) -> Result:
    return await off_loop(size, work, *arguments) if size > LARGE_BYTES else work(*arguments)
