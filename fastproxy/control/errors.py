"""The admin port's errors, in the same shape as the client port's."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from fastproxy.config.problems import InvalidConfig, dotted
from fastproxy.config.validation import in_plain_words
from fastproxy.dialects.chat.dialect import CHAT_DIALECT
from fastproxy.errors import OperatorError, Refusal


def error_response(refusal: Refusal) -> Response:
    headers = {"www-authenticate": "Bearer"} if refusal.status == 401 else None
    return Response(CHAT_DIALECT.refusal_body(refusal), refusal.status, headers, "application/json")


def explain_errors(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(_: Request, refusal: Refusal) -> Response:
        return error_response(refusal)

    @app.exception_handler(InvalidConfig)
    async def not_valid(_: Request, invalid: InvalidConfig) -> Response:
        message = "\n".join(
            f"line {problem.line}: {problem.describe()}" if problem.line else problem.describe()
            for problem in invalid.problems
        )
        path = invalid.problems[0].path or None
        return error_response(Refusal(400, "invalid_config", message, param=path))

    @app.exception_handler(OperatorError)
    async def failed(_: Request, error: OperatorError) -> Response:
        return error_response(Refusal(503, "unavailable", str(error)))

    @app.exception_handler(HTTPException)
    async def not_routed(_: Request, error: HTTPException) -> Response:
        code = {404: "unknown_route", 405: "method_not_allowed"}.get(error.status_code)
        response = error_response(
            Refusal(error.status_code, code or "invalid_request", error.detail)
        )
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        faults: dict[str, str] = {}
        for each in error.errors():
            field, cause = _field(each), _cause(each)
            faults[field] = f"{faults[field]}, or {cause}" if field in faults else cause
        message = "; ".join(f"{field}: {cause}" for field, cause in faults.items())
        return error_response(Refusal(400, "invalid_field", message, param=next(iter(faults))))


def _field(fault: dict[str, Any]) -> str:
    place, *steps = fault["loc"]
    if fault["type"] == "json_invalid":
        return "body"
    # After a parameter's name come only pydantic's names for the members of a union.
    return dotted(tuple(steps if place == "body" else steps[:1])) or "body"


def _cause(fault: dict[str, Any]) -> str:
    if isinstance(fault.get("input"), bytes):
        return "must be JSON, sent with `Content-Type: application/json`"
    return in_plain_words(fault["type"], fault["msg"])
