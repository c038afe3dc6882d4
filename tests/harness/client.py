"""The caller's side: reading streams and errors, and writing requests by hand."""

import http.client
import json
import re


def chat_body(model="chat", prompt="Hello", **fields):
    return {"model": model, "messages": [{"role": "user", "content": prompt}], **fields}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


class Events:
    """A parsed event stream. As in the SSE standard, an event without its blank line is dropped."""

    def __init__(self, raw):
        self.raw = raw
        self.data = []
        self.comments = []
        pending = []
        for line in re.split(rb"\r\n|\n|\r", raw)[:-1]:
            if line.startswith(b":"):
                self.comments.append(line)
            elif line.startswith(b"data:"):
                pending.append(line[5:].removeprefix(b" "))
            elif not line and pending:
                self.data.append(b"\n".join(pending).decode())
                pending = []
        self.chunks = [json.loads(each) for each in self.data if each != "[DONE]"]
        self.choices = [choice for each in self.chunks for choice in each.get("choices", [])]
        self.text = "".join(
            each.get("text") or each.get("delta", {}).get("content") or "" for each in self.choices
        )
        self.usage = next((c["usage"] for c in reversed(self.chunks) if c.get("usage")), None)
        self.errors = [each["error"] for each in self.chunks if "error" in each]

    @property
    def whole(self):
        """Whether the stream ended as a success does."""
        return not self.errors and self.data.count("[DONE]") == 1 and self.data[-1] == "[DONE]"

    @property
    def broken(self):
        """Whether the stream ended in one error event, with no normal finish."""
        finished = any(each.get("finish_reason") for each in self.choices)
        return len(self.errors) == 1 and "error" in self.chunks[-1] and not finished

    def __repr__(self):
        return f"Events({self.raw[-600:]!r})"


class OpenStream:
    """A streamed response that is read a part at a time."""

    def __init__(self, response):
        self.response = response
        self.received = b""
        self._parts = response.iter_bytes()

    def read_until(self, marker):
        while marker not in self.received:
            part = next(self._parts, None)
            assert part is not None, f"the stream ended without {marker}: {self.received[-600:]}"
            self.received += part

    def finish(self):
        self.received += b"".join(self._parts)
        return Events(self.received)


def events_of(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    return Events(response.content)


def text_of(response):
    """What a successful chat completion said, streamed or not."""
    assert response.status_code == 200, response.text
    if response.headers["content-type"].startswith("application/json"):
        return response.json()["choices"][0]["message"]["content"]
    events = events_of(response)
    assert events.whole, events
    return events.text


def refusal(response, status):
    """The message of one of the gateway's own errors, once its status and shape are checked."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"].startswith("application/json")
    error = response.json()["error"]
    assert set(error) >= {"message", "type", "param", "code"}
    assert error["code"]
    return error["message"]


def request_head(headers, path="/v1/chat/completions"):
    fields = {"host": "127.0.0.1", "content-type": "application/json", **headers}
    lines = [f"POST {path} HTTP/1.1", *(f"{k}: {v}" for k, v in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def chat_request(headers=None, **fields):
    body = json.dumps(chat_body(**fields)).encode()
    return request_head({"content-length": len(body), **(headers or {})}) + body


def receive_until(sock, marker):
    received = b""
    while marker not in received:
        part = sock.recv(1 << 16)
        assert part, f"the connection closed without {marker}: {received}"
        received += part
    return received


def receive_status(sock):
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        response.read()
        return response.status
