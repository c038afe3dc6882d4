"""The one transaction by which a configuration becomes a snapshot."""

import hashlib
import os
import pwd
import time
from dataclasses import dataclass

import orjson

from fastproxy.config.difference import Change, changes
from fastproxy.config.schema import Config, Document
from fastproxy.errors import OperatorError
from fastproxy.services.keys import revoke_where
from fastproxy.state.board import read_generations
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import Snapshot, Source, Store, Transaction

CATCH_UP_SECONDS = 30


@dataclass(frozen=True)
class Publication:
    version: int
    changes: list[Change]
    is_new: bool


def stored_document(data_dir: DataDir) -> Document | None:
    """The configuration that a file would replace. Not for a process that has the store open."""
    if not data_dir.store.exists():
        return None
    with Store(data_dir.store) as store, store.reading() as txn:
        snapshot = txn.snapshot()
    return snapshot.document if snapshot else None


def preview(txn: Transaction, config: Config) -> Publication:
    current = txn.snapshot()
    difference = list(changes(current.document if current else {}, config.document()))
    is_new = current is None or bool(difference)
    return Publication(txn.version() + is_new, difference, is_new)


def publish(txn: Transaction, config: Config, source: Source) -> Publication:
    """A configuration equal to the current one makes no new version."""
    publication = preview(txn, config)
    if publication.is_new:
        current = txn.snapshot()
        gone = set(current.document.get("principals", ()) if current else ()) - set(
            config.principals
        )
        if gone:  # Or a later principal of the same name would bring its keys back to life.
            revoke_where(txn, lambda key: key.principal in gone)
        txn.add_snapshot(
            Snapshot(publication.version, time.time(), _user(), source, config.document())
        )
    return publication


def publish_if_changed(txn: Transaction, config: Config) -> Publication | None:
    """For `serve -c`: a file that is as it was last read must not undo a later `publish`."""
    digest = hashlib.sha256(orjson.dumps(config.document())).digest()
    if txn.meta("served_file") == digest:
        return None
    txn.set_meta("served_file", digest)
    return publish(txn, config, "file")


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


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # Containers often run under an id that has no name.
        return f"uid {os.getuid()}"
