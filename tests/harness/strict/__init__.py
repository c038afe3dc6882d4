"""Why a provider would refuse a request. Each rule has its source beside it."""

from functools import partial

from . import anthropic, chat, responses

PROBLEMS = {
    "anthropic": anthropic.problems,
    "responses": responses.problems,
    **{vendor: partial(chat.problems, vendor) for vendor in chat.VENDORS},
}


def problems(provider, request):
    """`provider` is `anthropic`, `responses` for OpenAI's, or one of `chat.VENDORS`."""
    return list(PROBLEMS[provider](request))
