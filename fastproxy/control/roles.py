"""What each admin role may do. A route declares that with `allow`, and is closed if it does not."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import Request

from fastproxy.errors import Refusal
from fastproxy.services.admin.audit import AuditedAction
from fastproxy.services.admin.tokens import Actor

Least = Literal["viewer", "operator", "admin"]

OPEN: dict[str, Any] = {"x-least-role": "none", "security": []}
"""For a route that needs no token."""
_RANKS = {"viewer": 1, "operator": 2, "admin": 3}


@dataclass
class AdminRequest:
    """One request to the admin port."""

    actor: Actor | None
    refusal: Refusal | None
    """Why it has no actor."""
    author: str | None
    deed: AuditedAction | None = None
    """Set if it is a write."""
    is_audited: bool = False


visit: ContextVar[AdminRequest] = ContextVar("visit")


def allow(least: Least, action: str | None = None, *, team_admins: bool = False) -> dict[str, Any]:
    """For a route's `openapi_extra`. A write has an `action`, its name in the audit log."""
    return {"x-least-role": least, "x-team-admins": team_admins, "x-action": action}


def current_actor() -> Actor:
    actor = visit.get().actor
    assert actor is not None
    return actor


def confined(filters: dict[str, str]) -> dict[str, str]:
    """A ledger query's filters, held to a team admin's project. Every query goes through it."""
    project = current_actor().project
    if project is None:
        return filters
    if filters.get("project", project) != project:
        message = f"this token sees only the project `{project}`"
        raise Refusal(403, "forbidden", message, param="project")
    return filters | {"project": project}


def declaration_of(route: object) -> dict[str, Any]:
    return getattr(route, "openapi_extra", None) or {}


def deed_of(request: Request, current: AdminRequest) -> AuditedAction | None:
    action = declaration_of(request.scope.get("route")).get("x-action")
    if action is None or (action in ("publish", "rollback") and _is_dry_run(request)):
        return None
    parts = [*request.path_params.values(), request.query_params.get("endpoint")]
    named = " ".join(str(part) for part in parts if part is not None)
    return AuditedAction(current.actor, current.author, action, named or None)


async def authorize(request: Request) -> None:
    """Runs before every route."""
    declared, current = declaration_of(request.scope["route"]), visit.get()
    least = declared.get("x-least-role")
    if least == "none":
        return
    current.deed = deed_of(request, current)
    if current.actor is None:
        raise current.refusal or AssertionError
    if least not in _RANKS:
        raise Refusal(403, "forbidden", "this route declares no role, so it is closed")
    role = current.actor.role
    if not (
        declared["x-team-admins"] if role == "team-admin" else _RANKS.get(role, 0) >= _RANKS[least]
    ):
        raise Refusal(
            403, "forbidden", f"this needs the role `{least}`, and the token has `{role}`"
        )


def _is_dry_run(request: Request) -> bool:
    return request.query_params.get("dry_run", "").lower() in ("1", "on", "t", "true", "y", "yes")
