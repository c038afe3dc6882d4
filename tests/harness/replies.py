"""What an Upstream can do with a call.

A reply is any function of the call. `script` and `stream` make one out of steps:

    bytes            send them
    a number         pause for that many seconds
    threading.Event  wait until the test sets it
    a reply          play it; `drop`, `reset` and `hang` are the usual endings
"""

import contextlib
import json
import select
import socket
import struct
import threading

from .waiting import WAIT_SECONDS

USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}


class Hangup(Exception):
    """This connection is over."""


def drop(call):
    raise Hangup


def reset(call):
    call.connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    raise Hangup


def hang(call):
    while True:
        call.connection.pause(60)


def script(*steps):
    def reply(call):
        for step in steps:
            if isinstance(step, bytes):
                call.connection.send(step)
            elif isinstance(step, threading.Event):
                while not step.is_set():
                    call.connection.pause(0.01)
            elif callable(step):
                step(call)
            else:
                call.connection.pause(step)

    return reply


def head(status, headers):
    lines = [f"HTTP/1.1 {status} Scripted", *(f"{k}: {v}" for k, v in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def respond(body, status=200, headers=None):
    """A whole response, of bytes or of anything JSON can hold."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"content-type": "application/json", "content-length": len(body), **(headers or {})}
    return script(head(status, fields) + body)


def error(status, message="scripted failure", headers=None, code=None):
    detail = {"message": message, "type": "scripted", "param": None, "code": code}
    return respond({"error": detail}, status, headers)


def stream(*steps, headers=None):
    """A chunked 200, a chunk to each bytes step. It ends properly unless a step prevents it."""
    fields = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
    framed = [chunk(step) if isinstance(step, bytes) else step for step in steps]
    return script(head(200, fields | (headers or {})), *framed, chunk(b""))


def event(payload):
    return b"data: %b\n\n" % json.dumps(payload, ensure_ascii=False).encode()


def delta(content=None, finish_reason=None, **fields):
    change = fields if content is None else {"content": content, **fields}
    choice = {"index": 0, "delta": change, "finish_reason": finish_reason}
    return event({"id": "c", "object": "chat.completion.chunk", "choices": [choice]})


ROLE = delta("", role="assistant")
FINISH = delta(finish_reason="stop")
USAGE_EVENT = event({"id": "c", "object": "chat.completion.chunk", "choices": [], "usage": USAGE})
ERROR_EVENT = event({"error": {"message": "the engine fell over", "type": "server_error"}})
DONE = b"data: [DONE]\n\n"
PING = b": ping\n\n"


def completion(text):
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {"id": "c", "object": "chat.completion", "choices": [choice], "usage": USAGE}


def answer(text):
    """A healthy engine's chat completion, streamed if the call asks for that."""

    def reply(call):
        request = call.json
        if not request.get("stream"):
            return respond(completion(text))(call)
        usage = [USAGE_EVENT] if request.get("stream_options", {}).get("include_usage") else []
        return stream(ROLE, delta(text), FINISH, *usage, DONE)(call)

    return reply


def held(gate):
    """An answer that waits for an event. Unlike a step it does not poll, so hundreds can wait."""

    def reply(call):
        gate.wait(3 * WAIT_SECONDS)
        answer("held")(call)

    return reply


def vllm_metrics(running, waiting=0):
    page = f"vllm:num_requests_running {running}\nvllm:num_requests_waiting {waiting}\n"
    return respond(page.encode(), headers={"content-type": "text/plain"})


def tunnel_to(upstream):
    """A proxy's reply to CONNECT. It leads to that upstream, whatever was asked for."""

    def reply(call):
        near = call.connection.socket
        with socket.create_connection(upstream.address) as far, contextlib.suppress(OSError):
            call.connection.send(head(200, {}))
            while True:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    break
                (far if source is near else near).sendall(data)
        raise Hangup

    return reply
