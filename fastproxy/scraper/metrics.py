"""Reading an engine's load, and what bears on its cache, from its Prometheus page."""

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
_TOKENS_READ = [
    e + b"prompt_tokens_total" for e in (b"vllm:", b"llamacpp:", b"sglang:", b"sglang_")
]
_STARTED_AT = b"process_start_time_seconds"
_VLLM_CACHE, _SGLANG_CACHE = b"vllm:cache_config_info", b"sglang:max_total_num_tokens"
_CACHE_FAMILIES = (*_TOKENS_READ, _STARTED_AT, _VLLM_CACHE, _SGLANG_CACHE)
_CACHE_SAMPLE = re.compile(rb"^(" + b"|".join(_CACHE_FAMILIES) + rb")" + _LABELS_AND_VALUE, re.M)
_CACHE_LABEL = re.compile(rb'\b(block_size|num_gpu_blocks)="(\d{1,9})"')
_LABEL = re.compile(rb"\b(dp_rank|priority)\s*=\s*(" + _QUOTED + rb")|" + _QUOTED)
_PROMETHEUS_LINE = re.compile(
    rb"^(?:# (?:HELP|TYPE) |[A-Za-z_:][\w:]*+(?:\{.*\})? +[-+\dNI])", re.M
)
_MOST_REQUESTS = 10**9
_LARGEST_COUNT = 2**53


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


@dataclass(frozen=True)
class CacheReading:
    """Each is 0 if the page does not give it."""

    tokens: int
    started_at: int
    tokens_read: int
    """A counter, which falls only when the engine restarts."""


def read_cache_metrics(page: bytes) -> CacheReading:
    tokens = started_at = tokens_read = 0
    for family, label_text, value_text in _CACHE_SAMPLE.findall(page):
        value = int(_number(value_text, _LARGEST_COUNT) or 0)
        if family == _VLLM_CACHE:  # One line for each data-parallel engine.
            labels = dict(_CACHE_LABEL.findall(label_text))
            tokens += int(labels.get(b"block_size", 0)) * int(labels.get(b"num_gpu_blocks", 0))
        elif family == _SGLANG_CACHE:  # The ranks of one replica share their tokens.
            tokens = max(tokens, value)
        elif family == _STARTED_AT:
            started_at = value
        else:
            tokens_read += value
    return CacheReading(min(tokens, 2**36), started_at, min(tokens_read, _LARGEST_COUNT))


def is_foreign_metrics(page: bytes) -> bool:
    """Whether it is Prometheus text without any scheduler family."""
    return _PROMETHEUS_LINE.search(page) is not None and _SAMPLE.search(page) is None


def _number(text: bytes, most: int = _MOST_REQUESTS) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return min(max(value, 0), most) if math.isfinite(value) else None
