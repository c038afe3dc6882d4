"""The vendors that serve their own models."""

from fastproxy.config.vendors.vendor import ANY_LENGTH, Habits, Vendor
from fastproxy.config.vendors.wording import Wording

OPENAI = Vendor(
    "https://api.openai.com/v1",
    ("*.openai.com",),
    catalog="openai",
    dialects=("chat", "responses"),
    key_variable="OPENAI_API_KEY",
    checks_signatures=True,
    habits=Habits(cap_field="max_completion_tokens", refuses_long_ids=True, most_stops=4),
    wording=Wording(
        no_credit=(
            r"(insufficient_quota|credit_balance_exhausted|billing_(hard_limit|not_active)\w*)$",
            r"(organization|project)_(spend|usage)_limit_exceeded$",
        ),
        bad_key=(r"(invalid_api_key|account_deactivated)$", r"incorrect API key provided"),
        no_capacity=(r"(rate_limit_exceeded|slow_down)$",),
        no_model=(r"model_not_found$", r"(the )?model \S+ (does not exist|not found)"),
        too_long=(
            r"maximum context length is <window> tokens. However, you requested \d+ tokens"
            r" \((?P<prompt>\d{1,9}) in (the messages|your prompt)[,;] \d+ (in|for) the completion",
            r"maximum context length is <window> tokens. However, you requested <total> tokens"
            r" \([^()]{0,99}?<cap> in the completion",
            r"context_length_exceeded|maximum context length|exceeds? the (model's )?context",
            r"input tokens exceed the configured limit",
        ),
        cap_too_large=(r"supports at most <most> completion tokens",),
        refused_field=(
            r"(unsupported|unknown)[ _]parameter: <field>",
            r"unrecognized request arguments? supplied: <field>",
            r"unsupported value: <field> does not support .{1,40} Only the default",
        ),
        refused_value=(
            r"unsupported[ _]value: <field>",
            r"<field> (parameter )?is only allowed when",
            r"function tools with <field> are not supported",
        ),
        bad_request=(
            r"^(invalid_(prompt|base64_image|image\w*)|image_\w+|\w+_image(_file|_media_type)?)$",
            r"^(\w*content_policy_violation|(bio|cyber)_policy|misalignment_policy_violation)$",
            r"^data_residency_mismatch$",
        ),
    ),
    endings=("content_filter",),
    sources=("openai/openai-python: types/responses/response_error.py, _base_client.py",),
)

ANTHROPIC = Vendor(
    "https://api.anthropic.com/v1",
    ("api.anthropic.com",),
    "anthropic",
    ("messages",),
    "ANTHROPIC_API_KEY",
    catalog="anthropic",
    checks_signatures=True,
    habits=Habits(longest_tool_name=128, longest_tool_id=ANY_LENGTH),
    wording=Wording(
        no_credit=(
            r"(your )?credit balance is too low",
            r"you have reached your specified (workspace )?API usage limits",
            r"(billing_error|enforced_spend_limit_reached)$",
        ),
        bad_key=(r"this organization has been disabled",),
        no_model=(r"model: \S+$",),
        too_long=(
            r"exceed context limit: <prompt> \+ \d+ > <window>",
            r"prompt is too long|exceed context limit",
        ),
        cap_too_large=(r"max_tokens: \d+ > <most>, which is the maximum",),
        refused_field=(
            r"<field> is deprecated for this model",
            r"<field>: Extra inputs are not permitted",
            r"(?P<output_config_effort>does not support the effort parameter)",
        ),
        refused_value=(
            r"and <field> cannot both be specified",
            r"<field> (may only be set to 1|must be [^.]{0,40}(\.95 or )?unset) when thinking",
            r"adaptive (?P<thinking>thinking) is not supported",
        ),
    ),
    endings=("refusal", "pause_turn", "model_context_window_exceeded"),
    cached_tokens="cache_read_input_tokens",
    sources=(
        "anthropics/anthropic-sdk-python: types/",
        "platform.claude.com/docs: errors",
        "anthropics/claude-code#228",
    ),
)

