"""An OpenID Connect issuer on a mock upstream, which signs real tokens."""

import base64
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from .replies import respond

KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


class Issuer:
    """Each key's id is its algorithm."""

    def __init__(self, server):
        self.server, self.url = server, f"{server.origin}/realm/"
        about = {"issuer": self.url, "jwks_uri": f"{server.origin}/keys"}
        server.pages["/realm/.well-known/openid-configuration"] = respond(about)
        self.lists("RS256")

    def lists(self, *algorithms):
        keys = [{"kty": "oct", "kid": "shared", "k": base64.b64encode(b"s" * 33).decode()}]
        for name in algorithms:
            public = jwt.get_algorithm_by_name(name).to_jwk(KEYS[name].public_key(), as_dict=True)
            keys.append(public | {"kid": name})
        self.server.pages["/keys"] = respond({"keys": keys})

    def token(self, algorithm="RS256", key=None, kid=None, **claims):
        usual = {
            "iss": self.url,
            "aud": ["other", "fastproxy"],
            "sub": "ann",
            "exp": time.time() + 600,
        }
        claims = usual | {"realm": {"groups": ["finance", "eng", "leads"]}} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, key or KEYS.get(algorithm), algorithm, {"kid": kid or algorithm})

    def fetches(self):
        return sum(call.path == "/keys" for call in self.server.gets)
