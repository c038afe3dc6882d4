"""Errors as the vendors send them. Each is keyed by its vendor, whose row names the sources.

A comment gives the report that a message was taken from, where that is not the vendor's own code
or manual.
"""

import json


def openai(message, code=None, kind="invalid_request_error", **more):
    return {"error": {"message": message, "type": kind, "param": None, "code": code, **more}}


def anthropic(message, kind="invalid_request_error"):
    return {"type": "error", "error": {"type": kind, "message": message}}


def google(message, status="INVALID_ARGUMENT", code=400, **more):
    return [{"error": {"code": code, "message": message, "status": status, **more}}]


def flat(message, kind="invalid_request_error", code=None):
    return {"object": "error", "message": message, "type": kind, "param": None, "code": code}


def xai(message):
    return {"code": "Client specified an invalid argument", "error": message}


def llamacpp(message, code=500, kind="server_error"):
    return {"error": {"code": code, "message": message, "type": kind}}


def tgi(message, kind="validation"):
    return {"error": message, "error_type": kind}


def routed(inner, code=400):
    """OpenRouter's wrapping of its provider's error."""
    metadata = {"raw": json.dumps(inner), "provider_name": "P"}
    return {"error": {"message": "Provider returned error", "code": code, "metadata": metadata}}


def forbidden(*fields):
    """Pydantic's list, as FastAPI servers send it."""
    about = {"type": "extra_forbidden", "msg": "Extra inputs are not permitted", "input": 1}
    return {"detail": [about | {"loc": ["body", field]} for field in fields]}


LOW_CREDIT = "Your credit balance is too low to access the Anthropic API."

OF_THE_ACCOUNT = {
    "openai quota": (429, openai("You exceeded your current quota", "insufficient_quota")),
    "openai limit": (400, openai("Billing hard limit reached", "billing_hard_limit_reached")),
    "anthropic credit": (400, anthropic(LOW_CREDIT)),
    "anthropic limit": (400, anthropic("You have reached your specified API usage limits.")),
    "anthropic disabled": (400, anthropic("This organization has been disabled.")),
    "gemini invalid": (400, google("API key not valid. Please pass a valid API key.")),
    "gemini reason": (400, google("No.", details=[{"reason": "API_KEY_INVALID"}])),
    "bedrock": (400, {"__type": "ExpiredTokenException", "message": "Expired"}),
    "groq": (400, openai("API access blocked.", "blocked_api_access")),
    "deepseek": (402, openai("Insufficient Balance")),
    # openai/codex#1352
    "xai": (400, xai("Incorrect API key provided: sk***gA.")),
    # MoonshotAI/Kimi-K2#5
    "moonshot": (429, openai("Your account is not active", kind="exceeded_current_quota_error")),
    "fireworks": (412, openai("Account a-1 is suspended, possibly due to reaching the limit")),
    "openrouter": (400, routed(anthropic(LOW_CREDIT))),
}

OF_THE_BACKEND = {
    "tgi crash": (424, tgi("Request failed during generation: CUDA out of memory", "generation")),
    "groq capacity": (498, openai("Flex tier capacity exceeded", "capacity_exceeded")),
    "groq tokens a minute": (413, openai("Request too large (TPM)", "rate_limit_exceeded")),
    "groq retired": (400, openai("The model has been decommissioned", "model_decommissioned")),
    "bedrock throttled": (400, {"message": "Too many tokens, please wait before trying again."}),
    "mistral model": (400, flat("Invalid model: m", "invalid_model", "1500")),
    "deepseek model": (400, openai("Model Not Exist")),
}

OF_THE_REQUEST = {
    "llamacpp image": (500, llamacpp("image input is not supported - hint: provide the mmproj")),
    "llamacpp template": (500, llamacpp("Error: Jinja Exception: No user query found")),
    "llamacpp history": (500, llamacpp("Failed to parse tool call arguments as JSON")),
    "ollama image": (500, {"error": "this model is missing data required for image input"}),
    "openai image": (200, openai("Could not download it.", "invalid_image_url", None)),
    "openai policy": (200, openai("It was flagged.", "invalid_prompt", None)),
    "tgi validation": (200, tgi("Input validation error: `temperature` must be positive")),
    "sglang": (200, flat("Bad grammar", "BadRequestError", 400)),
    "groq tool": (200, openai("Failed to call a function.", "tool_use_failed")),
    "openrouter moderation": (403, openai('m requires moderation. Your input was flagged for "x"')),
    "xai moderation": (403, xai("Content violates usage guidelines.")),
}

