"""Warnings: a configuration that is valid, but probably not what was meant."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from fastproxy.config.patterns import matching
from fastproxy.config.problems import Problem
from fastproxy.config.schema import Config


def find_warnings(config: Config) -> list[Problem]:
    return [*_providers(config), *_frontend_models(config), *_callers(config)]


def _providers(config: Config) -> Iterator[Problem]:
    used = {backend.provider for model in config.models.values() for backend in model.backends}
    for name, provider in config.providers.items():
        if name not in used:
            yield Problem(("providers", name), "no model uses this provider")
        if provider.kind == "openai" and not urlsplit(provider.base_url).path:
            yield Problem(("providers", name, "base_url"), "has no path; most servers need /v1")


def _frontend_models(config: Config) -> Iterator[Problem]:
    for name, frontend in config.frontend_models.items():
        if not frontend.fallback:
            message = "has no fallback: a request that matches no rule gets 503"
            yield Problem(("frontend_models", name), message)


def _callers(config: Config) -> Iterator[Problem]:
    if not config.anonymous and not config.principals:
        yield Problem((), "nobody can call: add principals, or set `anonymous: true`")
    for name, principal in config.principals.items():
        if not principal.roles:
            yield Problem(("principals", name), "has no role, so it may use no model")
    for name, role in config.roles.items():
        for index, pattern in enumerate(role.models):
            if not matching([pattern], config.models):
                yield Problem(("roles", name, "models", index), f"`{pattern}` matches no model")
