from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastproxy.scraper.metrics import Reading, is_foreign_metrics, read_metrics
from fastproxy.scraper.windows import read_tgi_window, read_windows, window_of

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "samples" / "metrics"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no captures beside the checkout")

VLLM = b"""\
# HELP vllm:num_requests_waiting Number of requests waiting 99
vllm:num_requests_running{engine="0",model_name="a} 7"} 3.9e+01
vllm:num_requests_waiting{engine="0"} 30.0
vllm:num_requests_waiting{engine="1"} 0.0 1700000000
vllm:num_requests_waiting{engine="2"} NaN
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 30.0
"""
SGLANG = b"""\
sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority=""} 5
sglang:num_running_reqs{dp_rank="0",tp_rank="1",priority=""} 4
sglang:num_running_reqs{dp_rank="0",tp_rank="0",priority="1"} 9
sglang:num_running_reqs{model_name="dp_rank=\\"0\\"",dp_rank="1"} 2
sglang:num_queue_reqs{dp_rank="1"} 1
sglang:num_grammar_queue_reqs{dp_rank="1"} 50
"""


@pytest.mark.parametrize(
    ("page", "reading"),
    [
        (VLLM, Reading("vllm", 39, 30)),
        (VLLM.replace(b"\n", b"\r\n"), Reading("vllm", 39, 30)),
        (SGLANG, Reading("sglang", 7, 1)),
        (b"sglang_num_running_reqs 2\nsglang_num_waiting_reqs 3\n", Reading("sglang", 2, 3)),
        (b"tgi_batch_current_size 4\ntgi_queue_size 6", Reading("tgi", 4, 6)),
        (b"llamacpp:requests_processing NaN\n", None),
        (b"process_open_fds 12\n", None),
    ],
)
def test_load_is_read_from_whole_family_names(page, reading):
    assert read_metrics(page) == reading


def test_only_prometheus_text_counts_as_somebody_elses_metrics():
    assert is_foreign_metrics(b"# TYPE up gauge\nup 1\n")
    assert not is_foreign_metrics(b"<html>Loading model</html>")
    assert not is_foreign_metrics(b"llamacpp:requests_processing NaN\n")


@given(st.lists(st.integers(0, 500), min_size=1, max_size=4), st.text(max_size=12))
def test_no_label_text_changes_the_count(counts, label):
    escaped = label.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    lines = (
        f'vllm:num_requests_running{{engine="{n}",m="{escaped}"}} {c}' for n, c in enumerate(counts)
    )
    assert read_metrics("\n".join(lines).encode()) == Reading("vllm", sum(counts), 0)


def test_windows():
    two = read_windows(b'{"data": [{"id": "a", "max_model_len": 8}, {"id": "b"}, 3]}')
    assert [window_of(two, name) for name in "abc"] == [8, 0, 0]
    assert read_windows(b"<html>") == {}
    assert read_tgi_window(b'{"max_total_tokens": 4096}') == 4096


@needs_samples
@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("vllm-busy", Reading("vllm", 1, 2)),
        ("vllm-idle-by-reason", Reading("vllm", 0, 0)),
        ("sglang-excerpt", Reading("sglang", 0, 0)),
        ("llamacpp-busy", Reading("llamacpp", 2, 1)),
    ],
)
def test_captured_pages(name, reading):
    assert read_metrics((SAMPLES / f"{name}.prom").read_bytes()) == reading


@needs_samples
@pytest.mark.parametrize(("name", "window"), [("vllm", 262144), ("llamacpp", 2048)])
def test_captured_model_lists(name, window):
    assert window_of(read_windows((SAMPLES / f"{name}-models.json").read_bytes()), "any") == window
