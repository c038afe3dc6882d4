"""Every OpenAI endpoint: JSON, multipart and binary, streamed or not."""

import email.parser
import email.policy
import threading

import httpx
import pytest

from tests.harness.client import OpenStream, chat_body, events_of, refusal, text_of
from tests.harness.configs import chain, replicas
from tests.harness.replies import DONE, USAGE, drop, error, event, respond, stream

RENAMED = {"model": "upstream-name"}
# Every byte value, and lines that a careless parser would take for a boundary or a field.
BINARY = bytes(range(256)) * 64 + b'\r\n--\r\nContent-Disposition: form-data; name="model"\r\n\r\nx'
AUDIO = {"content-type": "audio/mpeg"}
SPEECH = {"model": "chat", "input": "Hello", "voice": "alloy"}


def form_of(call):
    """The (name, filename, content) of each part, as an independent parser reads them."""
    message = email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(
        b"content-type: %b\r\n\r\n%b" % (call.headers["content-type"].encode(), call.body)
    )
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_payload(decode=True),
        )
        for part in message.iter_parts()
    ]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": "Hello"}]}),
        ("completions", {"prompt": "Once"}),
        ("embeddings", {"input": ["a", "b"], "encoding_format": "base64"}),
        ("rerank", {"query": "q", "documents": ["a", "b"]}),
        ("score", {"text_1": "a", "text_2": "b"}),
        ("moderations", {"input": "a"}),
        ("images/generations", {"prompt": "a cat"}),
        ("images/edits", {"prompt": "a hat", "images": [{"file_id": "f"}]}),
    ],
)
def test_a_json_endpoint_is_relayed(serve, upstream, path, fields):
    a = upstream(respond({"from": path}))
    response = serve(replicas(a, model=RENAMED)).post(
        f"/v1/{path}", json={"model": "chat"} | fields
    )
    assert (response.status_code, response.json()) == (200, {"from": path})
    call = a.only_call
    assert (call.method, call.target, call.json) == ("POST", f"/v1/{path}", RENAMED | fields)
    assert call.headers["content-type"] == "application/json"


def test_the_sdk_chats_and_lists_models(serve, upstream):
    a = upstream()
    with serve(chain(a)).sdk() as sdk:
        assert sdk.chat.completions.create(**chat_body()).choices[0].message.content == a.name
        *chunks, last = sdk.chat.completions.create(
            **chat_body(stream=True, stream_options={"include_usage": True})
        )
        assert "".join(each.choices[0].delta.content or "" for each in chunks) == a.name
        assert last.usage.total_tokens == USAGE["total_tokens"]
        assert {"chat", a.name} <= {model.id for model in sdk.models.list()}


def test_text_completions_stream(serve, upstream):
    def piece(text, finish_reason=None):
        return event({"choices": [{"index": 0, "text": text, "finish_reason": finish_reason}]})

    a = upstream(stream(piece(" upon"), piece(" a time", "length"), DONE), stream(piece(" upon")))
    gateway = serve(chain(a))
    body = {"model": "chat", "prompt": "Once", "stream": True}
    assert text_of(gateway.post("/v1/completions", json=body)) == " upon a time"
    assert events_of(gateway.post("/v1/completions", json=body)).broken


@pytest.mark.parametrize(
    ("path", "file_field"),
    [
        ("audio/transcriptions", "file"),
        ("audio/translations", "file"),
        ("images/edits", "image"),
        ("images/variations", "image"),
    ],
)
def test_a_form_is_relayed_with_each_models_own_name(serve, upstream, path, file_field):
    a, b = upstream(error(500)), upstream(respond(b"words", headers={"content-type": "text/vtt"}))
    response = serve(chain(a, b)).post(
        f"/v1/{path}",
        data={"prompt": "界", "model": "chat", "include[]": ["x", "y"]},
        files={file_field: ("in.bin", BINARY)},
    )
    assert (response.status_code, response.content) == (200, b"words")
    assert response.headers["content-type"] == "text/vtt"
    for each in (a, b):
        assert each.only_call.target == f"/v1/{path}"
        assert form_of(each.only_call) == [
            ("prompt", None, "界".encode()),
            ("model", None, each.name.encode()),
            ("include[]", None, b"x"),
            ("include[]", None, b"y"),
            (file_field, "in.bin", BINARY),
        ]


@pytest.mark.parametrize("again", ["model", "MODEL"])
def test_a_form_cannot_name_a_second_model(serve, upstream, again):
    a = upstream(respond({}))
    parts = [(again, (None, "other")), ("model", (None, "chat")), ("file", ("in.bin", b"x"))]
    response = serve(replicas(a)).post("/v1/audio/transcriptions", files=parts)
    if response.is_success:
        assert b"other" not in a.only_call.body
    else:
        assert "model" in refusal(response, 400).lower()
        assert a.calls == []