TOO_LONG = {
    "openai": (400, openai("Your input exceeds the context window of this model.")),
    "azure": (400, openai("Too long.", "context_length_exceeded")),
    "anthropic": (400, anthropic("prompt is too long: 213462 tokens > 200000 maximum")),
    # anthropics/claude-code#5346
    "anthropic with cap": (
        400,
        anthropic("input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000"),
    ),
    "bedrock": (400, {"message": "Input is too long for requested model."}),
    "vertex": (400, google("The input token count is 9 but model only supports up to 8.")),
    "gemini": (400, google("The input token count (9) exceeds the maximum number allowed (8).")),
    "openrouter": (400, routed(google("The input token count exceeds the maximum number"))),
    "mistral": (
        400,
        flat("Prompt contains 9 tokens, too large for model with 8 maximum context length"),
    ),
    "groq": (400, openai("Please reduce the length of the messages or completion.")),
    "cerebras": (400, {"message": "Current length is 9 while limit is 8"}),
    "deepseek": (400, openai("This model's maximum context length is 8 tokens.")),
    "xai": (400, xai("This model's maximum prompt length is 8 but the request contains 9 tokens.")),
    # MoonshotAI/kimi-cli#2011
    "moonshot": (400, openai("Invalid request: Your request exceeded model token limit: 262144")),
    "together": (403, openai("The input (9 tokens) is longer than the model's context length (8)")),
    "fireworks": (400, openai("The prompt is too long: 9, model maximum context length: 8")),
    "vllm": (400, openai("The prompt (length 9) is longer than the maximum model length of 8.")),
    "sglang": (
        200,
        flat("Input length (9 tokens) exceeds the maximum allowed length (8).", code=400),
    ),
    "llamacpp": (
        500,
        llamacpp("input (9 tokens) is too large to process. increase the batch size"),
    ),
    "tgi": (422, tgi("Input validation error: `inputs` must have less than 8 tokens. Given: 9")),
    "ollama": (400, {"error": "prompt too long; exceeded max context length by 1 tokens"}),
}

_MAXIMUM = "This model's maximum context length is {window} tokens"
PAST_THE_WINDOW = {
    # docker/docker-agent#569
    "anthropic": "input length and `max_tokens` exceed context limit: {prompt} + {cap} > {window}",
    "deepseek": _MAXIMUM + ". However, you requested {total} tokens ({prompt} in the messages, "
    "{cap} in the completion).",
    "openai": _MAXIMUM + ". However, you requested {total} tokens (9 in the messages, 9 in the "
    "functions, and {cap} in the completion).",
    "openrouter": "This endpoint's maximum context length is {window} tokens. However, you "
    "requested about {total} tokens (9 of text input, 9 of tool input, {cap} in the output).",
    # farion1231/cc-switch#1022
    "vllm": "'max_tokens' or 'max_completion_tokens' is too large: {cap}. " + _MAXIMUM + " and "
    "your request has {prompt} input tokens ({cap} > {window} - {prompt}).",
    "vllm, counting no further": _MAXIMUM + ". However, you requested {cap} output tokens and your "
    "prompt contains at least {past} input tokens, for a total of at least {window} tokens.",
    "sglang": "Requested token count exceeds the model's maximum context length of {window} "
    "tokens. You requested a total of {total} tokens: {prompt} tokens from the input messages and "
    "{cap} tokens for the completion.",
    "tgi": "Input validation error: `inputs` tokens + `max_new_tokens` must be <= {window}. Given: "
    "{prompt} `inputs` tokens and {cap} `max_new_tokens`",
    "moonshot": "Your request exceeded model token limit: {window} (requested: {total})",
}

PAST_8192 = {
    "openai": "max_tokens is too large: 128000. This model supports at most 8192 completion tokens",
    "anthropic": "max_tokens: 128000 > 8192, which is the maximum allowed number of output tokens",
    "bedrock": "The maximum tokens you requested exceeds the model limit of 8192.",
    "vertex": "It has a maxOutputTokens value of 128000 but the supported range is from 1 "
    "(inclusive) to 8193 (exclusive).",
    "groq": "`max_tokens` must be less than or equal to `8192`, the maximum value for it",
    "deepseek": "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
}

REFUSALS = {
    "anthropic": ({"temperature": 0.5}, anthropic("`temperature` is deprecated for this model.")),
    "openai": ({"top_p": 0.5}, openai("Unsupported parameter: 'top_p' is not supported.")),
    "openai by code": ({"seed": 1}, openai("No.", "unknown_parameter", param="seed")),
    "openai default only": (
        {"temperature": 0.5},
        openai(
            "Unsupported value: 'temperature' does not support 0.5 with this model. Only the "
            "default (1) value is supported."
        ),
    ),
    "azure": (
        {"stream_options": {}},
        openai("Unrecognized request argument supplied: stream_options"),
    ),
    "gemini": ({"store": False}, google('Invalid JSON. Unknown name "store": Cannot find field.')),
    # Gitlawb/openclaude#739
    "mistral": ({"user": "user-1", "seed": 1}, flat(forbidden("user", "seed"))),
    "groq": ({"metadata": {"a": "b"}}, openai("property 'metadata' is unsupported")),
    "cerebras": ({"top_k": 1}, {"message": "body.top_k: property 'body.top_k' is unsupported"}),
    # yym68686/uni-api#105
    "xai": ({"presence_penalty": 1}, xai("Argument not supported on this model: presencePenalty")),
    # MoonshotAI/Kimi-K2#124
    "moonshot": ({"top_p": 1}, openai("invalid top_p: only 0.95 is allowed for this model")),
    "bedrock": (
        {"parallel_tool_calls": True},
        {"message": "extraneous key [parallel_tool_calls] is not permitted"},
    ),
    "ollama": ({"reasoning_effort": "low"}, openai('"llama3" does not support thinking')),
}
