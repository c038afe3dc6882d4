"""Reading an engine's load from its Prometheus page."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

_FAMILIES = {
    b"vllm:num_requests_running": ("vllm", "running"),
    b"vllm:num_requests_waiting": ("vllm", "waiting"),
    b"sglang:num_running_reqs": ("sglang", "running"),
    b"sglang:num_queue_reqs": ("sglang", "waiting"),
    b"sglang_num_running_reqs": ("sglang", "running"),
    b"sglang_num_queue_reqs": ("sglang", "waiting"),
    b"sglang_num_waiting_reqs": ("sglang", "waiting"),
    b"llamacpp:requests_processing": ("llamacpp", "running"),
    b"llamacpp:requests_deferred": ("llamacpp", "waiting"),
    b"tgi_batch_current_size": ("tgi", "running"),
    b"tgi_queue_size": ("tgi", "waiting"),
}
_QUOTED = rb'"(?:[^"\\\n]|\\.)*+"'
_LABELS_AND_VALUE = rb'(?:[ \t]*\{((?:[^"}\n]|' + _QUOTED + rb")*+)\}[ \t]*|[ \t]+)(\S+)"
_SAMPLE = re.compile(rb"^(" + b"|".join(_FAMILIES) + rb")" + _LABELS_AND_VALUE, re.M)
_LABEL = re.compile(rb"\b(dp_rank|priority)\s*=\s*(" + _QUOTED + rb")|" + _QUOTED)
_PROMETHEUS_LINE = re.compile(
    rb"^(?:# (?:HELP|TYPE) |[A-Za-z_:][\w:]*+(?:\{.*\})? +[-+\dNI])", re.M
)
_MOST_REQUESTS = 10**9


@dataclass(frozen=True)
class Reading:
    engine: str
    running: int
    waiting: int


def read_metrics(page: bytes) -> Reading | None:
    """None if the page has no scheduler family with a usable value."""
    engine = None
    shards: dict[str, dict[object, float]] = {
        "running": defaultdict(float),
        "waiting": defaultdict(float),
    }
    for number, (family, label_text, value_text) in enumerate(_SAMPLE.findall(page)):
        kind, quantity = _FAMILIES[family]
        value = _number(value_text)
        if value is None or engine not in (None, kind):
            continue
        shard: object = number
        if kind == "sglang":
            # A priority's line is part of the total, and the ranks of one data-parallel replica
            # all report the same queue.
            labels = dict(_LABEL.findall(label_text))
            if labels.get(b"priority", b'""') != b'""':
                continue
            shard = labels.get(b"dp_rank")
        engine = kind
        shards[quantity][shard] = max(shards[quantity][shard], value)
    if engine is None:
        return None
    running, waiting = (
        min(round(sum(values.values())), _MOST_REQUESTS) for values in shards.values()
    )
    return Reading(engine, running, waiting)


def is_foreign_metrics(page: bytes) -> bool:
    """Whether it is Prometheus text without any scheduler family."""
    return _PROMETHEUS_LINE.search(page) is not None and _SAMPLE.search(page) is None


def _number(text: bytes) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return min(max(value, 0), _MOST_REQUESTS) if math.isfinite(value) else None
