"""Counting values, and decoding and encoding in steps, against the plain ways."""

import asyncio
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastproxy import offload
from fastproxy.dialects import stepwise
from fastproxy.dialects.values import MAX_ITEMS, MAX_VALUES, Tally, has_too_many_values

TEXTS = st.text('a"\\,[]{}\né界😀u', max_size=30)
DOCUMENTS = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=15,
)


def counted(value):
    """Strings, containers and commas."""
    if type(value) not in (list, dict):
        return int(type(value) is str), 0, 0
    inner = [*value, *value.values()] if type(value) is dict else value
    own = 0, 1, max(len(value) - 1, 0)
    return tuple(map(sum, zip(own, *map(counted, inner), strict=True)))


@settings(deadline=None)
@given(DOCUMENTS, st.integers(1, 9), st.booleans())
def test_a_tally_is_exact_wherever_the_text_is_cut(document, step, is_ascii):
    data, tally = json.dumps(document, ensure_ascii=is_ascii).encode(), Tally()
    for start in range(0, len(data), step):
        tally.feed(data[start : start + step])
    assert (tally.strings, tally.opened, tally.commas) == counted(document)
    assert tally.is_balanced


@pytest.mark.parametrize(
    ("item", "most"), [(b"{}", MAX_VALUES - 1), (b'""', MAX_VALUES - 1), (b"1", MAX_ITEMS)]
)
def test_the_limits_are_exact(item, most):
    assert not has_too_many_values(b"[%b]" % b",".join([item] * most))
    assert has_too_many_values(b"[%b]" % b",".join([item] * (most + 1)))


@settings(deadline=None)
@given(DOCUMENTS, st.integers(1, 9), st.booleans())
def test_steps_change_nothing(document, step, is_ascii):
    data = json.dumps(document, ensure_ascii=is_ascii, indent=1).encode()
    with pytest.MonkeyPatch.context() as patch:
        for module in (stepwise, offload):
            patch.setattr(module, "SLICE", step)
            patch.setattr(module, "HUGE_BYTES", 0)
        assert stepwise.decode_in_steps(msgspec.Raw(data)) == document
        written = asyncio.run(offload.off_loop(1, stepwise.encode_json, document))
    assert written == msgspec.json.encode(document)
