"""One answer in each dialect: written as a server would, and read as a strict client would.

An answer is a list of parts:

    ("text", text)   ("thinking", text, signature)   ("redacted", data)   ("call", id, name, input)
"""

import json
import re

# Everywhere: 100 tokens of prompt, 60 of them read from the cache and 10 written, and 7 of output.
_CACHE = {"cached_tokens": 60, "cache_write_tokens": 10}
USAGES = {
    "chat": {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": _CACHE},
    "messages": {
        "input_tokens": 30,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 10,
        "output_tokens": 7,
    },
    "responses": {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": _CACHE},
}


def data(document):
    return b"data: %b\n\n" % json.dumps(document, ensure_ascii=False).encode()


def named(kind, **fields):
    return f"event: {kind}\n".encode() + data({"type": kind, **fields})


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def _calls(parts):
    return [part for part in parts if part[0] == "call"]


# Writing


def chat_whole(parts, stop=None):
    message = {"role": "assistant", "content": None}
    for kind, *rest in parts:
        if kind == "call":
            function = {"name": rest[1], "arguments": json.dumps(rest[2])}
            call = {"id": rest[0], "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        else:
            message["content" if kind == "text" else "reasoning_content"] = rest[0]
    stop = stop or ("tool_calls" if _calls(parts) else "stop")
    choices = [{"index": 0, "message": message, "finish_reason": stop}]
    frame = {"id": "c", "object": "chat.completion", "model": "m"}
    return frame | {"choices": choices, "usage": USAGES["chat"]}


def chat_chunk(finish_reason=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return data({"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": choices})


def chat_events(whole, cut=halves):
    (choice,) = whole["choices"]
    message = choice["message"]
    events = [chat_chunk(role="assistant", content="")]
    for field in ("reasoning_content", "content"):
        pieces = cut(message.get(field) or "")
        events += [chat_chunk(**{field: piece}, tool_calls=[]) for piece in pieces]
    for index, call in enumerate(message.get("tool_calls", ())):
        opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        pieces = cut(call["function"]["arguments"])
        rest = [{"index": index, "function": {"arguments": piece}} for piece in pieces]
        events += [chat_chunk(tool_calls=[each]) for each in (opening, *rest)]
    usage = data(whole | {"object": "chat.completion.chunk", "choices": []})
    return [*events, chat_chunk(choice["finish_reason"]), usage, b"data: [DONE]\n\n"]


_BLOCKS = {
    "text": ("text", "text"),
    "thinking": ("thinking", "thinking", "signature"),
    "redacted": ("redacted_thinking", "data"),
    "call": ("tool_use", "id", "name", "input"),
}


def messages_whole(parts, stop=None):
    content = [
        {"type": _BLOCKS[kind][0], **dict(zip(_BLOCKS[kind][1:], rest, strict=True))}
        for kind, *rest in parts
    ]
    stop = stop or ("tool_use" if _calls(parts) else "end_turn")
    frame = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
    ending = {"stop_reason": stop, "stop_sequence": None, "usage": USAGES["messages"]}
    return frame | {"content": content} | ending


def messages_events(whole, cut=halves):
    first_usage = whole["usage"] and whole["usage"] | {"output_tokens": 1}
    opened = whole | {"content": [], "stop_reason": None, "usage": first_usage}
    events = [named("message_start", message=opened), named("ping")]
    for index, block in enumerate(whole["content"]):
        empty, deltas = dict(block), []
        for field in ("text", "thinking", "signature"):
            if field in block:
                pieces = [block[field]] if field == "signature" else cut(block[field])
                deltas += [{"type": f"{field}_delta", field: piece} for piece in pieces]
                empty[field] = ""
        if "input" in block:
            pieces = ["", *cut(json.dumps(block["input"]) if block["input"] else "")]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            empty["input"] = {}
        events.append(named("content_block_start", index=index, content_block=empty))
        events += [named("content_block_delta", index=index, delta=each) for each in deltas]
        events.append(named("content_block_stop", index=index))
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    usage = whole["usage"] and {"output_tokens": whole["usage"]["output_tokens"]}
    return [*events, named("message_delta", delta=ending, usage=usage), named("message_stop")]


def responses_whole(parts, name="resp_1"):
    output = []
    for number, (kind, *rest) in enumerate(parts):
        if kind == "text":
            content = [{"type": "output_text", "text": rest[0], "annotations": []}]
            item = {"type": "message", "role": "assistant", "content": content}
        elif kind == "call":
            item = {"type": "function_call", "call_id": rest[0], "name": rest[1]}
            item["arguments"] = json.dumps(rest[2])
        else:
            summary = [{"type": "summary_text", "text": rest[0]}]
            item = {"type": "reasoning", "id": f"rs_{rest[1]}", "summary": summary}
        output.append({"id": f"item_{number}"} | item)
    frame = {"id": name, "object": "response", "model": "m", "status": "completed", "error": None}
    return frame | {"output": output, "usage": USAGES["responses"]}


def responses_events(whole, cut=halves):
    opened = whole | {"status": "in_progress", "output": [], "usage": None}
    events = [("created", {"response": opened})]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {k: type(v)() for k, v in item.items() if k in ("content", "arguments")}
        events.append(("output_item.added", at | {"item": item | empty}))
        for part in item.get("content", ()):
            at |= {"content_index": 0, "logprobs": []}
            events.append(("content_part.added", at | {"part": part | {"text": ""}}))
            events += [("output_text.delta", at | {"delta": each}) for each in cut(part["text"])]
        for part in item.get("summary", ()):
            thought = {"summary_index": 0, "delta": part["text"]}
            events.append(("reasoning_summary_text.delta", at | thought))
        pieces = cut(item.get("arguments", ""))
        events += [("function_call_arguments.delta", at | {"delta": each}) for each in pieces]
        events.append(("output_item.done", at | {"item": item}))
    events.append(("completed", {"response": whole}))
    return [
        named(f"response.{kind}", **fields, sequence_number=number)
        for number, (kind, fields) in enumerate(events)
    ]


WHOLE = {"chat": chat_whole, "messages": messages_whole, "responses": responses_whole}
EVENTS = {"chat": chat_events, "messages": messages_events, "responses": responses_events}


# Reading


def documents(raw):
    """The JSON of each event but pings. A name must repeat its event's type."""
    found = []
    *events, rest = re.sub(rb"\r\n?", b"\n", raw).split(b"\n\n")
    assert not rest.strip()
    for event in events:
        lines = [line.partition(b":") for line in event.split(b"\n") if line]
        fields = {name: value.strip() for name, _, value in lines if name}
        if fields and fields[b"data"] != b"[DONE]":
            document = json.loads(fields[b"data"])
            assert fields.get(b"event", b"").decode() == document.get("type", "")
            found += [document] * (document.get("type") != "ping")
    return found


def _assemble_chat(chunks):
    message, finishes, usage = {"role": "assistant"}, [], None
    for chunk in chunks:
        usage = chunk.get("usage") or usage
        for choice in chunk["choices"]:
            assert not finishes
            delta = choice["delta"]
            finishes += filter(None, [choice["finish_reason"]])
            for field in delta.keys() & {"content", "reasoning_content"}:
                message[field] = message.get(field, "") + delta[field]
            for field in ("tool_calls", "thinking_blocks"):
                for piece in delta.get(field, ()):
                    entries, index = message.setdefault(field, []), piece.pop("index")
                    if index == len(entries):
                        entries.append(piece)
                    else:
                        entries[index]["function"]["arguments"] += piece["function"]["arguments"]
    (finish,) = finishes
    if "tool_calls" in message:
        message["content"] = message["content"] or None
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}


def _assemble_messages(events):
    start, *middle, ending, stop = events
    kinds = [each["type"] for each in (start, ending, stop)]
    assert kinds == ["message_start", "message_delta", "message_stop"]
    message, block, arguments = start["message"], None, ""
    for event in middle:
        assert (block is None) == (event["type"] == "content_block_start")
        assert event["index"] == len(message["content"])
        if block is None:
            block, arguments = event["content_block"], ""
        elif event["type"] == "content_block_stop":
            message["content"].append(
                block | ({"input": json.loads(arguments)} if arguments else {})
            )
            block = None
        elif (field := event["delta"]["type"].removesuffix("_delta")) == "input_json":
            arguments += event["delta"]["partial_json"]
        else:
            block[field] += event["delta"][field]
    assert block is None
    return message | ending["delta"] | {"usage": message["usage"] | ending["usage"]}


def _assemble_responses(events):
    assert [each["sequence_number"] for each in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    assert events[-1]["type"] in ("response.completed", "response.incomplete")
    done, said = [], None
    for event in events:
        assert event.get("output_index", len(done)) == len(done)
        if event["type"] == "response.output_item.added":
            assert said is None
            said = ""
        elif event["type"].endswith(".delta"):
            said += event["delta"]
        elif event["type"] == "response.output_item.done":
            item = event["item"]
            texts = [part["text"] for part in item.get("content") or item.get("summary") or ()]
            assert said == "".join(texts) + item.get("arguments", item.get("input", ""))
            done.append(item)
            said = None
    assert events[-1]["response"]["output"] == done
    return events[-1]["response"]


def assemble(dialect, raw):
    """A stream that ended well, as the plain answer that it stands for."""
    assert dialect != "chat" or raw.rstrip().endswith(b"[DONE]")
    ways = {"chat": _assemble_chat, "messages": _assemble_messages}
    return ways.get(dialect, _assemble_responses)(documents(raw))


def text_in(dialect, whole):
    if dialect == "chat":
        return whole["choices"][0]["message"]["content"]
    items = [whole] if dialect == "messages" else whole["output"]
    return "".join(part.get("text", "") for item in items for part in item.get("content", ()))


def has_the_usage(dialect, whole):
    return USAGES[dialect].items() <= whole["usage"].items()
