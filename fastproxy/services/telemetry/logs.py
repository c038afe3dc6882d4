"""How the gateway's processes log."""

import logging
import queue
from logging.handlers import QueueHandler, QueueListener
from pathlib import Path

import orjson

from fastproxy.services.times import timestamp

_BACKLOG_LINES = 10_000


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "process": _process_name(),
            "pid": record.process,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(line, default=repr).decode()


def _process_name() -> str | None:
    try:
        return Path("/proc/self/comm").read_text().strip().removeprefix("fp-")
    except OSError:  # A process that is out of descriptors must still be able to say so.
        return None


class _DroppingQueue(QueueHandler):
    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        return record

    def enqueue(self, record: logging.LogRecord) -> None:
        assert isinstance(self.queue, queue.Queue)
        if self.queue.qsize() < _BACKLOG_LINES:
            self.queue.put_nowait(record)


def start_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JsonLines() if as_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(handlers=[handler])
    logging.getLogger("fastproxy").setLevel(logging.INFO)
    # This logger quotes from every malformed form. The client is told instead.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


def log_from_a_thread() -> None:
    """Moves logging to a thread, so that a stalled log reader can't block a worker."""
    root = logging.getLogger()
    lines: queue.Queue[logging.LogRecord] = queue.Queue()
    QueueListener(lines, *root.handlers).start()
    root.handlers = [_DroppingQueue(lines)]
