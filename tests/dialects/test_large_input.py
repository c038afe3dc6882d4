"""Input that would multiply on its way through, and answers too big to decode."""

import json

import pytest

from fastproxy.dialects.answer.events import Meaning
from fastproxy.dialects.answer.turn import Untranslatable
from fastproxy.dialects.answer.usage import MAX_SIGNATURES, Usage
from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prefix import prompt_text
from fastproxy.dialects.stepwise import encode_json
from fastproxy.dialects.translation import MAX_KEPT_CHARACTERS, StreamTranslator, translate
from fastproxy.dialects.values import MAX_VALUES
from fastproxy.errors import Refusal
from tests.answers import assemble, chat_chunk

HI = {"role": "user", "content": "Hi"}
TOO_MANY = [{}] * (MAX_VALUES + 1)
USAGE = {"input_tokens": 9, "output_tokens": 4}


def translated(caller, upstream, **request):
    return translate(request, DIALECTS[caller], DIALECTS[upstream], Target(), with_usage=True)


def bridge():
    return StreamTranslator(translated("responses", "chat", input="Hi"), DIALECTS["chat"].grammar)


def piece(arguments, index=0, **fields):
    return chat_chunk(tool_calls=[{"index": index, "function": {"arguments": arguments, **fields}}])


@pytest.mark.parametrize(
    ("url", "media_type"),
    [
        ("data:image/png;base64,AA", "image/png"),
        ("data:image/png;name=a;base64,AA", "image/png"),
        ("data:;base64,AA", None),
        ("data:text/plain,a;base64,AA", None),
        ("data:" + "A" * 80_000, None),
    ],
    ids=lambda value: str(value)[:32],
)
def test_a_data_url_is_inlined_only_if_it_is_base64(url, media_type):
    turn = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}
    [sent] = translated("chat", "messages", messages=[turn]).request["messages"]
    inline = {"type": "base64", "media_type": media_type, "data": "AA"}
    assert sent["content"][0]["source"] == (inline if media_type else {"type": "url", "url": url})


def test_long_arguments_are_checked_and_passed_on_without_being_built():
    def sent(arguments):
        call = {"id": "a", "function": {"name": "f", "arguments": arguments}}
        turns = [HI, {"role": "assistant", "tool_calls": [call]}]
        return translated("chat", "messages", messages=turns).request["messages"][1]["content"][0]

    arguments = json.dumps({"a": TOO_MANY})
    assert encode_json(sent(f" {arguments}\n")["input"]) == arguments.encode()
    for wrong in (arguments[:-1], f"[{arguments}]"):
        assert sent(wrong)["input"] == {"invalid_arguments": wrong}


def test_a_long_namespace_is_not_repeated_for_each_tool():
    tools = [{"type": "namespace", "name": "n" * 257, "tools": [{"type": "custom", "name": "f"}]}]
    with pytest.raises(Refusal, match="namespace of over 256"):
        translated("responses", "chat", input="Hi", tools=tools)


def test_a_response_does_not_repeat_huge_instructions():
    translation = translated("responses", "chat", input="Hi", instructions="a" * 2**22, top_p=0.5)
    answer = json.loads(translation.whole_answer(b'{"choices":[{"message":{}}]}', Usage()))
    assert (answer["instructions"], answer["top_p"]) == (None, 0.5)


def test_empty_images_make_a_prefix_of_bounded_size():
    body = JsonBody(json.dumps({"messages": [{"type": "image"}] * 30_000}).encode())
    assert 30e6 < len(prompt_text(body)[0]) < 2**25


@pytest.mark.parametrize(
    ("dialect", "answer"),
    [
        ("chat", {"choices": [{"logprobs": TOO_MANY, "finish_reason": "length"}]}),
        ("messages", {"content": TOO_MANY, "stop_reason": "length"}),
        ("responses", {"output": TOO_MANY, "incomplete_details": {"reason": "length"}}),
    ],
)
def test_an_answer_with_too_many_values_is_still_billed(dialect, answer):
    usage = Usage()
    DIALECTS[dialect].grammar.note_answer(json.dumps(answer | {"usage": USAGE}).encode(), usage)
    assert (usage.prompt, usage.completion, usage.stop_reason) == (9, 4, "length")


def test_without_usage_it_is_estimated_from_its_messages():
    usage, answer = Usage(), {"choices": [{"text": "a" * 400, "logprobs": TOO_MANY}]}
    DIALECTS["chat"].grammar.note_answer(json.dumps(answer).encode(), usage)
    assert usage.guessed_completion == 100


@pytest.mark.parametrize(
    ("dialect", "chunk", "meaning"),
    [
        ("chat", {"choices": [{"finish_reason": "stop"}, *TOO_MANY]}, Meaning.FINISH),
        ("chat", {"error": {"detail": TOO_MANY}}, Meaning.ERROR),
        ("responses", {"type": "response.completed", "output": TOO_MANY}, Meaning.LAST),
    ],
)
def test_an_event_with_too_many_values_keeps_its_meaning(dialect, chunk, meaning):
    event = b"data: %b\n\n" % json.dumps(chunk).encode()
    found, outline = DIALECTS[dialect].grammar.interpret(event)
    assert found is meaning
    assert len(str(outline)) < 20_000


def test_an_answer_with_too_many_values_is_not_translated():
    answer = json.dumps({"choices": [{"message": {"content": "a"}}, *TOO_MANY]}).encode()
    with pytest.raises(Untranslatable):
        translated("messages", "chat", messages=[HI]).whole_answer(answer, Usage())
    with pytest.raises(Untranslatable):
        bridge().feed(b"data: %b\n\n" % answer)


def test_a_huge_error_gives_its_start():
    body = json.dumps({"error": {"message": "too long", "input": TOO_MANY}}).encode()
    message = json.loads(DIALECTS["messages"].translated_error(400, body))["error"]["message"]
    assert message == body[:2000].decode()


def test_a_stream_keeps_only_so_much_for_its_end():
    translator, event = bridge(), chat_chunk(content="a" * 2**16)
    for _ in range(MAX_KEPT_CHARACTERS // 2**16 - 1):
        translator.feed(event)
    with pytest.raises(Untranslatable):
        translator.feed(event)


def test_braces_inside_arguments_do_not_end_a_call():
    translator = bridge()
    first = [piece('{"a":"', name="f"), *[piece('}\\"}')] * 20, piece('"}'), piece(" ")]
    for event in (*first, piece("{}", 1, name="g")):
        translator.feed(event)
    told = translator.take()
    assert b'"name":"g"' in told  # The first was seen to be complete, so the second did not wait.
    translator.end(Usage())
    calls = assemble("responses", told + translator.take())["output"]
    assert [json.loads(call["arguments"]) for call in calls] == [{"a": '}"}' * 20}, {}]


def test_only_so_many_of_an_answers_signatures_are_kept():
    usage = Usage()
    for number in range(3):
        usage.add_signatures([f"{number} {each}" for each in range(MAX_SIGNATURES - 1)])
    assert len(usage.signatures) == MAX_SIGNATURES
