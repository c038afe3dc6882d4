"""Files that a request carries inline."""

from base64 import b64decode
from mimetypes import MimeTypes
from typing import NamedTuple

from fastproxy.dialects.request.fields import inexpressible

PDF = "application/pdf"
_TEXT_ENDINGS = ("json", "xml", "yaml", "javascript", "csv", "x-sh", "toml", "sql")
_by_name = MimeTypes().guess_type


class InlineFile(NamedTuple):
    media_type: str
    base64: str

    @property
    def is_text(self) -> bool:
        return self.media_type.startswith("text/") or self.media_type.endswith(_TEXT_ENDINGS)

    def text(self, param: str) -> str:
        try:
            return b64decode(self.base64).decode("utf-8-sig", errors="replace")
        except ValueError:
            raise inexpressible("a file that is not valid base64", param) from None


def in_data_url(url: str) -> InlineFile | None:
    comma = url.find(",") if url.startswith("data:") else -1
    if comma < 0 or not url.endswith(";base64", 0, comma):
        return None
    media_type = url[len("data:") : url.index(";")][:200].lower()
    media_type = "image/jpeg" if media_type == "image/jpg" else media_type
    return InlineFile(media_type, url[comma + 1 :]) if media_type else None


def in_file_part(data: str, filename: str) -> InlineFile | None:
    """`data` is a data URL, or bare base64 whose kind shows in the file's name."""
    if data.startswith("data:") or not data:
        return in_data_url(data)
    return InlineFile(_by_name(filename[-200:])[0] or PDF, data)
