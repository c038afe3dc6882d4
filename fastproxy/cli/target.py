"""The gateway that a command acts on: by its data directory, or by its admin port."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from fastproxy.cli.admin import Admin, segment
from fastproxy.cli.options import data_dir_at, existing_data_dir
from fastproxy.cli.output import warn
from fastproxy.config.difference import changes
from fastproxy.config.problems import InvalidConfig
from fastproxy.config.schema import Config, Document
from fastproxy.config.teams import AdminRole
from fastproxy.errors import OperatorError, Refusal
from fastproxy.services.admin import audit, history, keys, publishing, tokens
from fastproxy.services.cluster.node import is_cluster_node
from fastproxy.services.times import parse_range
from fastproxy.state.datadir import read_json
from fastproxy.state.store import Store, Transaction

Answer = dict[str, Any]


class Local:
    """A gateway reached through its data directory, running or not. It answers as the API does."""

    def __init__(self, data_dir: Path | None) -> None:
        self._folder = data_dir_at(data_dir)

    def __str__(self) -> str:
        return str(self._folder.path)

    def stored_document(self) -> Document | None:
        return publishing.stored_document(self._folder)

    def publish(self, config: Config, name: str, dry_run: bool, force: bool) -> Answer:
        if config.hooks:
            self._check_hooks(config, self.stored_document())
        if not self._folder.has_store() and dry_run:  # A dry run creates nothing.
            first = publishing.Publication(1, list(changes({}, config.document())), True, {})
            return asdict(first) | {"needs_force": False}
        self._folder.create()
        with Store(self._folder.store) as store:
            if dry_run:
                with store.reading() as txn:
                    publication = publishing.preview(txn, config)
                    obstacle = publishing.why_a_file_may_not_replace(txn)
                return asdict(publication) | {"needs_force": publication.is_new and bool(obstacle)}
        origin = publishing.Origin("file", publishing.local_user(), name)
        return self._commit("publish", lambda txn: publishing.publish(txn, config, origin, force))

    def roll_back(self, version: int | None, dry_run: bool) -> Answer:
        def preview(txn: Transaction) -> Answer:
            _, config = publishing.earlier_config(txn, version, None)
            return asdict(publishing.preview(txn, config)) | {"unreadable_secrets": []}

        if dry_run and self._folder.is_served():
            return Remote(self._folder.path, None).roll_back(version, dry_run)
        if dry_run:
            return self._read(preview)
        user = publishing.local_user()
        return self._commit(
            "rollback", lambda txn: publishing.roll_back(txn, version, user, self._check_hooks)
        )

    def history(self, limit: int) -> Answer:
        return self._read(lambda txn: history.list_snapshots(txn, limit))

    def snapshot(self, version: int | None) -> Answer:
        return self._read(lambda txn: history.show_snapshot(txn, version))

    def create_key(self, principal: str, expires: str | None, name: str | None) -> Answer:
        moment = keys.parse_expiry(expires, time.time())
        return self._write(
            "keys.create", lambda txn: keys.create_key(txn, principal, moment, name)
        )[0]

    def list_keys(self) -> Answer:
        return self._read(lambda txn: {"keys": keys.list_keys(txn)})

    def revoke_key(self, key_id: str) -> Answer:
        return self._write("keys.revoke", lambda txn: keys.revoke_key(txn, key_id))[0]

    def create_token(
        self, name: str, role: AdminRole, project: str | None, expires: str | None
    ) -> Answer:
        moment = keys.parse_expiry(expires, time.time())
        return self._write(
            "tokens.create", lambda txn: tokens.create_token(txn, name, role, project, moment)
        )[0]

    def list_tokens(self) -> Answer:
        return self._read(lambda txn: {"tokens": tokens.list_tokens(txn)})

    def revoke_token(self, token_id: str) -> Answer:
        return self._write("tokens.revoke", lambda txn: tokens.revoke_token(txn, token_id))[0]

    def audit(self, limit: int, before: int | None) -> Answer:
        return self._read(lambda txn: audit.list_entries(txn, limit, before))

    def replay(self, config: Config, since: str) -> Iterator[Answer]:
        """Yields lines of progress, and then the report."""
        folder = existing_data_dir(self._folder.path)
        if folder.is_served():  # A running gateway knows the engines' context windows.
            yield from Remote(folder.path, None).replay(config, since)
            return
        from fastproxy.services.replay.run import Replay  # Imported late, as numpy is slow to load.
        from fastproxy.state.ledger.writer import take_in_spool

        folder.refuse_losses(folder.ledger)
        take_in_spool(folder.ledger, folder.spool)
        start, end = parse_range(since, None, ZoneInfo(config.budgets.timezone), time.time())
        with Store(folder.store) as store:
            replay = Replay(folder.ledger, store, config, start, end, {})
            while replay.advance():
                yield {"done": replay.done, "total": replay.total}
            yield {"report": replay.report()}

    def _check_hooks(self, config: Config, stored: Document | None) -> None:
        """Only a running gateway knows its --hooks files and its secrets."""
        # Imported late, so that commands without hooks start quickly.
        from fastproxy.hooks.building import changes_hooks, check_offline
        from fastproxy.hooks.registry import Registry

        if not changes_hooks(config, stored):
            return
        if self._folder.is_served() and self._folder.gateway.exists():
            hooks = [each | {"projects": None} for each in config.document()["hooks"]]
            admin = Admin(self._folder.path, None)
            admin.call("POST", "/admin/snapshots", {"hooks": hooks}, dry_run=True)
            return
        errors, warnings = check_offline(config, Registry(), may_lack_files=True)
        if errors:
            raise InvalidConfig(errors)
        for warning in warnings:
            warn(warning.describe())

    def _read(self, query: Callable[[Transaction], Answer]) -> Answer:
        with Store(existing_data_dir(self._folder.path).store) as store, store.reading() as txn:
            return query(txn)

    def _write(self, action: str, change: Callable[[Transaction], Answer]) -> tuple[Answer, bool]:
        """The answer, and whether a gateway is running. If so, every worker has the change."""
        if is_cluster_node(self._folder):
            raise OperatorError(
                f"{self} is a cluster's node and is not running; use another's --url"
            )
        with Store(existing_data_dir(self._folder.path).store) as store:
            deed = audit.AuditedAction(tokens.LOCAL, publishing.local_user(), action)
            try:
                with store.writing() as txn:
                    answer = deed.audited(change)(txn)
            except Refusal as refusal:
                with store.writing() as txn:
                    deed.record_refusal(txn, refusal.status, refusal.code)
                raise
            return answer, publishing.wait_for_workers(self._folder, store)

    def _commit(
        self, action: str, write: Callable[[Transaction], publishing.Publication]
    ) -> Answer:
        answer, is_live = self._write(action, lambda txn: asdict(write(txn)))
        unreadable = is_live and read_json(self._folder.unreadable_secrets)
        return answer | {"live": is_live, "unreadable_secrets": unreadable or []}


class Remote:
    """A gateway reached through its admin port."""

    def __init__(
        self, data_dir: Path | None, url: str | None, canary: Answer | None = None
    ) -> None:
        self._admin = Admin(data_dir, url)
        self._canary = canary or {}

    def stored_document(self) -> Document | None:
        return self.snapshot(None)["config"] if self.history(1)["current"] else None

    def publish(self, config: Config, name: str, dry_run: bool, force: bool) -> Answer:
        query = {"file": name, "dry_run": dry_run, "force": force} | self._canary
        answer = self._admin.call("POST", "/admin/snapshots", config.document(), **query)
        return answer | {"live": not dry_run}

    def roll_back(self, version: int | None, dry_run: bool) -> Answer:
        path = f"/admin/snapshots/{'previous' if version is None else version}/rollback"
        return self._admin.call("POST", path, **({"dry_run": True} if dry_run else {})) | {
            "live": not dry_run
        }

    def history(self, limit: int) -> Answer:
        return self._admin.call("GET", "/admin/snapshots", limit=limit)

    def snapshot(self, version: int | None) -> Answer:
        return self._admin.call("GET", f"/admin/snapshots/{version or 'current'}")

    def create_key(self, principal: str, expires: str | None, name: str | None) -> Answer:
        wanted = {"principal": principal, "expires": expires} | ({"name": name} if name else {})
        return self._admin.call("POST", "/admin/keys", wanted)

    def list_keys(self) -> Answer:
        return self._admin.call("GET", "/admin/keys")

    def revoke_key(self, key_id: str) -> Answer:
        return self._admin.call("DELETE", f"/admin/keys/{segment(key_id)}")

    def create_token(
        self, name: str, role: AdminRole, project: str | None, expires: str | None
    ) -> Answer:
        wanted = {"name": name, "role": role, "project": project, "expires": expires}
        return self._admin.call("POST", "/admin/tokens", wanted)

    def list_tokens(self) -> Answer:
        return self._admin.call("GET", "/admin/tokens")

    def revoke_token(self, token_id: str) -> Answer:
        return self._admin.call("DELETE", f"/admin/tokens/{segment(token_id)}")

    def audit(self, limit: int, before: int | None) -> Answer:
        return self._admin.call(
            "GET", "/admin/audit", limit=limit, **({"before": before} if before else {})
        )

    def replay(self, config: Config, since: str) -> Iterator[Answer]:
        question = {"config": config.document(), "from": since}
        return self._admin.lines("/admin/routing/replay", question)


def target(data_dir: Path | None, url: str | None) -> Local | Remote:
    folder = data_dir_at(data_dir)
    # A cluster's writes go through Redis, which only the running gateway is connected to.
    if url or (folder.is_served() and is_cluster_node(folder)):
        return Remote(data_dir, url)
    return Local(data_dir)
