"""The engines that people run themselves."""

from dataclasses import replace

from fastproxy.config.vendors.vendor import ANY_LENGTH, Habits, Vendor
from fastproxy.config.vendors.wording import Wording

ENGINE = Habits(
    reasoning_field="reasoning_content",
    no_thinking=(("chat_template_kwargs", {"enable_thinking": False}),),
    longest_tool_id=ANY_LENGTH,
)
"""For a `local` provider of no known vendor."""

VLLM = Vendor(
    is_engine=True,
    habits=replace(ENGINE, reasoning_field="reasoning"),
    wording=Wording(
        too_long=(
            r"maximum context length is <window> tokens and your request has <prompt> input",
            r"maximum context length is <window> tokens.{0,60} prompt contains <prompt> input",
            # It stops counting at the first token too many, so "at least" tells nothing more.
            r"maximum context length is <window> tokens.{0,60} output tokens and your prompt",
            r"you passed \d+ input (tokens|characters).{0,80} context length is only <window>",
            r"longer than the maximum model length",
        ),
        cap_too_large=(r"cannot be greater than max_model_len=(max_total_tokens=)?<window>",),
        refused_field=(r"'extra_forbidden', 'loc': \('body', <field>\)",),
        bad_request=(
            r"^(BadRequestError|Bad Request)$",
            r"is not a multimodal model|roles must alternate|cannot identify image file",
        ),
    ),
    endings=("abort", "error", "repetition"),
    sources=("vllm-project/vllm: renderers/params.py, entrypoints/", "vllm-project/vllm#20409"),
)

SGLANG = Vendor(
    is_engine=True,
    habits=ENGINE,
    wording=Wording(
        too_long=(
            r"maximum context length of <window> tokens.{0,60}: <prompt> tokens from the input",
            r"longer than the model's context length|exceeds the maximum allowed length",
        ),
    ),
    endings=("abort",),
    sources=("sgl-project/sglang: tokenizer_manager.py, serving_chat.py",),
)

LLAMACPP = Vendor(
    is_engine=True,
    habits=ENGINE,
    wording=Wording(
        too_long=(
            r"exceed_context_size|exceeds the available context",
            r"is too large to process|input is larger than the max context size",
        ),
        refused_field=(r"unsupported param: <field>",),
        bad_request=(
            r"(image|audio|video) input is not supported|^not_supported_error$",
            r"^failed to (load|download) image|^invalid (url|image_url)|^unsupported content",
            r"^failed to parse (messages|tools|tool call arguments|input at pos|grammar)",
            r"^\[json\.exception\.|Jinja Exception: |param requires --jinja",
            r"^(cannot have 2 or more assistant|assistant response prefill is incompatible)",
            r"^(JSON schema conversion failed|cannot use custom grammar|invalid tool_choice)",
        ),
    ),
    sources=("ggml-org/llama.cpp: tools/server/", "janhq/jan#8108"),
)

TGI = Vendor(
    is_engine=True,
    habits=Habits(longest_tool_id=ANY_LENGTH, most_stops=4),
    wording=Wording(
        no_capacity=(r"model is overloaded$",),
        too_long=(
            r"`max_new_tokens` must be <= <window>. Given: <prompt> `inputs` tokens",
            r"`inputs`.{0,60}must (be <=|have less than)",
        ),
        cap_too_large=(r"error: `max_new_tokens` must be <= <most>",),
        refused_field=(r"unknown field:? <field>",),
        refused_value=(r"`(?P<top_p>top_p)` must be > 0.0 and < 1.0",),
        bad_request=(r"^(input validation|template|tool) error: |^(validation|template_error)$",),
    ),
    sources=("huggingface/text-generation-inference: router/src/server.rs, validation.rs",),
)

OLLAMA = Vendor(
    hosts=("ollama.com",),
    is_engine=True,
    habits=Habits(
        reasoning_field="reasoning",
        no_thinking=(("reasoning_effort", "none"),),
        longest_tool_id=ANY_LENGTH,
    ),
    wording=Wording(
        too_long=(r"prompt too long; exceeded|input length exceeds (the |maximum )?context",),
        refused_field=(r"(?P<reasoning_effort>does not support thinking)",),
        bad_request=(r"missing data required for image input|^error parsing tool call",),
    ),
    endings=("load", "unload"),
    sources=("ollama/ollama: openai/openai.go, model/model.go, server/routes.go",),
)
