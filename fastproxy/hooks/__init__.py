"""Hooks: your own Python at four moments of a request. See docs/reference/hooks.md.

The names here and in `fastproxy.hooks.testing` are public. The other modules are internal.
"""

from fastproxy.hooks.hook import Hook
from fastproxy.hooks.refuse import Refuse
from fastproxy.hooks.texts import Text
from fastproxy.hooks.views import Answer, Request, Response, Upstream

__all__ = ["Answer", "Hook", "Refuse", "Request", "Response", "Text", "Upstream"]
