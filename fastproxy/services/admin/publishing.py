"""The one transaction by which a configuration becomes a snapshot."""

import hashlib
import os
import pwd
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import orjson

from fastproxy.config.difference import Change, changes
from fastproxy.config.schema import Config, Document, as_written
from fastproxy.config.validation import validate
from fastproxy.errors import OperatorError, Refusal
from fastproxy.services.admin.audit import AuditedAction
from fastproxy.services.admin.keys import revoke_where
from fastproxy.services.admin.tokens import LOCAL
from fastproxy.state.board import read_generations
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import SNAPSHOTS_KEPT, Snapshot, Source, Store, Transaction

CATCH_UP_SECONDS = 30


@dataclass(frozen=True)
class Publication:
    """The outcome of a publish, or of its dry run."""

    version: int
    changes: list[Change]
    is_new: bool
    revoked_keys: dict[str, str]
    """The keys that this publish revokes: each key's principal, by key id."""


@dataclass(frozen=True)
class Origin:
    source: Source
    author: str
    note: str = ""
    token: str | None = None
    """The name of the token that was used, if one was."""


def stored_document(data_dir: DataDir) -> Document | None:
    """The configuration that a file would replace. Not for a process that has the store open."""
    if not data_dir.has_store():
        return None
    with Store(data_dir.store) as store, store.reading() as txn:
        snapshot = txn.snapshot()
    return snapshot.document if snapshot else None


def preview(txn: Transaction, config: Config) -> Publication:
    current = txn.snapshot()
    before = current.document if current else {}
    difference = list(changes(before, config.document()))
    is_new = current is None or bool(difference)
    gone = before.get("principals", {}).keys() - config.principals.keys()
    keys = [key for _, key in txn.keys_by_digest()] if gone else []
    revoked = {key.id: key.principal for key in keys if key.principal in gone and not key.revoked}
    return Publication(txn.version() + is_new, difference, is_new, revoked)


def publish(txn: Transaction, config: Config, origin: Origin, force: bool = False) -> Publication:
    """Stores a configuration as a new snapshot, unless it equals the current one."""
    refuse_during_rollout(txn)
    publication = preview(txn, config)
    if origin.source == "file":
        if publication.is_new and not force and (reason := why_a_file_may_not_replace(txn)):
            raise Refusal(409, "edited_since_last_file", reason)
        txn.set_meta("file_version", publication.version)
    if publication.is_new:
        if publication.revoked_keys:
            # Otherwise a later principal of the same name would inherit these keys.
            revoke_where(txn, lambda key: key.id in publication.revoked_keys)
        version, document = publication.version, config.document()
        txn.add_snapshot(
            Snapshot(version, time.time(), origin.author, origin.source, document, origin.note)
        )
        txn.set_publisher(version, origin.token)
    return publication


def refuse_during_rollout(txn: Transaction) -> None:
    if (rollout := txn.rollout()) is not None and rollout.state == "running":
        message = (
            f"version {rollout.version} is being rolled out; wait for its verdict, or use "
            "`fastproxy rollout promote` or `fastproxy rollout abort`"
        )
        raise Refusal(409, "rollout_running", message)


def digest_of_file(config: Config) -> bytes:
    return hashlib.sha256(orjson.dumps(as_written(config.document()))).digest()


def publish_locally(txn: Transaction, config: Config, origin: Origin) -> Publication:
    """For a gateway that is starting or reloading. Only a new version is audited."""
    publication = publish(txn, config, origin)
    if publication.is_new:
        AuditedAction(LOCAL, origin.author, "publish").record(txn, vars(publication))
    return publication


def why_a_file_may_not_replace(txn: Transaction) -> str | None:
    current = txn.snapshot()
    if current is None or current.source not in ("admin", "rollback"):
        return None
    # A file equal to this version has been published.
    if txn.meta("file_version") == current.version:
        return None
    return (
        f"version {current.version} ({current.note}, by {current.author}) was not made from a "
        "file, and would be overwritten; see the difference with --dry-run, then use --force"
    )


def publish_if_changed(txn: Transaction, config: Config, name: str) -> Publication | None:
    """Publishes `serve -c`'s file only if it changed, so a restart undoes no later `publish`."""
    digest, rollout = digest_of_file(config), txn.rollout()
    if rollout is not None and rollout.digest == digest:
        txn.set_meta("served_file", digest)  # The rollout decides whether it is served.
    if txn.meta("served_file") == digest:
        return None
    publication = publish_locally(txn, config, Origin("file", local_user(), name))
    txn.set_meta("served_file", digest)
    return publication


def roll_back(
    txn: Transaction,
    version: int | None,
    author: str,
    check: Callable[[Config, Document], None] | None = None,
    token: str | None = None,
) -> Publication:
    """An old configuration becomes the newest version. By default, the one before the current."""
    number, config = earlier_config(txn, version, check)
    return publish(txn, config, Origin("rollback", author, f"rollback to version {number}", token))


def earlier_config(
    txn: Transaction, version: int | None, check: Callable[[Config, Document], None] | None
) -> tuple[int, Config]:
    """The version that a rollback would restore, and its configuration."""
    if version is None:
        version, rollout = txn.version() - 1, txn.rollout()
        if rollout is not None and (rollout.state, rollout.version) == ("rolled_back", version):
            version -= 2  # Not to the withdrawn candidate, nor to what is live again.
        if version < 1:
            raise Refusal(404, "not_found", "there is no earlier version to roll back to")
    old = find_snapshot(txn, version)
    config = validate(old.document, Path(), old.document)
    if check is not None:
        check(config, find_snapshot(txn, None).document)
    return version, config


def find_snapshot(txn: Transaction, version: int | None) -> Snapshot:
    """The snapshot of a version, or the current one for None. Raises a 404 `Refusal`."""
    newest = txn.version()
    snapshot = txn.snapshot(version) if version is None or 0 < version <= newest else None
    if snapshot is None:
        kept = f"{max(newest - SNAPSHOTS_KEPT, 0) + 1} to {newest}"
        message = f"there is no version {version}; those kept are {kept}"
        raise Refusal(404, "not_found", message if newest else "nothing has been published yet")
    return snapshot


def wait_for_workers(data_dir: DataDir, store: Store) -> bool:
    """Returns once every worker has seen what is stored now; False if no gateway is running."""
    generation = store.generation()
    deadline = time.monotonic() + CATCH_UP_SECONDS
    while data_dir.is_served():
        # Until gateway.json is there, the board may be the last run's.
        if data_dir.gateway.exists() and min(read_generations(data_dir.board)) >= generation:
            return True
        if time.monotonic() > deadline:
            raise OperatorError(
                f"the change is stored, but not every worker took it up in {CATCH_UP_SECONDS} s; "
                "see the gateway's log"
            )
        time.sleep(0.01)
    return False


def local_user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # Containers often run under an id that has no name.
        return f"uid {os.getuid()}"
