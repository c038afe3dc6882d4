"""The ways a call to a provider can fail without an HTTP status."""

from fastproxy.errors import Refusal


class UpstreamError(Exception):
    """Its text completes "the provider ...". It holds no address and nothing that was sent."""

    status = 502
    code = "upstream_failed"
    after_status = 0
    """The status of the answer that it cut short, if one had begun."""

    def as_refusal(self, provider: str) -> Refusal:
        return Refusal(self.status, self.code, f"the provider `{provider}` {self}")


class Unreachable(UpstreamError):
    code = "upstream_unreachable"


class BrokenConnection(UpstreamError):
    """The connection was lost, or what came over it was not HTTP."""


class TimedOut(UpstreamError):
    status = 504
    code = "upstream_timeout"


class ConnectTimedOut(TimedOut):
    """Nothing was sent."""


class NoCredentials(UpstreamError):
    """Its cloud's library gave none, so nothing was sent."""

    code = "upstream_credentials"


class TooLarge(UpstreamError):
    code = "response_too_large"


class NoRoom(UpstreamError):
    """The gateway lacks memory or descriptors, which is not the provider's fault."""

    status = 503
    code = "overloaded"

    def as_refusal(self, provider: str) -> Refusal:
        return Refusal(self.status, self.code, f"the provider `{provider}` {self}", retry_after=1)


class ClosedOnReuse(UpstreamError):
    """A kept-alive connection closed before one byte of answer came. Resending is safe."""
