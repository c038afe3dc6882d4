"""Snapshots as operators see them: who changed what, and when."""

from dataclasses import asdict
from typing import Any

from fastproxy.config.difference import changes
from fastproxy.services.admin.publishing import find_snapshot
from fastproxy.services.times import timestamp
from fastproxy.state.store import Snapshot, Transaction

_HIDDEN = "(hidden)"


def list_snapshots(txn: Transaction, limit: int, before: int | None = None) -> dict[str, Any]:
    """A page of the history, newest first."""
    newest = txn.version() if before is None else min(before - 1, txn.version())
    described: list[dict[str, Any]] = []
    snapshot = txn.snapshot(newest)
    while snapshot is not None and len(described) < limit:
        previous = txn.snapshot(snapshot.version - 1)
        described.append(_describe(txn, snapshot, previous))
        snapshot = previous
    return {"current": txn.version(), "snapshots": described, "has_more": snapshot is not None}


def show_snapshot(txn: Transaction, version: int | None) -> dict[str, Any]:
    snapshot = find_snapshot(txn, version)
    return _describe(txn, snapshot, txn.snapshot(snapshot.version - 1)) | {
        "config": snapshot.document
    }


def show_candidate(txn: Transaction) -> dict[str, Any] | None:
    if (candidate := txn.candidate()) is None:
        return None
    return _describe(txn, candidate, txn.snapshot()) | {"config": candidate.document}


def _describe(txn: Transaction, snapshot: Snapshot, previous: Snapshot | None) -> dict[str, Any]:
    difference = changes(previous.document if previous else {}, snapshot.document)
    is_known = previous is not None or snapshot.version == 1  # The one before may have been pruned.
    return {
        "version": snapshot.version,
        "time": timestamp(snapshot.time),
        "author": snapshot.author,
        "token": txn.publisher(snapshot.version),
        "source": snapshot.source,
        "note": snapshot.note,
        "changes": list(map(asdict, difference)) if is_known else [],
    }


def hide_webhook(described: dict[str, Any]) -> None:
    """A literal address is the one secret that a snapshot can hold, and is for admins alone."""
    for change in described["changes"]:
        if change["path"] == "alerts.webhook":
            change |= {
                side: _HIDDEN for side in ("before", "after") if isinstance(change[side], str)
            }
    alerts = described.get("config", {}).get("alerts", {})
    if isinstance(alerts.get("webhook"), str):
        alerts["webhook"] = _HIDDEN
