"""Only what quotes no request passes for an error's code or parameter."""

import json

import pytest

from fastproxy.dialects.answer.labels import checked_code, checked_param
from fastproxy.dialects.request.jsonbody import JsonBody
from tests.harness.client import chat_body


@pytest.mark.parametrize(
    ("path", "kept"),
    [
        ("messages.0.content", "messages.0.content"),
        ("tools[2].function.parameters.hunter", "tools[2].function.parameters"),
        ("logit_bias.4111111111111111", "logit_bias"),
        ("user said hello", None),
        (["model"], None),
    ],
)
def test_a_parameter_ends_where_the_clients_own_names_begin(path, kept):
    assert checked_param(path) == kept


@pytest.mark.parametrize(
    ("code", "is_kept"),
    [
        ("invalid_value", True),
        ("EngineDeadError", True),
        ("badSwordfish", False),
        ("card_4111", False),
        ("free text", False),
    ],
)
def test_a_code_has_no_rare_word_of_the_request(code, is_kept):
    request = JsonBody(json.dumps(chat_body(prompt="The value is Swordfish")).encode())
    assert checked_code(["error", code], request) == (code if is_kept else None)
