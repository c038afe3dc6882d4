"""Where a starting gateway gets its configuration."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fastproxy.config import catalog
from fastproxy.config.loading import LoadedFile, load_file
from fastproxy.config.problems import InvalidConfig
from fastproxy.config.schema import Config, as_written
from fastproxy.errors import OperatorError, Refusal
from fastproxy.hooks.building import served_problems
from fastproxy.services.admin.publishing import (
    Origin,
    local_user,
    publish_if_changed,
    publish_locally,
    stored_document,
)
from fastproxy.services.cluster.node import NodeSettings
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import Source, Store
from fastproxy.supervisor.children import Child

log = logging.getLogger(__name__)

Result = TypeVar("Result")


class StoredSnapshot:
    """A configuration source that serves what was last published. The others extend it."""

    is_throwaway = False
    """Whether a temporary data directory will do."""
    node_settings: NodeSettings | None = None
    """Set by `prepare`, in a cluster."""

    def prepare(self, data_dir: DataDir) -> None:
        with Store(data_dir.store) as store, store.reading() as txn:
            if not txn.version():
                log.warning("nothing is configured yet: publish a file, or start with -c or --demo")

    def reload(self, data_dir: DataDir) -> None:
        log.warning("SIGHUP is ignored: the gateway was started without -c")

    def children(self, data_dir: DataDir, url: str) -> Sequence[Child]:
        return ()

    def greeting(self, url: str) -> str:
        return ""


class ConfigFile(StoredSnapshot):
    def __init__(self, path: Path) -> None:
        self._path = path

    def prepare(self, data_dir: DataDir) -> None:
        loaded = load_for_serving(self._path, data_dir)
        for warning in loaded.warnings:
            log.warning("%s", warning.describe(str(self._path)))
        with Store(data_dir.store) as store, store.writing() as txn:
            try:
                publication = publish_if_changed(txn, loaded.config, self._path.name)
            except Refusal as refusal:
                if refusal.code == "rollout_running":
                    log.warning("%s is not published, since %s", self._path, refusal.message)
                    return
                message = (
                    "%s would undo an admin edit or a rollback, so the stored version %d is "
                    "served; `fastproxy publish --force` overwrites it"
                )
                log.warning(message, self._path, txn.version())
                return
            stored = txn.snapshot()
        assert stored is not None
        if publication is not None and publication.is_new:
            log.info("published %s as version %d", self._path, stored.version)
        elif as_written(stored.document) != as_written(loaded.config.document()):
            message = "%s has not changed since it was last read, so the later version %d is served"
            log.warning(message, self._path, stored.version)
        elif stored.document != loaded.config.document():
            message = (
                "the catalog has other prices than version %d; `fastproxy publish %s` takes them"
            )
            log.warning(message, stored.version, self._path)
        else:
            log.info("%s is unchanged; serving version %d", self._path, stored.version)

    def reload(self, data_dir: DataDir) -> None:
        try:
            self.prepare(data_dir)
        except (OperatorError, OSError) as error:
            log.error("the configuration stays as it was:\n%s", error)


def load_for_serving(path: Path, data_dir: DataDir) -> LoadedFile:
    loaded = load_file(path, stored_document(data_dir), partial(_apart, catalog.look_up))
    if loaded.config.hooks and (problems := _apart(served_problems, loaded.config.hooks)):
        raise InvalidConfig(problems, str(path))
    return loaded


def _apart(work: Callable[[Any], Result], argument: object) -> Result:
    """In a process of its own, or every child would inherit the catalog, or what hooks load."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(work, argument).result()


def publish_generated(data_dir: DataDir, config: Config, source: Source) -> None:
    """Publishes for --demo or --backend, but never over what an operator has published."""
    with Store(data_dir.store) as store, store.writing() as txn:
        current = txn.snapshot()
        if current is not None and current.source not in ("demo", "backend"):
            raise OperatorError(
                f"--{source} would replace the configuration in {data_dir.path}; "
                "use another --data-dir"
            )
        publish_locally(txn, config, Origin(source, local_user(), f"serve --{source}"))
