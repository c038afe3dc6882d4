"""The field names and weights that Python and the kernel share."""

from typing import Final

BYTES_PER_TOKEN: Final = 4
TOKENS_PER_MEDIA_PART: Final = 1000
MEDIA_PARTS: Final = frozenset(
    {"image_url", "input_image", "image", "input_audio", "audio_url", "video_url", "file"}
)
FLAT_PARTS: Final = MEDIA_PARTS | {"base64", "input_file"}
"""The types of part that count as one piece of media, whatever they hold."""
ATTRIBUTION: Final = "x-anthropic-billing-header:"
"""Claude Code's system text begins with such a line, which changes from request to request."""

TEXT_FIELDS: Final = ("prompt", "input", "query", "documents", "text_1", "text_2")
"""Where endpoints other than chat take their text."""
SYSTEM_FIELDS: Final = ("system", "instructions")
NOT_TEXT: Final = ("type", "signature", "encrypted_content", "cache_control")
NOT_PREFIX: Final = frozenset({*NOT_TEXT, "role", "id", "status"})
OPENING_ROLES: Final = ("system", "developer", "user")
PROSE: Final = ("content", "text", "thinking", "arguments", "output", "url", "image_url")
"""The keys whose strings a skeleton leaves out."""

REASONING_TYPES: Final = ("thinking", "redacted_thinking", "reasoning")
IMAGE_PARTS: Final = frozenset({"image_url", "input_image", "image", "video_url"})
ADDED_TOOL: Final = "tool"
"""The key under which a Messages turn adds a tool."""
SOUGHT: Final = (*REASONING_TYPES, *IMAGE_PARTS, ADDED_TOOL)
"""All that `Body.may_mention` can be asked about."""

COMMON_FIELDS: Final = (
    *("temperature", "top_p", "top_k", "seed", "stop", "user", "metadata", "tool_choice"),
    *("response_format", "parallel_tool_calls", "store", "frequency_penalty", "presence_penalty"),
    *("logprobs", "reasoning_effort", "encoding_format", "thinking", "output_config"),
    *("reasoning", "include", "text"),
)
SIMPLE_CHAT_FIELDS: Final = frozenset(
    ("model", "messages", "max_tokens", "stream", "stream_options", *COMMON_FIELDS)
)
