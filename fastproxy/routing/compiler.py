"""A configuration to a routing table. Names and patterns are resolved here, once."""

from collections.abc import Container
from functools import cache

from fastproxy.config.patterns import matching
from fastproxy.config.schema import Config
from fastproxy.routing.catalog import Backend, Caller, Entry, Grants, Model, Table


def compile_table(config: Config, usable_providers: Container[str]) -> Table:
    backends: list[Backend] = []
    models = {}
    for name, model in config.models.items():
        first = len(backends)
        for backend in model.backends:
            if backend.provider in usable_providers:
                upstream_model = backend.model or model.model or name
                backends.append(Backend(len(backends), name, backend.provider, upstream_model))
        models[name] = Model(name, tuple(backends[first:]), model.context)

    entries = {name: Entry(name, (model,)) for name, model in models.items()}
    for name, frontend in config.frontend_models.items():
        chain = tuple(models[target] for target in dict.fromkeys(frontend.fallback))
        entries[name] = Entry(name, chain, is_frontend=True)
    for name, target in config.aliases.items():
        entries[name] = Entry(name, (models[target],), is_alias=True)

    everything = Grants(frozenset(config.models), frozenset(config.frontend_models), direct=True)
    return Table(
        entries=entries,
        default=entries[config.default_model] if config.default_model else None,
        backends=tuple(backends),
        callers=_callers(config),
        anonymous=Caller(None, everything) if config.anonymous else None,
    )


def _callers(config: Config) -> dict[str, Caller]:
    @cache
    def grants(role_names: frozenset[str]) -> Grants:
        roles = [config.roles[name] for name in role_names]
        # A role that lists frontend models narrows the caller, whatever its other roles leave open.
        lists = [role.frontend_models for role in roles if role.frontend_models is not None]
        nameable = [pattern for patterns in lists for pattern in patterns] if lists else ["*"]
        return Grants(
            models=matching((p for role in roles for p in role.models), config.models),
            frontend_models=matching(nameable, config.frontend_models),
            direct=all(role.direct for role in roles),
        )

    return {
        name: Caller(name, grants(frozenset(principal.roles)))
        for name, principal in config.principals.items()
    }
