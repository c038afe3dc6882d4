"""The clouds and other hosts of many makers' models. They pass on makers' and engines' errors."""

from fastproxy.config.vendors.makers import OPENAI
from fastproxy.config.vendors.vendor import ANY_LENGTH, Habits, Vendor
from fastproxy.config.vendors.wording import Wording

AZURE = Vendor(
    catalog="azure",
    hosts=("*.openai.azure.com", "*.cognitiveservices.azure.com"),
    kind="azure",
    key_variable="AZURE_API_KEY",
    checks_signatures=True,
    habits=OPENAI.habits,
    wording=Wording(
        bad_key=(r"access denied due to invalid subscription key",),
        no_capacity=(r"(NoCapacity|no_capacity|too_many_requests)$",),
        no_model=(r"(DeploymentNotFound|unknown_model)$",),
        refused_field=(r"extra parameters \[<field>",),
        bad_request=(r"^(content_filter|ResponsibleAIPolicyViolation)$",),
    ),
    endings=("content_filter",),
    sources=(
        "openai/openai-python: lib/azure.py",
        "BerriAI/litellm: litellm_core_utils/exception_mapping_utils.py",
    ),
)

BEDROCK = Vendor(
    catalog="aws",
    hosts=("bedrock-*.amazonaws.com", "bedrock-*.api.aws"),
    key_variable="AWS_BEARER_TOKEN_BEDROCK",
    wording=Wording(
        bad_key=(
            r"(AccessDenied|ExpiredToken|UnrecognizedClient)Exception$",
            r"the security token included in the request is",
        ),
        no_capacity=(
            r"(Throttling|ServiceQuotaExceeded|ModelNotReady)Exception$",
            r"too many tokens(,| per)",
        ),
        no_model=(r"the provided model identifier is invalid", r"invocation of model ID \S+ with"),
        too_long=(r"input is too long",),
        cap_too_large=(r"maximum tokens you requested exceeds the model limit of <most>",),
        refused_field=(r"extraneous key \[<field>\] is not permitted",),
        bad_request=(r"^ValidationException$",),
    ),
    endings=("guardrail_intervened", "content_filtered"),
    sources=(
        "boto/botocore: data/bedrock-runtime/",
        "badlogic/pi-mono: packages/ai/src/utils/overflow.ts",
    ),
)

VERTEX = Vendor(
    catalog="google",
    hosts=("*aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"),
    habits=Habits(takes_thought_signatures=True, needs_thought_signatures=True),
    wording=Wording(
        no_credit=(r"this API method requires billing",),
        bad_key=(r"(unauthenticated|access_token_expired)$",),
        no_model=(r"publisher model \S+ (was not found|not found|is not servable)",),
        too_long=(r"input token count is \d+ but model only supports",),
        cap_too_large=(r"maxOutputTokens value of \d+ but .{0,60} to <below> \(exclusive",),
        bad_request=(r"^invalid_argument$",),
    ),
    endings=("content_filter", "malformed_function_call"),
    sources=("cloud.google.com/vertex-ai/generative-ai/docs: api-errors, migrate/openai",),
)

OPENROUTER = Vendor(
    "https://openrouter.ai/api/v1",
    ("openrouter.ai", "*.openrouter.ai"),
    catalog="openrouter",
    key_variable="OPENROUTER_API_KEY",
    habits=Habits(
        reasoning_field="reasoning",
        takes_reasoning_details=True,
        no_thinking=(("reasoning", {"enabled": False}),),
    ),
    wording=Wording(
        no_credit=(r"insufficient credits|this request requires more credits|key limit exceeded",),
        no_model=(r"\S+ is not a valid model ID", r"no endpoints found for"),
        too_long=(
            r"maximum context length is <window> tokens. However, you requested about <total>"
            r" tokens \([^()]{0,120}?<cap> in the output",
            r"exceeds the maximum allowed input length",
        ),
        refused_value=(r"(?P<reasoning>reasoning) is mandatory",),
        bad_request=(r"your input was flagged", r"^no endpoints found that support"),
    ),
    endings=("error", "content_filter"),
    sources=("OpenRouterTeam/docs: api_reference/", "openrouter.ai/docs: reasoning-tokens"),
)

