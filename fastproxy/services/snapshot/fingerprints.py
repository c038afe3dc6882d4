"""A hash of each model's settings, so that a changed model does not answer from the old cache."""

from hashlib import sha256

import msgspec

from fastproxy.config.schema import Config

_PROVIDER_FIELDS = {
    "base_url",
    "kind",
    "dialects",
    "headers",
    "query",
    "strip_params",
    "allow_params",
}


def model_fingerprints(config: Config) -> dict[str, bytes]:
    """Each covers what could change the model's answers, and so not its prices or its policy."""

    def of(name: str) -> bytes:
        model = config.models[name]
        backends = sorted(
            msgspec.json.encode(
                [
                    backend.model or model.model or name,
                    config.providers[backend.provider].model_dump(include=_PROVIDER_FIELDS),
                ]
            )
            for backend in model.backends
        )
        settings = msgspec.json.encode([name, model.strip_params, model.set_params])
        return sha256(b"".join([settings, *backends])).digest()[:16]

    return {name: of(name) for name in config.models}
