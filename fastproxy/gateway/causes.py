"""What a row may say of why a request or an attempt failed."""

from fastproxy.dialects.answer.failures import nested_error, read_error
from fastproxy.dialects.answer.labels import checked_code, checked_param
from fastproxy.dialects.request.body import Body
from fastproxy.gateway.dispatch.failures import Failure
from fastproxy.gateway.response.events import ErrorEvent
from fastproxy.state.row import RefusalCause, UpstreamCause

_OWN_WORDS = """
    backends_resting budget_exhausted budget_held denied_by_rule direct_not_allowed
    end_user_required incomplete_body internal_error invalid_header local_only max_cost_exceeded
    model_not_granted no_provider no_route no_viable_model node_share_used overloaded
    provider_forbidden queue_full queue_timeout rate_limit_exceeded request_timeout
    request_too_large response_too_large too_many_concurrent_requests unpriced_model
    unsupported_encoding upstream_failed upstream_timeout upstream_unreachable
"""
_NEVER_QUOTE = frozenset(_OWN_WORDS.split())
"""Their messages hold only the gateway's words, numbers, and names that are configured or that a
row has anyway. Any other may quote the request, and is replaced."""
_INSTEAD = {
    "ambiguous_field": "a field is given twice, or in the wrong case",
    "bridge_is_stateless": "it names a stored response, and its backend stores none",
    "hook_failed": "a hook failed; see the gateway's log",
    "hook_timeout": "a hook took too long",
    "hook_unavailable": "a hook could not be loaded",
    "invalid_encoding": "the body does not match its Content-Encoding",
    "invalid_field": "a field has the wrong type or size",
    "invalid_form": "the body is not a valid multipart form",
    "invalid_json": "the body is not a JSON object that can be read",
    "model_not_found": "no model that can be asked for has that name",
    "param_not_allowed": "it uses something that the provider's allow_params does not list",
    "refused_by_hook": "a hook refused it",
    "response_elsewhere": "the model does not lead to the provider that holds that response",
    "response_not_found": "the stored response that it names is unknown, or is another caller's",
    "too_many_end_users": "the gateway has no room for another end user",
    "too_many_fields": "the body has too many fields",
    "too_many_values": "the body has too many values",
    "unavailable": "something that the gateway needs is out of reach",
    "unknown_project": "its header names a project that is not configured",
    "untranslatable": "it can't be put in the dialect of any backend that might serve it",
    "upstream_credentials": "the provider's cloud gave no credentials",
}
_LONGEST_SENTENCE = 300


def refusal_cause(code: str, message: str, param: str | None) -> RefusalCause:
    checked = checked_param(param)
    if code == "invalid_field" and checked == param:
        sentence = message.partition(" (")[0]  # A parser's own words may follow in brackets.
    elif code in _NEVER_QUOTE:
        sentence = message
    else:
        return _INSTEAD.get(code), checked
    return sentence[:_LONGEST_SENTENCE], checked


def upstream_cause(failure: Failure, request: Body) -> UpstreamCause:
    body = failure.error.body if isinstance(failure.error, ErrorEvent) else failure.body
    if not body:
        return None, None
    body = failure.peer.redact(body)
    said = read_error(body)
    # Anthropic and pydantic have no `param`, but open their message with the path.
    opening, colon, _ = said.message.partition(": ")
    param = (
        checked_param(nested_error(body)["error"].get("param"))
        or (checked_param(opening.removeprefix("body.")) if colon else None)
        or min(failure.words.refused_fields() if failure.words else (), default=None)
    )
    return checked_code(said.codes, request), param
