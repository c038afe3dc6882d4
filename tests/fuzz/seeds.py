"""Where fuzzing starts: a well-formed input of each kind, and the formats' words."""

import json
import re


def _json(*documents):
    return [json.dumps(each, separators=(",", ":")).encode() for each in documents]


def _events(*documents):
    names = (b"event: %b\n" % d["type"].encode() if "type" in d else b"" for d in documents)
    return b"".join(b"%bdata: %b\n\n" % pair for pair in zip(names, _json(*documents), strict=True))


def _of(kind, **fields):
    return {"type": kind, **fields}


def _turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def _chunk(finish=None, **delta):
    return {"id": "c", "model": "m", "choices": [{"delta": delta, "finish_reason": finish}]}


def _piece(index, arguments, **fields):
    return _chunk(tool_calls=[{"index": index, "function": {"arguments": arguments, **fields}}])


def _block(block, *deltas):
    middle = (_of("content_block_delta", delta=delta) for delta in deltas)
    return _of("content_block_start", content_block=block), *middle, _of("content_block_stop")


_PNG = "data:image/png;base64,AAAA"
_TEXT = _of("text", text="Hé")
_SCHEMA = _of("object", properties={"a": {}})
_THOUGHT = _of("thinking", thinking="hm", signature="sig")
_REDACTED = _of("redacted_thinking", data="x")
_USE = _of("tool_use", id="t1", name="f", input={"a": 1})
_CALL = _of("function", id="t1", function={"name": "f", "arguments": '{"input":"a\\n"}'})
_REASONING = _of(
    "reasoning",
    id="rs_1",
    summary=[_of("summary_text", text="hm")],
    encrypted_content="fastproxy-signed:sig",
)
_CHAT_USAGE = {
    "prompt_tokens": 9,
    "completion_tokens": 4,
    "total_tokens": 13,
    "prompt_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 1},
    "completion_tokens_details": {"reasoning_tokens": 2},
    "cost": 0.5,
}
_USAGE = {
    "input_tokens": 9,
    "output_tokens": 4,
    "cache_read_input_tokens": 3,
    "cache_creation_input_tokens": 1,
    "output_tokens_details": {"thinking_tokens": 2},
}
_RESPONSE = {"id": "resp_1", "status": "completed", "output": [_REASONING], "usage": _USAGE}

