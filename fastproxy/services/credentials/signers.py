"""Adding a cloud's credentials to a request that is otherwise ready to send."""

from hashlib import sha256
from urllib.parse import urlsplit

from fastproxy.config.providers import Provider
from fastproxy.offload import LARGE_BYTES, off_loop
from fastproxy.services.credentials.renewal import Credentials, credentials_for

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_FOUNDRY_SCOPE = "https://ai.azure.com/.default"


class Signer:
    """Sends a bearer token."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials

    async def sign(self, head: bytes, body: bytes) -> bytes:
        """Takes and gives a whole head, with its blank line. It may raise `NoCredentials`."""
        token = await self.credentials.token()
        lines = "".join(f"{name}: {value}\r\n" for name, value in token.headers.items())
        return b"%b%b\r\n" % (head[:-2], lines.encode())


class _AwsSigner(Signer):
    def __init__(self, service: str, region: str) -> None:
        super().__init__(credentials_for("aws"))
        self._service, self._region = service, region

    async def sign(self, head: bytes, body: bytes) -> bytes:
        size = len(body)
        digest = await off_loop(size, sha256, body) if size > LARGE_BYTES else sha256(body)
        token = await self.credentials.token()
        # The thread that fetched the token has imported it already.
        from fastproxy.services.credentials.aws import signed_head

        return signed_head(head, digest.hexdigest(), token, self._service, self._region)


def signer_for(provider: Provider) -> Signer | None:
    if provider.auth is None:
        return None
    named = (value for name, value in provider.headers.items() if name.lower() == "host")
    host = str(next(named, urlsplit(provider.base_url).hostname))
    if provider.auth.aws is not None:
        # bedrock-runtime signs as `bedrock`. A private endpoint's name starts with its own id.
        service = "bedrock-mantle" if "bedrock-mantle" in host else "bedrock"
        return _AwsSigner(service, provider.auth.aws.region)
    if provider.auth.google is not None:
        return Signer(credentials_for("google", _GOOGLE_SCOPE))
    return Signer(credentials_for("azure", _azure_scope(provider, host)))


def _azure_scope(provider: Provider, host: str) -> str:
    if provider.kind == "anthropic":
        return _FOUNDRY_SCOPE
    domain = host[-2:] if host.endswith((".azure.us", ".azure.cn")) else "com"
    return f"https://cognitiveservices.azure.{domain}/.default"
