"""Admin tokens: each has a name and a role, and is stored as a hash."""

import secrets
import time
from dataclasses import dataclass, replace
from typing import Any

from fastproxy.config.problems import suggestion
from fastproxy.config.teams import AdminRole
from fastproxy.errors import Refusal
from fastproxy.services.admin.keys import digest_of, times_of
from fastproxy.state.store import TokenRecord, Transaction


@dataclass(frozen=True)
class Actor:
    """Who is using the admin port, or a command on the data directory."""

    name: str
    role: str
    project: str | None = None
    """A team admin's."""
    id: str | None = None
    """A stored token's id, or `SIGNED_ON`."""


SIGNED_ON = "oidc"
MAIN = Actor("admin", "admin")
LOCAL = Actor("local", "admin")
"""Whoever can read the data directory."""
ROLLOUT = Actor("rollout", "admin")
"""The gateway itself, when it gives a rollout's verdict."""


def new_token() -> str:
    return f"fpa-{secrets.token_urlsafe(32)}"


def create_token(
    txn: Transaction, name: str, role: AdminRole, project: str | None, expires: float | None
) -> dict[str, Any]:
    if name.strip().casefold() in (MAIN.name, LOCAL.name, ROLLOUT.name):
        message = f"name: `{name}` is the name of a built-in token"
        raise Refusal(400, "invalid_field", message, param="name")
    if (role == "team-admin") != (project is not None):
        message = "project: `team-admin` needs one, and no other role takes one"
        raise Refusal(400, "invalid_field", message, param="project")
    snapshot = txn.snapshot()
    projects = snapshot.document.get("projects", {}) if snapshot else {}
    if project is not None and project not in projects:
        message = f"there is no project `{project}`{suggestion(project, projects)}"
        raise Refusal(400, "invalid_field", message, param="project")
    token = new_token()
    record = TokenRecord(f"tok_{secrets.token_hex(8)}", name, role, project, time.time(), expires)
    txn.put_token(digest_of(token), record)
    return _describe(record) | {"token": token}


def list_tokens(txn: Transaction) -> list[dict[str, Any]]:
    records = sorted((record for _, record in txn.tokens_by_digest()), key=lambda r: r.created)
    return list(map(_describe, records))


def revoke_token(txn: Transaction, token_id: str) -> dict[str, Any]:
    for digest, record in txn.tokens_by_digest():
        if record.id == token_id:
            txn.put_token(digest, revoked := replace(record, revoked=record.revoked or time.time()))
            return _describe(revoked)
    raise Refusal(404, "not_found", "no token has that id; `fastproxy tokens list` shows the ids")


def holder_of(txn: Transaction, token: str) -> Actor | None:
    record = txn.token(digest_of(token))
    if record is None or record.revoked or (record.expires and time.time() >= record.expires):
        return None
    return Actor(record.name, record.role, record.project, record.id)


def _describe(record: TokenRecord) -> dict[str, Any]:
    about = {"id": record.id, "name": record.name, "role": record.role, "project": record.project}
    return about | times_of(record)
