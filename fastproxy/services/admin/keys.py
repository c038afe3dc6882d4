"""Client keys: minted, stored as hashes, and revoked."""

import hashlib
import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fastproxy.config.problems import suggestion
from fastproxy.config.schema import Config
from fastproxy.errors import Refusal
from fastproxy.services.snapshot.secrets import SecretReader
from fastproxy.services.times import parse_span, timestamp
from fastproxy.state.store import KeyRecord, TokenRecord, Transaction

_LONGEST_LIFE_SECONDS = 100 * 365 * 86_400


def digest_of(key: str) -> bytes:
    """A key's digest. A fast hash is enough, since a minted key is 256 random bits."""
    return hashlib.sha256(key.encode()).digest()


def parse_expiry(text: str | None, now: float) -> float | None:
    if text is None:
        return None
    try:
        if (span := parse_span(text)) is not None:
            expires = now + span
        else:
            moment = datetime.fromisoformat(text.upper())
            expires = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        expires = 0
    if not now < expires < now + _LONGEST_LIFE_SECONDS:
        message = "expires: must be a time in the next hundred years, or a span such as 90d"
        raise Refusal(400, "invalid_field", message, param="expires")
    return expires


def principals_within(txn: Transaction, project: str | None) -> set[str]:
    """A project's principals, or all for None."""
    snapshot = txn.snapshot()
    principals = snapshot.document.get("principals", {}) if snapshot else {}
    return {name for name, each in principals.items() if project in (None, each.get("project"))}


def create_key(
    txn: Transaction,
    principal: str,
    expires: float | None,
    name: str | None = None,
    project: str | None = None,
    key_id: str | None = None,
) -> dict[str, Any]:
    """Here and below, `project` hides the principals and keys of all others."""
    principals = principals_within(txn, project)
    if principal not in principals and project is not None:
        message = f"the project `{project}` has no principal `{principal}`"
        raise Refusal(403, "forbidden", message, param="principal")
    if principal not in principals:
        hint = suggestion(principal, principals) or "; add it to `principals` and publish"
        message = f"there is no principal `{principal}`{hint}"
        raise Refusal(400, "invalid_field", message, param="principal")
    key = f"fp-{secrets.token_urlsafe(32)}"
    key_id = key_id or f"key_{secrets.token_hex(8)}"
    record = KeyRecord(key_id, principal, time.time(), expires, None, name)
    txn.put_key(digest_of(key), record)
    return _describe(record) | {"key": key}


def created_before(
    txn: Transaction, key_id: str, key: str | None, project: str | None
) -> dict[str, Any] | None:
    """The answer of an earlier `create_key` with that id, if there was one. It needs the key."""
    is_visible = _visible_to(txn, project)
    for digest, record in txn.keys_by_digest():
        if record.id == key_id and is_visible(record):
            if key is not None and digest == digest_of(key) and not record.revoked:
                return _describe(record) | {"key": key}
            fate = "has been revoked" if record.revoked else "can't be shown again, so revoke it"
            raise Refusal(409, "already_created", f"this request made {key_id}, which {fate}")
    return None


def list_keys(
    txn: Transaction, principal: str | None = None, project: str | None = None
) -> list[dict[str, Any]]:
    records = filter(_visible_to(txn, project), (record for _, record in txn.keys_by_digest()))
    chosen = (record for record in records if principal in (None, record.principal))
    return [_describe(record) for record in sorted(chosen, key=lambda record: record.created)]


def revoke_key(txn: Transaction, key_id: str, project: str | None = None) -> dict[str, Any]:
    is_visible = _visible_to(txn, project)
    for record in revoke_where(txn, lambda record: record.id == key_id and is_visible(record)):
        return _describe(record)
    raise Refusal(404, "not_found", "no key has that id; `fastproxy keys list` shows the ids")


def _visible_to(txn: Transaction, project: str | None) -> Callable[[KeyRecord], bool]:
    if project is None:
        return lambda _: True
    principals = principals_within(txn, project)
    return lambda record: record.principal in principals


def _describe(record: KeyRecord) -> dict[str, Any]:
    return {"id": record.id, "principal": record.principal, **times_of(record), "name": record.name}


def times_of(record: KeyRecord | TokenRecord) -> dict[str, Any]:
    times = {"created": record.created, "expires": record.expires, "revoked": record.revoked}
    return {name: seconds and timestamp(int(seconds)) for name, seconds in times.items()}


def revoke_where(txn: Transaction, chosen: Callable[[KeyRecord], bool]) -> list[KeyRecord]:
    revoked = []
    for digest, record in txn.keys_by_digest():
        if chosen(record):
            revoked.append(replace(record, revoked=record.revoked or time.time()))
            txn.put_key(digest, revoked[-1])
    return revoked


def configured_keys(config: Config, reader: SecretReader) -> dict[bytes, str]:
    """The principal for the digest of each key that comes from `key_env` or `key_file`."""
    owners: dict[bytes, list[str]] = {}
    for name, principal in config.principals.items():
        if principal.key and (key := reader.read(principal.key, f"principals.{name}")):
            owners.setdefault(digest_of(key), []).append(name)
    for names in owners.values():
        if len(names) > 1:
            reader.problems.append(f"principals {', '.join(names)} share a key, so it is refused")
    return {digest: names[0] for digest, names in owners.items() if len(names) == 1}
