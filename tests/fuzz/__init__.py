"""Fuzz targets, for `tools/fuzz.py`.

Each takes bytes, asserts what must hold of them, and returns what it saw, so that two builds can be
compared.
"""

from tests.fuzz import answers, bodies, metrics, seeds, translations

TARGETS = {
    "sse": (answers.sse, seeds.STREAMS),
    "events": (answers.events, seeds.STREAMS),
    "usage": (answers.usage, seeds.ANSWERS),
    "metrics": (metrics.metrics, seeds.PAGES),
    "json": (bodies.json_body, seeds.REQUESTS),
    "form": (bodies.form_body, seeds.FORMS),
    "requests": (translations.requests, seeds.REQUESTS),
    "answers": (translations.answers, seeds.ANSWERS),
    "streams": (translations.streams, seeds.STREAMS),
}
