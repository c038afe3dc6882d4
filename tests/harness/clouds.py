"""The three clouds on loopback: each issues credentials that expire, and checks calls for them."""

import json
import re
import secrets
import time
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import parse_qsl

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from .replies import respond

# docs.aws.amazon.com/IAM/latest/UserGuide/reference_sigv-create-signed-request.html
_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/\d{8}/(.+?)/(.+?)/aws4_request, "
    r"SignedHeaders=(\S+), Signature=(\w+)"
)
CLIENT_SECRET = "azure-client-secret-of-a-test"


class Cloud:
    """`env` points the cloud's library at this issuer. `guard` makes a reply need its tokens."""

    def __init__(self, lifetime):
        self.lifetime = lifetime
        self.is_down = False
        self.failures = 0
        self.expiries = {}
        self.accepted = []
        self.last_accepted_at = 0
        self.refused = []

    def guard(self, reply, **expected):
        def guarded(call):
            token, problem = self._read(call, **expected)
            if not problem and self.expiries.get(token, 0) < time.time():
                problem = "the token is unknown or has expired"
            if problem:
                self.refused.append(problem)
                return respond({"message": problem}, 403)(call)
            self.accepted.append(token)
            self.last_accepted_at = time.time()
            return reply(call)

        return guarded

    def _read(self, call):
        return call.key, "api-key" in call.headers and "a key was sent too"

    def _issue(self, call):
        if self.is_down:
            self.failures += 1
            words = f"never log {CLIENT_SECRET}"
            return respond({"error": "invalid_grant", "error_description": words}, 400)(call)
        token = f"token/{secrets.token_hex(12)}"
        self.expiries[token] = time.time() + self.lifetime
        return respond(self._grant(call, token))(call)

    def _grant(self, call, token):
        return {"access_token": token, "expires_in": self.lifetime, "token_type": "Bearer"}


class Aws(Cloud):
    """Issues as ECS and EKS do to a container."""

    auth = {"aws": {"region": "eu-west-1"}}  # noqa: RUF012

    def __init__(self, upstream, lifetime=3600):
        super().__init__(lifetime)
        self.issuer = upstream()
        self.issuer.pages["/role"] = self._issue
        self.env = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.issuer.origin}/role"}
        self._keys = {}

    def _grant(self, call, token):
        keys = Credentials(f"ASIA{secrets.token_hex(8)}", secrets.token_hex(20), token)
        self._keys[keys.access_key] = keys
        return {
            "AccessKeyId": keys.access_key,
            "SecretAccessKey": keys.secret_key,
            "Token": token,
            "Expiration": datetime.fromtimestamp(self.expiries[token], UTC).isoformat(),
        }

    def _read(self, call, service="bedrock"):
        """Signs what arrived once more, with botocore, and compares."""
        found = _AUTHORIZATION.fullmatch(call.headers.get("authorization", ""))
        if not found or found[1] not in self._keys:
            return None, "no known access key"
        keys, names, digest = (
            self._keys[found[1]],
            found[4].split(";"),
            sha256(call.body).hexdigest(),
        )
        if (found[2], found[3]) != (self.auth["aws"]["region"], service):
            return None, "the credential has the wrong scope"
        if any(n not in names for n in call.headers if n == "host" or n.startswith("x-amz-")):
            return None, "a header that must be signed is not"
        if call.headers.get("x-amz-content-sha256", digest) != digest:
            return None, "the body is not the one that was signed"
        url = f"https://{call.headers['host']}{call.path}"
        headers = {name: call.headers[name] for name in names}
        query = parse_qsl(call.target.partition("?")[2])
        request = AWSRequest(call.method, url, headers, call.body, query)
        request.context["timestamp"] = call.headers["x-amz-date"]
        signer = SigV4Auth(keys, service, found[2])
        text = signer.string_to_sign(request, signer.canonical_request(request))
        is_right = signer.signature(text, request) == found[5]
        return call.headers["x-amz-security-token"], not is_right and "the signature does not match"


class Google(Cloud):
    """The `token_uri` of a service account's key file."""

    auth = {"google": {}}  # noqa: RUF012

    def __init__(self, upstream, folder, lifetime=3600):
        super().__init__(lifetime)
        self.issuer = upstream(self._issue)
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        account = {
            "type": "service_account",
            "project_id": "p",
            "client_email": "gateway@p.test",
            "private_key": key.decode(),
            "token_uri": f"{self.issuer.origin}/token",
        }
        (folder / "account.json").write_text(json.dumps(account))
        self.env = {"GOOGLE_APPLICATION_CREDENTIALS": str(folder / "account.json")}


class Azure(Cloud):
    """An authority host for an application with a secret."""

    auth = {"azure": {}}  # noqa: RUF012

    def __init__(self, upstream, pki, lifetime=3600):
        super().__init__(lifetime)
        self.issuer = upstream(self._issue, tls=pki.server())
        tenant = f"{self.issuer.origin}/tenant"
        self.issuer.pages["/tenant/v2.0/.well-known/openid-configuration"] = respond(
            {
                "issuer": f"{tenant}/v2.0",
                "authorization_endpoint": f"{tenant}/oauth2/v2.0/authorize",
                "token_endpoint": f"{tenant}/oauth2/v2.0/token",
            }
        )
        self.env = {
            "AZURE_AUTHORITY_HOST": self.issuer.origin,
            "AZURE_TENANT_ID": "tenant",
            "AZURE_CLIENT_ID": "client",
            "AZURE_CLIENT_SECRET": CLIENT_SECRET,
            "REQUESTS_CA_BUNDLE": pki.ca_file,
        }

    @property
    def scopes(self):
        return {dict(parse_qsl(call.body.decode()))["scope"] for call in self.issuer.calls}


def only_loopback(proxy):
    """Variables under which a library's call to any other host goes to that mock instead."""
    return {"HTTP_PROXY": proxy.origin, "HTTPS_PROXY": proxy.origin, "NO_PROXY": "127.0.0.1"}
