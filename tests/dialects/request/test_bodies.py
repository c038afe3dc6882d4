import email
import gzip
import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastproxy.dialects.answer.failures import read_error, retry_after_seconds
from fastproxy.dialects.answer.wording import Words
from fastproxy.dialects.inflate import Inflater
from fastproxy.dialects.request.body import READ_FIELDS, Edits
from fastproxy.dialects.request.formbody import FormBody
from fastproxy.dialects.request.jsonbody import JsonBody, raw_json
from fastproxy.errors import Refusal

EDITS = Edits("upstream", raw_json("upstream"), frozenset({"models", "seed"}), {})
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
OTHER_FIELDS = st.text().filter(lambda name: name.casefold() not in READ_FIELDS | EDITS.removed)


@given(st.dictionaries(OTHER_FIELDS, JSON, max_size=4), st.booleans())
def test_only_the_edited_fields_of_a_json_body_change(fields, escaped):
    sent = {"Seed": 1, "model": "asked", **fields, "models": ["other"]}
    relayed = JsonBody(json.dumps(sent, ensure_ascii=escaped).encode()).encode(EDITS)
    assert list(json.loads(relayed).items()) == [("model", "upstream"), *fields.items()]
    for value in fields.values():
        assert json.dumps(value, ensure_ascii=escaped).encode() in relayed


@given(st.dictionaries(OTHER_FIELDS, JSON | st.just("x" * 20_000), max_size=4))
def test_a_body_in_slices_is_the_same_bytes(fields):
    body = JsonBody(json.dumps({"seed": 1, **fields}).encode())
    assert b"".join(body.encode_in_slices(EDITS)) == body.encode(EDITS)


@given(st.data())
def test_a_damaged_json_body_is_refused_or_still_valid(data):
    body = bytearray(
        '{"model":"m","stream":true,"messages":[{"a":"é\\ud83d\\ude00"},1e3]}'.encode()
    )
    body[data.draw(st.integers(0, len(body) - 1))] = data.draw(st.integers(0, 255))
    try:
        relayed = JsonBody(bytes(body)).encode(EDITS)
    except Refusal as refusal:
        assert refusal.status == 400
    else:
        assert json.loads(relayed) == json.loads(body) | {"model": "upstream"}


@pytest.mark.parametrize("field", ["MODEL", "Stream", "\u017ftream"])
def test_another_spelling_of_a_field_that_is_read_is_refused(field):
    with pytest.raises(Refusal, match="must be spelt"):
        JsonBody(json.dumps({"model": "m", field: "x"}).encode())


@given(st.binary(max_size=64) | st.sampled_from([b"\r\n--", b"--\r\n", b"\r\n\r\n"]))
def test_a_form_keeps_its_file_byte_for_byte(audio):
    request = httpx.Request(
        "POST", "http://x", data={"model": "asked", "seed": "1"}, files={"file": ("é.wav", audio)}
    )
    form = FormBody(request.read(), request.headers["content-type"])
    relayed = form.encode(EDITS)
    message = email.message_from_bytes(b"Content-Type: %b\r\n\r\n%b" % (form.content_type, relayed))
    assert [part.get_payload(decode=True) for part in message.get_payload()] == [b"upstream", audio]
    assert 'filename="é.wav"'.encode() in relayed


def test_inflating_stops_just_past_the_limit_and_reads_several_members():
    assert len(Inflater().feed(gzip.compress(bytes(10**7)), 1000)) == 1001
    assert Inflater().feed(gzip.compress(b"one") + gzip.compress(b"two"), 1000) == b"onetwo"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({b"retry-after": b"3"}, 3),
        ({b"retry-after": b"3", b"retry-after-ms": b"250"}, 0.25),
        ({b"retry-after": b"Fri, 01 Jan 2100 00:00:00 GMT"}, 3600),
        ({b"retry-after": b"Sat, 01 Jan 2000 00:00:00 GMT"}, 0),
        ({b"retry-after": b"Fri Jan  1 00:00:00 2100"}, 3600),
        ({b"retry-after": b"Thursday, 01-Jan-60 00:00:00 GMT"}, 3600),
        ({b"retry-after": b"7", b"retry-after-ms": b"soon"}, 7),
        ({b"retry-after": b"9" * 400}, 3600),
        ({b"retry-after": b"nan"}, 0),
        ({b"retry-after": b"soon, maybe"}, 0),
        ({}, 0),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after_seconds(headers) == seconds


def test_a_missing_model_is_told_from_a_missing_path():
    def names_unknown_model(body):
        return Words(read_error(body)).mention_a_missing_model()

    assert names_unknown_model(b'{"error":{"message":"The model `x` does not exist."}}')
    assert not names_unknown_model(b'{"detail":"Not Found"}')
