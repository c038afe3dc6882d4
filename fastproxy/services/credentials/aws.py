"""AWS's default credential chain, and Signature Version 4."""

from math import inf

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.session import Session

from fastproxy.services.credentials.token import NotFound, Token

# A proxy on the way may remove or rewrite these.
_UNSIGNED = ("accept-encoding", "proxy-", "traceparent", "tracestate")


def fetch(scope: str) -> Token:
    credentials = Session().get_credentials()
    if credentials is None:
        raise NotFound("set AWS_PROFILE or AWS_ACCESS_KEY_ID, or run under a role")
    keys = credentials.get_frozen_credentials()
    expiry = getattr(credentials, "_expiry_time", None)  # botocore has no public name for it.
    secrets = keys.access_key, keys.secret_key, keys.token or ""
    return Token(expiry.timestamp() if expiry else inf, secrets)


def signed_head(head: bytes, body_sha256: str, token: Token, service: str, region: str) -> bytes:
    request_line, *lines = head.decode().removesuffix("\r\n\r\n").split("\r\n")
    method, target, version = request_line.split(" ")
    path, mark, query = target.partition("?")
    target = path + mark + query.replace("+", "%20")  # The only spelling that SigV4 has.
    headers = {"x-amz-content-sha256": body_sha256}
    for line in lines:
        name, _, value = line.partition(": ")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    covered = {name: value for name, value in headers.items() if not name.startswith(_UNSIGNED)}
    url = f"https://{headers['host']}{target}" if target.startswith("/") else target
    request = AWSRequest(method, url, covered)
    SigV4Auth(ReadOnlyCredentials(*token.secrets), service, region).add_auth(request)
    fields = "".join(f"{n}: {v}\r\n" for n, v in (headers | dict(request.headers)).items())
    return f"{method} {target} {version}\r\n{fields}\r\n".encode()
