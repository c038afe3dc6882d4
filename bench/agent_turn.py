"""A coding agent's request, late in its job: 30 tools and 40 results of code, about 200 KB."""

import random
from typing import Any

import orjson

from bench import chat

_TOOLS = 30
_RESULTS = 40
_RESULT_LINES = 80
_MAX_TOKENS = 4096
_MARKER = {"cache_control": {"type": "ephemeral"}}
_NAMES = ("pump", "valve", "reading", "shift", "bearing", "limit", "sensor", "alarm")
_CODE = (
    "def read_{a}({b}, retries={n}):",
    '    """Returns the {a} of a {b}, or raises."""',
    '    if {a}["{b}"] > {n}:',
    '        raise ValueError(f"{a} is over {{{b}!r}}")',
    '    pattern = re.compile(r"^\\s*{a}\\d+\\.{b}$")',
    "\tfor {a} in sorted({b}.values())[:{n}]:",
    "    return {a}.{b} * {n} / len({b})",
    "    {a}_{b} = [each.{a} for each in {b} if each]",
    "",
)
_OTHER_SCRIPTS = ("    # Überdruck über {n} bar → {a}", '    label = "温度 {a} ✅"')

Json = dict[str, Any]


def _code(chance: random.Random) -> str:
    lines = []
    for number in range(1, _RESULT_LINES + 1):
        line = chance.choice(_OTHER_SCRIPTS if chance.random() < 0.03 else _CODE)
        first, second = chance.sample(_NAMES, 2)
        lines.append(f"{number:>4}\t" + line.format(a=first, b=second, n=chance.randrange(1000)))
    return "\n".join(lines)


def _tools() -> list[tuple[str, str, Json]]:
    properties = {
        name: {"type": "string", "description": f"The {name} to look at, as a path."}
        for name in _NAMES[:4]
    }
    schema = {"type": "object", "properties": properties, "required": list(_NAMES[:2])}
    return [(f"tool_{number}", chat.PROSE * 2, schema) for number in range(_TOOLS)]


def _steps() -> list[tuple[str, Json, str]]:
    """Each call's id, its input and its result."""
    chance = random.Random(1)
    return [
        (f"call_{chance.getrandbits(96):024x}", {"pump": f"src/part_{number}.py"}, _code(chance))
        for number in range(_RESULTS)
    ]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _chat() -> Json:
    turns: list[Json] = [
        {"role": "system", "content": chat.PROSE * 40},
        {"role": "user", "content": [_text(chat.PROSE)]},
    ]
    for name, given, result in _steps():
        function = {"name": "tool_1", "arguments": orjson.dumps(given).decode()}
        call = {"id": name, "type": "function", "function": function}
        turns += [
            {"role": "assistant", "content": "I will read the next file.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": name, "content": [_text(result)]},
        ]
    tools = [
        {"type": "function", "function": {"name": name, "description": what, "parameters": schema}}
        for name, what, schema in _tools()
    ]
    return {"messages": turns, "tools": tools}


def _messages() -> Json:
    turns: list[Json] = [{"role": "user", "content": [_text(chat.PROSE)]}]
    for name, given, result in _steps():
        call = {"type": "tool_use", "id": name, "name": "tool_1", "input": given}
        answer = {"type": "tool_result", "tool_use_id": name, "content": [_text(result)]}
        turns += [
            {"role": "assistant", "content": [_text("I will read the next file."), call]},
            {"role": "user", "content": [answer]},
        ]
    turns[-1]["content"][-1] |= _MARKER
    tools = [
        {"name": name, "description": what, "input_schema": schema}
        for name, what, schema in _tools()
    ]
    return {"messages": turns, "system": [_text(chat.PROSE * 40) | _MARKER], "tools": tools}


def request_body(dialect: str) -> bytes:
    fields = _chat() if dialect == "chat" else _messages()
    return orjson.dumps({"model": chat.MODEL, "max_tokens": _MAX_TOKENS} | fields)
