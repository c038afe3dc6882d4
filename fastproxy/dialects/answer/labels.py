"""An error's code and parameter, checked so that they can be stored: they quote no request."""

import re
from collections.abc import Iterable

from fastproxy.dialects.request.amendment import DISPENSABLE
from fastproxy.dialects.request.body import Body
from fastproxy.dialects.request.echoes import strings_of

_FIELDS = """
    model messages role content type text name input instructions prompt system stream stop n
    stop_sequences tools tool_choice tool_calls tool_call_id tool_use_id call_id id function
    functions function_call arguments parameters description strict input_schema schema format
    response_format json_schema logit_bias logprobs top_logprobs max_output_tokens budget_tokens
    image_url url detail source data media_type file file_id input_audio audio voice speed language
    modalities prediction size quality dimensions encoding_format stream_format include_usage
    previous_response_id conversation container thread include truncation background output
    cache_control signature encrypted_content mcp_servers fallbacks web_search_options
"""
_WORDS = """
    above access allowed already api argument array auth authentication bad below billing blocked
    capacity content context credit credits deadline decimal denied deployment empty error exceed
    exceeded exception exhausted expired failed failure field file filter forbidden format found
    function gateway image input insufficient integer internal invalid json key large length limit
    long many max message messages min missing model not of output overloaded param parameter parse
    payload permission policy precondition prompt quota rate request requests required resource
    response schema server service size string supported throttling timeout token tokens too tool
    type unauthenticated unauthorized unavailable unknown unsupported url use validation value
    violation
"""
_KNOWN_FIELDS = frozenset(_FIELDS.split()).union(*(name.split(".") for name in DISPENSABLE))
_COMMON_WORDS = frozenset(_WORDS.split())
_LONGEST_PARAM = 100
_LONGEST_WORD = 16
_is_code = re.compile(r"[A-Za-z][A-Za-z_.]{2,47}").fullmatch
_words_in = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])").findall
_step_at = re.compile(r"\[\d{1,3}\]|\.\d{1,3}(?![^.\[])|(?:^|\.)(\w+)(?![^.\[])", re.A).match


def checked_param(path: object) -> str | None:
    """As much of a path as is made of the APIs' own names. Any other name is the client's text."""
    if not isinstance(path, str):
        return None
    end = 0
    while (step := _step_at(path, end)) and step.end() <= _LONGEST_PARAM:
        if step[1] is not None and step[1] not in _KNOWN_FIELDS:
            break
        end = step.end()
    return path[:end] or None


def checked_code(codes: Iterable[str], request: Body) -> str | None:
    """The first that is a few words, of which none but the commonest is in the request."""
    sent: str | None = None
    for code in codes:
        if code == "error" or not _is_code(code):
            continue
        rare = {word.lower() for word in _words_in(code)} - _COMMON_WORDS
        if not rare:
            return code
        if sent is None:
            if (strings := strings_of(request)) is None:
                continue
            sent = "\n".join(strings)
        if not any(len(word) > _LONGEST_WORD or word in sent for word in rare):
            return code
    return None
