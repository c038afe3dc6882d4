"""Somebody else's package of hooks. `hooks.py` installs it, and it uses public names alone."""

import asyncio
import json
import os
from pathlib import Path

from fastproxy.hooks import Hook, Refuse


def note(file, **fields):
    with Path(file).open("a") as notes:
        notes.write(json.dumps(fields) + "\n")


class Guard(Hook):
    def __init__(self, notes):
        self.notes = notes

    async def on_request(self, request):
        if "forbidden" in request.text:
            raise Refuse(451, "that topic is closed")
        for text in request.texts():
            text.value = text.value.replace("Ann", "[name]")
        request.state["attempts"] = 0

    async def on_upstream(self, request, upstream):
        request.state["attempts"] += 1
        upstream.headers["X-Attempt"] = f"{request.state['attempts']} at {upstream.provider}"

    async def on_response(self, request, response):
        if "scandal" in response.text:
            raise Refuse(403, "the answer is withheld")
        for text in response.texts():
            text.value = text.value.replace("Bob", f"[name for {request.principal}]")

    async def on_finish(self, request, row, answer):
        said = [[text.role, text.value] for text in answer.texts()]
        note(self.notes, id=request.id, prompt=request.text[-100:], answer=said, row=dict(row))


class Puppet(Hook):
    """Does what the request's header for each method says, such as `x-on-request: stall`."""

    def __init__(self, notes, label="", token=None):
        if token is not None and not token.startswith("good"):
            raise ValueError(f"{token} is no good")
        self.notes, self.label, self.token = notes, label, token
        self.calls = 0

    async def on_request(self, request):
        self.calls += 1
        await self.act("request", request, request)

    async def on_upstream(self, request, upstream):
        if request.headers.get("x-only-at", upstream.provider) == upstream.provider:
            await self.act("upstream", request, upstream)

    async def on_response(self, request, response):
        await self.act("response", request, response)

    async def on_finish(self, request, row, answer):
        await self.act("finish", request, answer)

    async def act(self, moment, request, subject):
        for step in request.headers.get(f"x-on-{moment}{self.label}", "").split():
            await getattr(self, step)(request, subject)

    async def read(self, request, subject):
        subject.json.get("model")

    async def shout(self, request, subject):
        for text in subject.texts():
            text.value = text.value.upper()

    async def merge(self, request, subject):
        subject.json.update(json.loads(request.headers["x-fields"]))

    async def inflate(self, request, subject):
        subject.json["padding"] = "x" * 20_000

    async def unencodable(self, request, subject):
        subject.json["thing"] = object()

    async def set_headers(self, request, subject):
        subject.headers.update(json.loads(request.headers["x-fields"]))

    async def refuse(self, request, subject):
        raise Refuse(403, "not here")

    async def crash(self, request, subject):
        raise KeyError(request.text)

    async def stall(self, request, subject):
        await asyncio.Event().wait()

    async def await_file(self, request, subject):
        while not os.access(request.headers["x-file"], os.F_OK):  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def report(self, request, subject):
        names = ("id", "endpoint", "principal", "project", "project_is_own", "end_user", "model")
        seen = {name: getattr(request, name) for name in names}
        own = {"token": self.token, "calls": self.calls}
        note(self.notes, headers=dict(request.headers), text=request.text[:100], **seen, **own)
