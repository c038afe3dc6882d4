"""Warnings: a configuration that is valid, but probably not what was meant."""

from collections.abc import Iterator
from importlib.util import find_spec
from urllib.parse import urlsplit

from fastproxy.config.auth import CLOUDS
from fastproxy.config.patterns import matching
from fastproxy.config.price_advice import price_warnings
from fastproxy.config.pricelist import prices_of
from fastproxy.config.problems import Problem
from fastproxy.config.reach import reachable_models
from fastproxy.config.rules import Rule
from fastproxy.config.schema import Config
from fastproxy.config.selection import AUTO, PRIVATE
from fastproxy.config.shadowing import shadows


def find_warnings(config: Config) -> list[Problem]:
    reach = {name: reachable_models(config, name) for name in config.frontend_models}
    return [
        *_nothing_served(config),
        *_missing_extra(config),
        *_providers(config),
        *_hedges(config),
        *_shadows(config),
        *_rules(config),
        *_cost_conditions(config, reach),
        *_callers(config),
        *_selection(config),
        *_barred_task_classifier(config),
        *price_warnings(config),
        *_shortened_chains(config, reach),
    ]


def _nothing_served(config: Config) -> Iterator[Problem]:
    backends = (backend for model in config.models.values() for backend in model.backends)
    if not any(config.providers[backend.provider].enabled for backend in backends):
        cause = "every model's providers are disabled" if config.models else "there are no models"
        yield Problem((), f"nothing can be served: {cause}")


def _missing_extra(config: Config) -> Iterator[Problem]:
    for name, provider in config.providers.items():
        cloud = CLOUDS[provider.auth.cloud] if provider.enabled and provider.auth else None
        if cloud and not cloud.is_installed:
            message = f"needs the `{cloud.extra}` extra: {cloud.how_to_install}"
            yield Problem(("providers", name, "auth"), message)
    if config.oidc and not (find_spec("jwt") and find_spec("cryptography")):
        yield Problem(("oidc",), "needs the `oidc` extra: install `fastproxy[oidc]`")
    if config.needs_embedder and config.embedder.model is None:
        hub = () if config.embedder.folder else ("huggingface_hub",)
        if not all(map(find_spec, ("onnxruntime", "tokenizers", *hub))):
            message = "the built-in model needs the `semantic` extra: install `fastproxy[semantic]`"
            yield Problem(("embedder",), message)


def _providers(config: Config) -> Iterator[Problem]:
    used = {backend.provider for model in config.models.values() for backend in model.backends}
    for name, provider in config.providers.items():
        if name not in used:
            yield Problem(("providers", name), "no model uses this provider")
        if provider.kind == "openai" and not urlsplit(provider.base_url).path:
            yield Problem(("providers", name, "base_url"), "has no path; most servers need /v1")
        if provider.kind == "vertex-anthropic" and "/locations/" not in provider.base_url:
            message = "Vertex AI needs it to end in /v1/projects/PROJECT/locations/REGION"
            yield Problem(("providers", name, "base_url"), message)


def _hedges(config: Config) -> Iterator[Problem]:
    for name, model in config.models.items():
        first, *others = (config.providers[backend.provider] for backend in model.backends)
        if model.hedge and not (others or first.discover):
            yield Problem(("models", name, "hedge"), "does nothing: the model has one backend")


def _shadows(config: Config) -> Iterator[Problem]:
    for name, frontend in config.frontend_models.items():
        if frontend.shadow and not config.anonymous:
            target = frontend.shadow.target
            if not any(matching(role.models, [target]) for role in config.roles.values()):
                message = f"does nothing: no role has a grant on `{target}`"
                yield Problem(("frontend_models", name, "shadow"), message)


def _rules(config: Config) -> Iterator[Problem]:
    for name, frontend in config.frontend_models.items():
        earlier: list[tuple[int, Rule]] = []
        for index, rule in frontend.ordered_rules():
            location = ("frontend_models", name, "rules", index)
            if rule.jump_to and rule.jump_to not in config.frontend_models:
                message = f"`{rule.jump_to}` has been deleted, so this rule never matches"
                yield Problem((*location, "jump_to"), message)
                continue
            shadow = next((at for at, other in earlier if shadows(other, rule)), None)
            if shadow is not None:
                yield Problem(location, f"never matches: rules[{shadow}] always shadows it")
            earlier.append((index, rule))
        if not frontend.fallback:
            message = "has no fallback: a request that matches no rule gets 503"
            yield Problem(("frontend_models", name), message)


