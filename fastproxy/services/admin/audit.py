"""The audit log: every admin write, and every one that was refused."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.services.admin.tokens import Actor
from fastproxy.services.times import timestamp
from fastproxy.state.store import Transaction

Answer = TypeVar("Answer")

_DETAILS = ("version", "principal", "name", "role", "project", "revoked_keys", "percent", "reason")
"""Of a write's answer. The others may hold a secret."""
# A key or a token that was pasted where a name or an id belongs.
_SECRET = re.compile(r"(?<![A-Za-z0-9])(?:fpa?-|sk-|eyJ)[\w.-]{16,}")


@dataclass(frozen=True)
class AuditedAction:
    """Who does what to what."""

    actor: Actor | None
    """None if the request had no valid token."""
    author: str | None
    """As declared, and taken on trust."""
    action: str
    object: str | None = None

    def audited(self, change: Callable[[Transaction], Answer]) -> Callable[[Transaction], Answer]:
        """The change and its entry, so that both are committed or neither is."""

        def both(txn: Transaction) -> Answer:
            answer = change(txn)
            self.record(
                txn, answer if isinstance(answer, dict) else getattr(answer, "__dict__", {})
            )
            return answer

        return both

    def record(self, txn: Transaction, answer: dict[str, Any]) -> None:
        details = {name: answer[name] for name in _DETAILS if answer.get(name)}
        if isinstance(details.get("name"), str):
            details["name"] = without_secrets(details["name"])
        made = answer.get("id") or (f"version {answer['version']}" if "version" in answer else None)
        entry = self._entry("done") | {"details": details}
        txn.add_audit_entry(entry | {"object": entry["object"] or made})

    def record_refusal(
        self, txn: Transaction, status: int, code: str | None, count: int = 1
    ) -> None:
        details = {"status": status, "code": code} | ({"count": count} if count > 1 else {})
        txn.add_audit_entry(self._entry("refused") | {"details": details})

    def _entry(self, outcome: str) -> dict[str, Any]:
        actor = self.actor
        return {
            "time": time.time(),
            "token": actor and actor.name,
            "token_id": actor and actor.id,
            "role": actor and actor.role,
            "author": self.author and without_secrets(self.author),
            "action": self.action,
            "object": self.object and without_secrets(self.object),
            "outcome": outcome,
        }


def without_secrets(text: str) -> str:
    short = "".join(filter(str.isprintable, text[: 2 * MAX_NAME_LENGTH]))
    return _SECRET.sub("[secret]", short)


def list_entries(txn: Transaction, limit: int, before: int | None = None) -> dict[str, Any]:
    """A page of the log, newest first."""
    entries = txn.audit_entries() if before is None else txn.audit_entries(before)
    page = [
        {"id": number} | entry | {"time": timestamp(entry["time"])}
        for number, entry in islice(entries, limit + 1)
    ]
    return {"entries": page[:limit], "has_more": len(page) > limit}
