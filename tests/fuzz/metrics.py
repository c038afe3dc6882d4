"""Reading an engine's Prometheus page."""

from fastproxy.scraper.metrics import is_foreign_metrics, read_metrics
from tests.fuzz.reference import is_count


def metrics(data):
    reading = read_metrics(data)
    if reading is not None:
        assert is_count(reading.running) and is_count(reading.waiting)
        assert not is_foreign_metrics(data)
    lines = data.split(b"\n")
    assert read_metrics(b"\n# HELP other\nother 7\n".join(lines)) == reading
    assert read_metrics(b"\n".join(b"# " + line for line in lines)) is None
    return reading, is_foreign_metrics(data)