def _cost_conditions(config: Config, reach: dict[str, list[str]]) -> Iterator[Problem]:
    for name, frontend in config.frontend_models.items():
        for index, rule in enumerate(frontend.rules):
            low, high = rule.bounds("request_cost_micros")
            if low is None and high is None:
                continue
            field = "max_request_cost_micros" if low is None else "min_request_cost_micros"
            location = ("frontend_models", name, "rules", index, field)
            prices = [(m, price) for m in reach[name] for price in prices_of(config, m)]
            if not any(price.is_known for _, price in prices):
                yield Problem(
                    location, f"never holds: no model that `{name}` can reach has a price"
                )
            elif free := next((model for model, price in prices if price.is_free), None):
                outcome = "never" if low else "always"
                message = f"{outcome} holds: `{free}` is free and in reach, so the cost is always 0"
                yield Problem(location, message)


def _callers(config: Config) -> Iterator[Problem]:
    if not config.anonymous and not config.principals:
        yield Problem((), "nobody can call: add principals, or set `anonymous: true`")
    if oidc := config.oidc:
        address = urlsplit(oidc.jwks_url or oidc.issuer)
        if address.scheme == "http" and address.hostname not in ("localhost", "127.0.0.1", "::1"):
            yield Problem(
                ("oidc",), "fetches its keys without TLS, so they can be swapped on the way"
            )
        if not (oidc.groups or oidc.admin_groups):
            yield Problem(("oidc",), "lets nobody in: it has no `groups` and no `admin_groups`")
    for name, principal in config.principals.items():
        if not principal.roles:
            yield Problem(("principals", name), "has no role, so it may use no model")
    for name, role in config.roles.items():
        for index, pattern in enumerate(role.models):
            if not matching([pattern], config.models):
                yield Problem(("roles", name, "models", index), f"`{pattern}` matches no model")


def _selection(config: Config) -> Iterator[Problem]:
    frontends = config.frontend_models.values()
    rules = [rule for frontend in frontends for rule in frontend.rules]
    targets = {config.default_model, *(name for rule in rules for name in rule.targets)}
    targets.update(name for frontend in frontends for name in frontend.fallback)
    tiers = [model.tier for model in config.models.values() if model.tier]
    if AUTO in targets:
        if not tiers:
            yield Problem(("models",), "none has a `tier`, so `auto` has nothing to choose from")
        for name, task in config.classification.with_defaults().items():
            if tiers and task.min_tier > max(tiers):
                message = f"no model reaches tier {task.min_tier}, so `auto` refuses these requests"
                yield Problem(("classification", name, "min_tier"), message)
    if config.privacy.scans and not any(provider.local for provider in config.providers.values()):
        yield Problem(("privacy",), "no provider is `local`, so a flagged request gets 403")
    if not config.classification.with_defaults()[PRIVATE].local_only:
        location = ("classification", PRIVATE, "local_only")
        yield Problem(location, "has no effect: what the privacy scan flags always stays local")
    if config.cache.semantic.enabled and not config.cache.enabled:
        yield Problem(("cache", "semantic"), "has no effect without `cache.enabled`")


def _barred_task_classifier(config: Config) -> Iterator[Problem]:
    if not (config.classifier.embedding and config.embedder.model):
        return
    backends = config.models[config.embedder.model].backends
    if any(config.providers[backend.provider].local for backend in backends):
        return
    for name, task in config.classification.with_defaults().items():
        if task.local_only and name != PRIVATE:
            message = f"has no effect: `{name}` is local_only, and `embedder.model` is not local"
            yield Problem(("classifier", "embedding"), message)


def _shortened_chains(config: Config, reach: dict[str, list[str]]) -> Iterator[Problem]:
    for name, role in config.roles.items():
        granted = matching(role.models, config.models)
        nameable = matching(["*"] if role.frontend_models is None else role.frontend_models, reach)
        for frontend, models in reach.items():
            lost = [model for model in models if model not in granted]
            # A role with no grant in a chain it does not list was not meant for that chain.
            meant = len(lost) < len(models) or frontend in (role.frontend_models or ())
            if lost and meant and frontend in nameable:
                message = f"has no grant on {', '.join(lost)}, which shortens `{frontend}`'s chain"
                yield Problem(("roles", name), message)
