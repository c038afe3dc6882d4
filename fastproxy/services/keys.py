"""Client keys: minted, stored as hashes, and revoked."""

import hashlib
import secrets
import time
from collections.abc import Callable
from dataclasses import replace

from fastproxy.config.problems import suggestion
from fastproxy.config.schema import Config
from fastproxy.errors import OperatorError
from fastproxy.services.secrets import SecretReader
from fastproxy.state.store import KeyRecord, Store, Transaction


def digest_of(key: str) -> bytes:
    """A fast hash is enough: a minted key is 256 random bits."""
    return hashlib.sha256(key.encode()).digest()


def create_key(store: Store, principal: str, expires: float | None = None) -> tuple[KeyRecord, str]:
    key = f"fp-{secrets.token_urlsafe(32)}"
    record = KeyRecord(f"key_{secrets.token_hex(8)}", principal, time.time(), expires)
    with store.writing() as txn:
        snapshot = txn.snapshot()
        principals = snapshot.document.get("principals", {}) if snapshot else {}
        if principal not in principals:
            hint = suggestion(principal, principals) or "; add it to `principals` and publish"
            raise OperatorError(f"there is no principal `{principal}`{hint}")
        txn.put_key(digest_of(key), record)
    return record, key


def list_keys(store: Store) -> list[KeyRecord]:
    with store.reading() as txn:
        return sorted((record for _, record in txn.keys_by_digest()), key=lambda key: key.created)


def revoke_key(store: Store, key_id: str) -> KeyRecord:
    with store.writing() as txn:
        for record in revoke_where(txn, lambda record: record.id == key_id):
            return record
    raise OperatorError("no key has that id; `fastproxy keys list` shows the ids")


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