def test_strip_params_and_set_params_apply_to_forms(serve, upstream):
    a = upstream(respond({}), strip_params=["prompt"])
    serve(replicas(a, model={"set_params": {"language": "de"}})).post(
        "/v1/audio/transcriptions",
        data={"model": "chat", "prompt": "p", "language": "en"},
        files={"file": ("in.bin", b"x")},
    )
    fields = sorted((name, content) for name, _, content in form_of(a.only_call))
    assert fields == [("file", b"x"), ("language", b"de"), ("model", b"chat")]


@pytest.mark.parametrize("parameters", ["; boundary=b", ""], ids=["cut off", "no boundary"])
def test_a_malformed_form_is_refused(serve, upstream, parameters):
    a = upstream(respond({}))
    response = serve(chain(a)).post(
        "/v1/audio/transcriptions",
        content=b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nchat\r\n--b\r\nCont',
        headers={"content-type": f"multipart/form-data{parameters}"},
    )
    assert refusal(response, 400)
    assert a.calls == []


FORM_STREAM = {"data": {"model": "chat", "stream": "true"}, "files": {"file": ("in.bin", b"x")}}
IMAGE_STREAM = {"json": {"model": "chat", "prompt": "a cat", "stream": True}}
SPEECH_STREAM = {"json": SPEECH | {"stream_format": "sse"}}
TYPED_STREAMS = {
    "audio/transcriptions": (FORM_STREAM, "transcript.text.delta", "transcript.text.done"),
    "audio/speech": (SPEECH_STREAM, "speech.audio.delta", "speech.audio.done"),
    "images/edits": (FORM_STREAM, "image_edit.partial_image", "image_edit.completed"),
    "images/generations": (
        IMAGE_STREAM,
        "image_generation.partial_image",
        "image_generation.completed",
    ),
}


@pytest.mark.parametrize("path", TYPED_STREAMS)
def test_a_stream_of_typed_events_is_relayed_as_it_comes(serve, upstream, path):
    request, part, end = TYPED_STREAMS[path]
    first, last = (b"event: %b\n%b" % (t.encode(), event({"type": t})) for t in (part, end))
    seen = threading.Event()
    gateway = serve(chain(upstream(stream(first, seen, last), stream(first, drop))))

    with gateway.http.stream("POST", f"/v1/{path}", **request) as response:
        opened = OpenStream(response)
        opened.read_until(first)
        seen.set()
        assert opened.finish().chunks == [{"type": part}, {"type": end}]

    assert events_of(gateway.post(f"/v1/{path}", **request)).broken


def test_speech_is_relayed_byte_for_byte(serve, upstream):
    a = upstream(respond(BINARY, headers=AUDIO))
    response = serve(replicas(a, model=RENAMED)).post("/v1/audio/speech", json=SPEECH)
    assert (response.headers["content-type"], response.content) == ("audio/mpeg", BINARY)
    assert a.only_call.json == SPEECH | RENAMED


def test_speech_is_relayed_as_it_arrives_and_gets_no_heartbeat(serve, upstream):
    heard = threading.Event()
    a = upstream(stream(b"opening bars", heard, 0.3, BINARY, headers=AUDIO))
    gateway = serve(chain(a, timeouts={"heartbeat_ms": 100}))
    with gateway.http.stream("POST", "/v1/audio/speech", json=SPEECH) as response:
        parts = response.iter_bytes()
        received = next(parts)
        heard.set()
        assert received + b"".join(parts) == b"opening bars" + BINARY


def test_speech_that_breaks_cuts_the_clients_connection(serve, upstream):
    heard = threading.Event()
    a, b = upstream(stream(b"opening bars", heard, drop, headers=AUDIO)), upstream()
    with serve(chain(a, b)).http.stream("POST", "/v1/audio/speech", json=SPEECH) as response:
        parts = response.iter_bytes()
        next(parts)
        heard.set()
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            list(parts)
    assert b.calls == []


@pytest.mark.parametrize(
    "path",
    ["/v1/files", "/v1/chat/completions/%2e%2e/%2e%2e/slots", "/v1/embeddings%0d%0ax-extra:%201"],
)
def test_no_other_path_reaches_an_upstream(serve, upstream, path):
    a = upstream()
    assert refusal(serve(chain(a)).post(path, json=chat_body()), 404)
    assert a.calls == []


def test_the_wrong_method_is_refused(serve, upstream):
    assert refusal(serve(chain(upstream())).get("/v1/chat/completions"), 405)
