"""The headers that a hook may put on a request."""

import re
from collections.abc import Container, Mapping
from typing import Final

from fastproxy.config.providers import FRAMING_HEADERS
from fastproxy.hooks.refuse import HookFailure

OF_THE_CONNECTION: Final = FRAMING_HEADERS | {
    *("host", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer")
}
# A refusal of a hook's own key would put the provider's key in a cooldown.
OF_THE_GATEWAY: Final = OF_THE_CONNECTION | {"authorization", "api-key", "x-api-key"}

_is_name = re.compile(r"[\w!#$%&'*+.^`|~-]{1,200}", re.ASCII).fullmatch
_is_value = re.compile(r"[ -~]{0,8192}").fullmatch


def checked_headers(headers: Mapping[str, str], reserved: Container[str]) -> dict[str, str]:
    """The headers, with their names in lower case. No error quotes what a caller may have sent."""
    for name, value in headers.items():
        if not (isinstance(name, str) and _is_name(name)):
            raise HookFailure("set a header whose name is not valid")
        if name.lower() in reserved:
            raise HookFailure(f"set the header `{name.lower()}`, which is the gateway's to set")
        if not (isinstance(value, str) and _is_value(value)):
            raise HookFailure("set a header that is not one line of ASCII, of at most 8 KiB")
    return {name.lower(): value for name, value in headers.items()}


def with_headers(head: bytes, headers: dict[str, str]) -> bytes:
    """A whole request head, with `headers` in place of any of the same names."""
    first, *lines = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    kept = [line for line in lines if line.partition(b":")[0].decode().lower() not in headers]
    added = [f"{name}: {value}".encode() for name, value in headers.items()]
    return b"\r\n".join([first, *kept, *added, b"", b""])