GROQ = Vendor(
    "https://api.groq.com/openai/v1",
    ("api.groq.com",),
    catalog="groq",
    key_variable="GROQ_API_KEY",
    # Only its reasoning models take `reasoning` back, and the others refuse the turn.
    habits=Habits(refuses_unknown_fields=True, most_stops=4),
    wording=Wording(
        no_credit=(r"blocked_api_access$",),
        bad_key=(r"organization_restricted$",),
        no_capacity=(r"capacity_exceeded$",),
        no_model=(r"model_(decommissioned|terms_required)$",),
        too_long=(r"reduce the length of the messages",),
        cap_too_large=(r"max_(completion_)?tokens` must be less than or equal to `<most>",),
        refused_field=(
            r"<field> (parameter )?is (un|not )supported($|[.,)]| (with|for|on|by) th(is|e) )",
        ),
        refused_value=(
            r"<field> (parameter )?is (un|not )supported",
            r"`(?P<reasoning_effort>reasoning_effort)` must be one of",
        ),
        bad_request=(r"^(tool_use_failed|json_validate_failed|output_parse_failed)$",),
    ),
    sources=("groq/groq-python: types/chat/", "vercel/ai#8057", "janhq/jan#8136"),
)

CEREBRAS = Vendor(
    "https://api.cerebras.ai/v1",
    ("api.cerebras.ai",),
    catalog="cerebras",
    key_variable="CEREBRAS_API_KEY",
    habits=Habits(reasoning_field="reasoning", refuses_unknown_fields=True, most_stops=4),
    wording=Wording(
        no_credit=(r"payment_required$",),
        bad_key=(r"wrong_api_key$",),
        no_capacity=(r"(queue|token_quota|request_quota)_exceeded$",),
        too_long=(r"current length is <prompt> while limit is <window>",),
        bad_request=(r"^wrong_api_format$",),
    ),
    sources=(
        "Cerebras/cerebras-cloud-sdk-python: types/chat/",
        "BerriAI/litellm: litellm_core_utils/exception_mapping_utils.py",
    ),
)

TOGETHER = Vendor(
    "https://api.together.xyz/v1",
    ("api.together.xyz", "*.together.ai"),
    catalog="together",
    key_variable="TOGETHER_API_KEY",
    habits=Habits(
        reasoning_field="reasoning",
        no_thinking=(("reasoning", {"enabled": False}),),
        longest_tool_id=ANY_LENGTH,
    ),
    wording=Wording(
        no_credit=(r"credit_limit$|credit limit exceeded",),
        no_model=(r"model_not_available$|unable to access (non-serverless )?model",),
        too_long=(r"longer than the model's context length",),
    ),
    cached_tokens="cached_tokens",
    sources=("togethercomputer/together-py: types/chat/", "docs.together.ai: error-codes"),
)

FIREWORKS = Vendor(
    "https://api.fireworks.ai/inference/v1",
    ("*.fireworks.ai",),
    catalog="fireworks",
    key_variable="FIREWORKS_API_KEY",
    habits=Habits(
        reasoning_field="reasoning_content",
        no_thinking=(("reasoning_effort", "none"),),
        longest_tool_id=ANY_LENGTH,
        most_stops=4,
    ),
    wording=Wording(
        no_credit=(r"account (\S+ )?is suspended",),
        bad_key=(r"the API key you provided is invalid",),
        no_model=(r"model not found",),
        too_long=(r"the prompt is too long: \d",),
        cap_too_large=(r"max_tokens > <most> must have stream",),
        refused_field=(r"extra inputs are not permitted, field: <field>",),
    ),
    sources=("docs.fireworks.ai: guides/reasoning, guides/inference-error-codes",),
)
