"""A scripted model that leads an agent through a job, as a chat engine and as Anthropic.

Each of its answers begins "Step N.", so a request shows by itself how far the job has come.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tests.answers import EVENTS, WHOLE
from tests.harness.dialects import dialect_of, refuses
from tests.harness.replies import respond, stream
from tests.harness.strict import problems
from tests.harness.strict.anthropic import SIGNATURE
from tests.harness.upstream import Call

Json = dict[str, Any]

JOB = "Take stock of the orchard."
SUBAGENTS_JOB = "Name the best pear."
SUBAGENTS_ANSWER = "The best pear is the Comice."
LAST_WORDS = "The stock is taken."
IMAGE = "<an image>"
"""Stands for an image in a conversation's text."""


@dataclass(frozen=True)
class Use:
    """A call of a tool."""

    tool: str
    """A pattern for its name or, since a long name is shortened, for its description."""
    arguments: Json | Callable[[str], Json]
    """A function gets the conversation so far."""
    expected: str = ""
    """What its result must hold."""


@dataclass(frozen=True)
class Step:
    server: str
    """`chat` or `messages`. The other one is down meanwhile."""
    uses: Sequence[Use] = ()
    needs: str = ""
    """What the conversation must hold from this step on."""


@dataclass
class Model:
    steps: Sequence[Step]
    faults: list[str] = field(default_factory=list)
    served: list[int] = field(default_factory=list)
    """The numbers of the steps that it has answered."""

    def __call__(self, call: Call) -> None:
        if call.path.endswith("count_tokens"):
            return respond({"input_tokens": 100})(call)
        dialect, request = dialect_of(call), call.json
        vendors = ["anthropic"] if dialect == "messages" else ["llamacpp", "openai"]
        faults = [fault for vendor in vendors for fault in problems(vendor, request)]
        text, results = _read(request["messages"])
        number = len(re.findall(r"Step \d+\.", text))
        parts: list[tuple] = [("text", "Fine.")]  # For a title, say.
        if SUBAGENTS_JOB in text:
            parts = [("text", SUBAGENTS_ANSWER)]
        elif JOB in text and request.get("tools"):
            if self.steps[number].server != dialect:
                return refuses(503, "down for this step", "api_error")(call)
            faults += self._losses(number, text, results)
            parts = self._answer(number, text, request["tools"], faults)
            self.served.append(number)
        if faults:
            self.faults += (f"step {number}, as {dialect}: {fault}" for fault in faults)
            return refuses(400, "; ".join(faults))(call)
        whole = WHOLE[dialect](parts)
        return (stream(*EVENTS[dialect](whole)) if request.get("stream") else respond(whole))(call)

    def _losses(self, number: int, text: str, results: list[str]) -> list[str]:
        uses = [use for step in self.steps[:number] for use in step.uses]
        if len(results) != len(uses):
            return [f"{len(uses)} calls have {len(results)} results"]
        pairs = [(use.expected, result) for use, result in zip(uses, results, strict=True)]
        pairs += [(step.needs, text) for step in self.steps[: number + 1]]
        return [
            f"{wanted!r} is not in {found[-300:]!r}"
            for wanted, found in pairs
            if wanted not in found
        ]

    def _answer(self, number: int, text: str, tools: list[Json], faults: list[str]) -> list[tuple]:
        step = self.steps[number]
        parts: list[tuple] = [
            ("thinking", "Let me see.", f"{SIGNATURE}{id(self)}-{number}"),
            ("text", f"Step {number}." if step.uses else LAST_WORDS),
        ]
        offered = [tool.get("function", tool) for tool in tools]
        for at, use in enumerate(step.uses):
            names = [
                tool["name"]
                for key in ("name", "description")
                for tool in offered
                if re.fullmatch(use.tool, tool.get(key, ""), re.S)
            ]
            if not names:
                faults.append(f"no tool is {use.tool!r}: {[tool['name'] for tool in offered]}")
                continue
            # The engine's ids are as Kimi makes them, which Anthropic would refuse.
            made = f"functions.{names[0][:12]}:{number}{at}"
            call_id = made if step.server == "chat" else f"toolu_{number}{at}"
            arguments = use.arguments(text) if callable(use.arguments) else use.arguments
            parts.append(("call", call_id, names[0], arguments))
        return parts


def _read(messages: list[Json]) -> tuple[str, list[str]]:
    """All that was said, and the tools' results, in chat or in Messages."""
    blocks = [b for m in messages if isinstance(m.get("content"), list) for b in m["content"]]
    by_id = {block["tool_use_id"]: block for block in blocks if block["type"] == "tool_result"}
    # An engine pairs results with calls by their order, and Anthropic by their ids.
    found = [message for message in messages if message["role"] == "tool"]
    found += (by_id.get(block["id"], {}) for block in blocks if block["type"] == "tool_use")
    results = list(map(_text, found))
    return "\n".join(map(_text, messages)), results


def _text(holder: Json) -> str:
    if holder.get("type") in ("image", "image_url"):
        return IMAGE
    content = holder.get("content") or holder.get("text") or ""
    return content if isinstance(content, str) else "\n".join(map(_text, content))
