"""A multipart form's fields as a JSON object, and back. Its files stay as they are."""

from typing import Any

import msgspec

from fastproxy.dialects.request.body import READ_FIELDS
from fastproxy.dialects.request.formbody import FormBody, Part
from fastproxy.dialects.stepwise import decode_in_steps, encode_json


def fields_as_json(form: FormBody) -> bytes:
    """Each value is a string, or a list of them if the field is repeated."""
    fields: dict[str, list[str]] = {}
    for part in filter(_is_field, form.parts):
        fields.setdefault(part.name, []).append(part.data.decode(errors="replace"))
    return encode_json({name: each if len(each) > 1 else each[0] for name, each in fields.items()})


def with_fields(form: FormBody, fields_json: bytes) -> bytes:
    """A form of `form.content_type`, with these fields in place of its own."""
    fields = [
        Part(name, _as_bytes(each))
        for name, value in decode_in_steps(msgspec.Raw(fields_json)).items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
    ]
    return form.framed([*fields, *(part for part in form.parts if not _is_field(part))])


def _is_field(part: Part) -> bool:
    return part.filename is None or part.name in READ_FIELDS


def _as_bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else encode_json(value)