REQUESTS = _json(
    {"model": "m", "messages": [_turn("user", "Hi")], "max_tokens": 5, "stream": True},
    {"model": "m", "prompt": "Hi", "input": ["a"], "query": "q", "Models": 1, "top_p": 1},
    {
        "messages": [
            _turn("system", "Be brief"),
            _turn("user", [_TEXT, _of("image_url", image_url={"url": _PNG})]),
            _turn("assistant", None, tool_calls=[_CALL], thinking_blocks=[_THOUGHT, _REDACTED]),
            _turn("tool", "\\u0041", tool_call_id="t1"),
        ],
        "tools": [_of("function", function={"name": "f", "parameters": _SCHEMA})],
        "tool_choice": "required",
        "response_format": _of("json_schema", json_schema={"schema": _SCHEMA}),
        "stream_options": {"include_usage": False, "other": 1},
        "max_completion_tokens": 5,
        "stop": ["x"],
    },
    {
        "system": [_of("text", text="x-anthropic-billing-header: 1\nBe brief")],
        "messages": [
            _turn("user", [_of("document", source=_of("text", data="d"))]),
            _turn("assistant", [_THOUGHT, _TEXT, _USE]),
            _turn("user", [_of("tool_result", tool_use_id="t1", content=[_TEXT])]),
            _turn("user", [_of("image", source=_of("base64", media_type="image/png", data="AA"))]),
        ],
        "tools": [{"name": "f", "input_schema": _SCHEMA}],
        "tool_choice": _of("tool", name="f"),
        "thinking": _of("enabled", budget_tokens=2000),
        "output_config": {"format": _of("json_schema", schema=_SCHEMA)},
        "stop_sequences": ["x"],
    },
    {
        "instructions": "Be brief",
        "input": [
            _turn("user", [_of("input_text", text="Hi"), _of("input_image", image_url=_PNG)]),
            _REASONING,
            _turn("assistant", "Let me look"),
            _of("function_call", call_id="t1__signed__c2ln", name="f", arguments="{}"),
            _of("function_call_output", call_id="t1", output="done"),
            _turn("user", [_of("input_file", filename="a.pdf", file_data=_PNG)]),
        ],
        "tools": [_of("namespace", name="n", tools=[_of("custom", name="g")])],
        "text": {"format": _of("json_schema", schema=_SCHEMA)},
        "reasoning": {"effort": "low"},
        "metadata": {"a": "b"},
        "max_output_tokens": 5,
    },
)
_MESSAGE = _turn("assistant", "Hé", reasoning_content="hm", tool_calls=[_CALL])
ANSWERS = _json(
    {"id": "c", "choices": [{"message": _MESSAGE, "finish_reason": "stop"}], "usage": _CHAT_USAGE},
    {"choices": [{"text": "Hé", "logprobs": {"usage": {"prompt_tokens": 1}}}]},
    {"content": [_THOUGHT, _REDACTED, _TEXT, _USE], "stop_reason": "tool_use", "usage": _USAGE},
    _RESPONSE,
)
STREAMS = [
    _events(
        _chunk(role="assistant", reasoning_content="hm"),
        _chunk(content="Hé"),
        _piece(0, '{"input":', name="f"),
        _piece(1, "{}", name="g"),
        _piece(0, '"a"}'),
        _chunk("tool_calls"),
        {"choices": [], "usage": _CHAT_USAGE},
    )
    + b"data: [DONE]\n\n",
    _events(
        _of("message_start", message={"id": "m", "content": [], "usage": _USAGE}),
        *_block(
            _THOUGHT, _of("thinking_delta", thinking="a"), _of("signature_delta", signature="s")
        ),
        *_block(_REDACTED),
        *_block(_TEXT, _of("text_delta", text="a")),
        *_block(_USE, _of("input_json_delta", partial_json="{}")),
        *_block(_USE),
        _of("message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 7}),
        _of("message_stop"),
    ),
    _events(
        _of("response.output_item.added", item=_REASONING),
        _of("response.output_text.delta", delta="Hé"),
        _of("response.completed", response=_RESPONSE),
    ),
    b'\xef\xbb\xbfdata: {"choices":\r\ndata: []}\r\n\r\n: hi\r\rerror: {"code":500}\n\n',
    _events(_chunk(content="a"), _of("error", error={"message": "no", "code": 429, "param": "a"})),
]
FORMS = [
    b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nm\r\n'
    b'--b\r\nContent-Disposition: form-data; name="n"\r\n\r\n2\r\n'
    b'--b\r\nContent-Disposition: form-data; name="prompt"\r\n\r\nHi\r\n'
    b'--b\r\nContent-Disposition: form-data; name="models[]"\r\n\r\nx\r\n'
    b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.wav"\r\n'
    b"Content-Type: audio/wav\r\n\r\n\x00\xff\r\n--b--\r\n",
    b"--b\r\nContent-Disposition: form-data; name=stream; filename*=utf-8''a\r\n\r\n1\r\n--b--",
]
TEXTS = [
    b"Don't xfix a_b.c(1) to 'x' --y++, 3.5 kB: sk-1 a.eyJa. x://u:p token = '1 a@b. 4111 1",
    "Grö\u0308ße\u0301\u0316 „so“".encode(),
]
PAGES = [
    b'# TYPE vllm:num_requests_running gauge\nvllm:num_requests_running{model="a}\\""} 2.0\n'
    b"vllm:num_requests_waiting 1e1 1700000000\n",
    b'sglang:num_running_reqs{dp_rank="0",priority=""} 3\nsglang:num_queue_reqs{priority="1"} 4\n',
    b"llamacpp:requests_processing NaN\ntgi_queue_size +Inf\ngo_threads 7\n",
]

_IN_SEEDS = re.findall(r'"([a-z_.]{2,40})"', b"".join(REQUESTS + ANSWERS + STREAMS).decode())
_OTHERS = """
    error ping refusal length abort failed incomplete_details developer file functions n input_ids
    extra_content google thought_signature cache_control custom_tool_call response.failed
    input_tokens_details matched_stop stop_sequence output_format json_object Include_Usage
"""
NAMES = sorted({*_IN_SEEDS, *_OTHERS.split()})
DICTIONARY = [
    *(b'"%b"' % name.encode() for name in NAMES),
    *(b"\r\n", b"\n\n", b"data: ", b"event: error\n", b"event: ping\n", b"[DONE]", b"\\ud83d"),
    *(b"\r\n--b\r\n", b"; name=", b"; filename=", b"*0*=", b"max_tokens", b"\xef\xbb\xbf"),
]