GEMINI = Vendor(
    "https://generativelanguage.googleapis.com/v1beta/openai",
    ("generativelanguage.googleapis.com",),
    catalog="google",
    key_variable="GEMINI_API_KEY",
    habits=Habits(takes_thought_signatures=True, needs_thought_signatures=True, most_stops=5),
    refused_fields=("store",),
    wording=Wording(
        no_credit=(r"Gemini API free tier is not available", r"billing_disabled$"),
        bad_key=(
            r"API key (not valid|expired|not found)|API_KEY_\w+$|please pass a valid API key",
            r"user location is not supported",
        ),
        no_capacity=(r"resource_exhausted$",),
        no_model=(r"models/\S+ is not found",),
        too_long=(r"input token count.{0,40} exceeds the maximum",),
        refused_field=(
            r"unknown name <field>: Cannot find field",
            r"(?P<frequency_penalty>(?P<presence_penalty>penalty is not enabled))",
        ),
    ),
    endings=("content_filter", "function_call_filter: MALFORMED_FUNCTION_CALL"),
    sources=(
        "ai.google.dev/gemini-api/docs: openai, troubleshooting",
        "badlogic/pi-mono: packages/ai/src/utils/overflow.ts",
    ),
)

MISTRAL = Vendor(
    "https://api.mistral.ai/v1",
    ("api.mistral.ai", "codestral.mistral.ai"),
    catalog="mistral",
    key_variable="MISTRAL_API_KEY",
    # Only its reasoning models take a thinking chunk back, and the others refuse the turn.
    habits=Habits(
        takes_stream_options=False,
        has_nine_character_ids=True,
        refuses_unknown_fields=True,
        is_strict_about_roles=True,
    ),
    refused_fields=("max_completion_tokens", "store"),
    wording=Wording(
        no_capacity=(r"service tier capacity exceeded",),
        no_model=(r"invalid_model$|invalid model: ",),
        too_long=(r"too large for model with \d+ maximum context length",),
        refused_field=(r"<field> is not enabled for this model",),
    ),
    endings=("model_length", "error"),
    cached_tokens="num_cached_tokens",
    sources=(
        "mistralai/client-python: docs/models/",
        "Gitlawb/openclaude#739",
        "karthink/gptel#1203",
    ),
)

DEEPSEEK = Vendor(
    "https://api.deepseek.com/v1",
    ("api.deepseek.com",),
    catalog="deepseek",
    key_variable="DEEPSEEK_API_KEY",
    habits=Habits(
        reasoning_field="reasoning_content",
        no_thinking=(("thinking", {"type": "disabled"}),),
        longest_tool_id=ANY_LENGTH,
        most_stops=16,
    ),
    wording=Wording(
        no_credit=(r"insufficient balance",),
        bad_key=(r"authentication fails",),
        no_model=(r"model not exist",),
        cap_too_large=(r"valid range of max_tokens is \[1, <most>\]",),
    ),
    endings=("insufficient_system_resource", "aborted", "content_filter"),
    cached_tokens="prompt_cache_hit_tokens",
    sources=("api-docs.deepseek.com: error_codes, thinking_mode, create-chat-completion",),
)

XAI = Vendor(
    "https://api.x.ai/v1",
    ("api.x.ai", "*.api.x.ai"),
    catalog="x-ai",
    key_variable="XAI_API_KEY",
    wording=Wording(
        no_credit=(r"your (newly created )?team.{0,60} (used all available|have any) credits",),
        bad_key=(r"incorrect API key provided",),
        no_model=(r"model not found",),
        too_long=(r"maximum prompt length is \d",),
        refused_field=(
            r"argument not supported( on this model)?: <field>",
            r"does not support (the )?parameter:? <field>",
        ),
        bad_request=(r"^content violates usage guidelines",),
    ),
    sources=("openai/codex#1352", "yym68686/uni-api#105"),
)

MOONSHOT = Vendor(
    "https://api.moonshot.ai/v1",
    ("api.moonshot.ai", "api.moonshot.cn", "api.kimi.com"),
    catalog="moonshotai",
    key_variable="MOONSHOT_API_KEY",
    habits=Habits(
        reasoning_field="reasoning_content",
        no_thinking=(("thinking", {"type": "disabled"}),),
        longest_tool_id=ANY_LENGTH,
        most_stops=5,
    ),
    wording=Wording(
        no_credit=(r"exceeded_current_quota_error$",),
        bad_key=(r"invalid_authentication_error$",),
        no_capacity=(r"(engine_overloaded|rate_limit_reached)_error$",),
        no_model=(r"not found the model",),
        too_long=(r"exceeded model token limit(: <window>( \(requested: <total>\))?)?",),
        refused_field=(r"invalid <field>: only \S+ is allowed",),
    ),
    cached_tokens="cached_tokens",
    sources=("MoonshotAI/Kimi-K2#5", "MoonshotAI/Kimi-K2#124", "MoonshotAI/kimi-cli#2011"),
)
