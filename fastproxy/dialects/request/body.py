"""What JSON and form bodies have in common: the fields that the gateway reads and edits."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

from fastproxy.dialects.request.vocabulary import SYSTEM_FIELDS, TEXT_FIELDS
from fastproxy.errors import Refusal
from fastproxy.offload import LARGE_BYTES

if TYPE_CHECKING:
    from fastproxy.dialects.request.kernel.tape import Tape

Buffer = bytes | memoryview

OUT_OF_SIGHT_FIELDS = frozenset(
    {
        *("models", "fallbacks", "svg"),  # Other models.
        *("background", "billing_policy", "access_programs", "storage_routing"),  # The account.
        *("conversation", "previous_request_id"),  # Stored state.
    }
)
"""Fields that would route, spend or read where the gateway can't see it."""

OUTPUT_CAP_FIELDS: Final = ("max_tokens", "max_completion_tokens", "max_output_tokens")

READ_FIELDS = OUT_OF_SIGHT_FIELDS.union(
    OUTPUT_CAP_FIELDS,
    TEXT_FIELDS,
    ("model", "stream", "stream_format", "stream_options", "n", "messages", "tools", "functions"),
    SYSTEM_FIELDS,
    ("previous_response_id", "store", "thread", "container"),
)

_SETTINGS: Final = (
    *("model", "stream", "stream_format", "stream_options", "n", "previous_response_id", "store"),
    *OUTPUT_CAP_FIELDS,
    *("thread", "container", "conversation"),
)
"""The fields that are decoded in the event loop, however large the body."""
_LONGEST_NAME: Final = 1000


@dataclass(frozen=True)
class Edits:
    """What changes in a body on its way to one backend."""

    model: str
    model_json: Any
    removed: frozenset[str]
    """The fields to remove, case-folded. It includes the names in `added`."""
    added: dict[str, Any]


class Body:
    """A parsed request body, either JSON or a multipart form."""

    model: str | None
    stream: bool
    content_type: bytes
    size: int
    is_large: bool
    """Whether reading its text takes too long for the event loop."""
    attachments: int
    """The number of uploaded files."""
    has_only_messages: bool
    """True if the body surely has no text but `messages`, and no cap but `max_tokens`."""
    tape: "Tape | None" = None
    """The kernel's reading of it, which spares decoding the prompt."""
    text_size: int | None = None
    """The bytes of text in its prompt, if the kernel has counted them."""

    def get(self, field: str) -> Any:
        """A top-level field's value, or None."""
        raise NotImplementedError

    def skeleton(self, field: str) -> Any:
        """As `get`, for a field of the prompt. A space may stand in for each text of prose."""
        return self.get(field)

    def may_mention(self, field: str, names: Iterable[str]) -> bool:
        """False if surely no key or string in that field of the prompt is one of `names`."""
        return self.tape is None or self.tape.mentions(field, names)

    def names(self) -> Collection[str]:
        raise NotImplementedError

    def in_full(self, field: str) -> Any:
        """As `get`, but `msgspec.UNSET` if an upstream might find more in the field than that."""
        raise NotImplementedError

    def canonical(self, without: Collection[str]) -> list[bytes]:
        """Pieces that are equal for requests which differ only in layout or in those fields."""
        raise NotImplementedError

    def size_of(self, field: str) -> int:
        """A field's length in bytes, as sent."""
        raise NotImplementedError

    def has_any(self, fields: Collection[str]) -> bool:
        raise NotImplementedError

    def encode(self, edits: Edits) -> bytes:
        raise NotImplementedError

    def encode_in_slices(self, edits: Edits) -> list[Buffer]:
        """The same bytes as `encode`. Long fields are not copied."""
        return [self.encode(edits)]

    def forget_decoded(self) -> None:
        """Frees what `get` has kept."""


def refuse_other_spellings(fields: Iterable[str]) -> None:
    """Refuses a known field in another case: Go servers would read it, and the gateway not."""
    for field in fields:
        if len(field) > _LONGEST_NAME:
            message = f"a field's name has over {_LONGEST_NAME} characters"
            raise Refusal(400, "invalid_field", message)
        folded = field.casefold()
        if folded != field and folded in READ_FIELDS:
            message = f"the field `{field}` must be spelt `{folded}`"
            raise Refusal(400, "ambiguous_field", message, param=field)


def refuse_long_settings(body: Body) -> None:
    for field in _SETTINGS:
        if body.size_of(field) > LARGE_BYTES:
            raise wrong_type(field, f"at most {LARGE_BYTES} bytes long")


def wrong_type(field: str, expected: str) -> Refusal:
    return Refusal(400, "invalid_field", f"`{field}` must be {expected}", param=field)
