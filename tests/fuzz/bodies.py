"""Reading a request, and rewriting it for a backend."""

from contextlib import suppress
from dataclasses import replace

from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.request import prompt, texts
from fastproxy.dialects.request.body import Edits
from fastproxy.dialects.request.formbody import FormBody, Part
from fastproxy.dialects.request.jsonbody import JsonBody, raw_json
from fastproxy.dialects.signatures import find_signatures, without_signatures
from fastproxy.errors import Refusal
from tests.fuzz.reference import are_equal, further_down, is_count, parsed

EDITS = Edits("up", raw_json("up"), frozenset({"models", "top_p"}), {"top_p": 1})


def json_body(data):
    try:
        body = JsonBody(data)
    except Refusal as refusal:
        return refusal.code
    with suppress(Refusal):
        prompt.turns_of(body)
    seen = further_down(_facts, body)
    for dialect in ("chat", "messages", "responses"):
        with suppress(Refusal):
            if further_down(find_signatures, body, DIALECTS[dialect])[0]:
                bare = further_down(without_signatures, body, DIALECTS[dialect], lambda _: True)
                assert not find_signatures(bare, DIALECTS[dialect])[0]
    expected = parsed(data)
    assert (body.model, body.stream) == (expected.get("model"), expected.get("stream") is True)
    with suppress(Refusal):
        is_hidden = body.ask_for_usage()
        options = expected.get("stream_options") or {}
        assert is_hidden == (options.get("include_usage") is not True)
        kept = {
            name: value for name, value in options.items() if name.casefold() != "include_usage"
        }
        if is_hidden or len(kept) + 1 < len(options):
            expected["stream_options"] = kept | {"include_usage": True}
    expected = {name: v for name, v in expected.items() if name.casefold() not in EDITS.removed}
    sent = parsed(body.encode(EDITS))
    expected |= {"model": "up", "top_p": 1}
    assert sent.keys() == expected.keys()
    assert all(are_equal(sent[name], expected[name]) for name in sent)
    return seen


def form_body(data):
    try:
        body = FormBody(data, "multipart/form-data; boundary=b")
    except Refusal as refusal:
        return refusal.code
    seen = _facts(body)
    again = FormBody(body.encode(EDITS), body.content_type.decode())
    assert (again.model, again.stream) == ("up", body.stream)
    kept = [p for p in body.parts if p.name.casefold().partition("[")[0] not in EDITS.removed]
    assert _others(again.parts) == _others([*kept, Part("top_p", b"1")])
    return seen


def _others(parts):
    """Names are compared as they are written, since awkward characters in them are escaped."""
    heads = (replace(part, content_type=None).head() for part in parts if part.name != "model")
    return list(heads), [part.data for part in parts if part.name != "model"]


def _facts(body):
    def seen(read, *arguments, is_right):
        try:
            value = read(body, *arguments)
        except (Refusal, texts.Unscannable) as error:
            return type(error).__name__
        assert is_right(value)
        return sorted(value) if type(value) is frozenset else value

    def is_count_or_none(value):
        return value is None or is_count(value)

    def is_text(value):
        return type(value.encode()) is bytes

    return [
        seen(prompt.estimate_prompt_tokens, is_right=is_count),
        seen(prompt.output_cap, is_right=is_count_or_none),
        seen(prompt.conversation_hash, is_right=is_count_or_none),
        seen(texts.last_user_text, 2, is_right=is_text),
        seen(texts.scannable_text, True, is_right=is_text),
        seen(texts.scannable_text, False, is_right=is_text),
        seen(texts.offers_tools, is_right=lambda value: type(value) is bool),
        seen(texts.needed_capabilities, is_right={"tools", "json_schema", "vision"}.issuperset),
        seen(type(body).canonical, ("user",), is_right=lambda v: type(b"".join(v)) is bytes),
    ]
