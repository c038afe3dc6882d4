"""Errors that only show across sections: names that clash or point nowhere."""

from collections.abc import Collection, Iterable, Iterator

from fastproxy.config.problems import Location, Problem, suggestion
from fastproxy.config.reach import jump_trouble
from fastproxy.config.rules import Rule
from fastproxy.config.schema import Config, Document
from fastproxy.config.selection import AUTO, TASKS

# The board (the workers' shared memory) has fixed room for these.
MAX_PROVIDERS = 2048
MAX_BACKEND_KEYS = 32_768
MAX_ACCOUNTS = 131_072

_ASKABLE_SECTIONS = ("models", "pools", "frontend_models", "aliases")


def find_broken_references(config: Config, document: Document, stored: Document) -> list[Problem]:
    """`config` may be only the valid part of `document`; names are looked up in the whole."""
    return list(_Checker(config, document, stored).problems())


class _Checker:
    def __init__(self, config: Config, document: Document, stored: Document) -> None:
        self.config = config
        self.document = document
        self.stored = stored

    def problems(self) -> Iterator[Problem]:
        config = self.config
        yield from self._one_namespace()
        yield from self._models()
        yield from self._callers()
        yield from self._sign_on()
        yield from self._sizes()
        yield from self._pools()
        yield from self._frontend_models()
        yield from self._selection()
        for index, hook in enumerate(config.hooks):
            yield from self._find_all(("hooks", index, "projects"), hook.projects or (), "projects")
        for name, model in config.aliases.items():
            yield from self._find(("aliases", name), model, "models")
        if config.default_model and config.default_model != AUTO:
            yield from self._find(("default_model",), config.default_model, *_ASKABLE_SECTIONS)

    def _names(self, section: str) -> Collection[str]:
        entries = self.document.get(section)
        return entries if isinstance(entries, dict) else ()

    def _find(self, location: Location, name: str, *sections: str) -> Iterator[Problem]:
        if any(name in self._names(section) for section in sections):
            if "*" in name and "models" in sections:
                yield Problem(location, f"`{name}` is a wildcard, which only a client can fill in")
            return
        known = [known for section in sections for known in self._names(section)]
        hint = suggestion(name, known)
        if "models" in sections and not hint and any("*" in each for each in known):
            hint = "; a wildcard serves only the names that clients ask for"
        yield Problem(location, f"`{name}` is not in {' or '.join(sections)}{hint}")

    def _find_all(self, here: Location, names: Iterable[str], *sections: str) -> Iterator[Problem]:
        for index, name in enumerate(names):
            yield from self._find((*here, index), name, *sections)

    def _find_targets(self, here: Location, names: Iterable[str]) -> Iterator[Problem]:
        for index, name in enumerate(names):
            if name != AUTO:
                yield from self._find((*here, index), name, "models", "pools")

    def _one_namespace(self) -> Iterator[Problem]:
        owners: dict[str, str] = {}
        for section in _ASKABLE_SECTIONS:
            for name in self._names(section):
                if name == AUTO:
                    yield Problem((section, name), "`auto` is a reserved name")
                elif name.count("*") > (section == "models"):
                    yield Problem((section, name), "only a model's name can hold a `*`, and one")
                elif owners.setdefault(name, section) != section:
                    yield Problem((section, name), f"this name is already used in {owners[name]}")

    def _models(self) -> Iterator[Problem]:
        for name, model in self.config.models.items():
            seen = set()
            if "*" in name and model.tier:
                yield Problem(("models", name, "tier"), "a wildcard can't take part in `auto`")
            for index, backend in enumerate(model.backends):
                location = ("models", name, "backends", index)
                yield from self._find(location, backend.provider, "providers")
                identity = (backend.provider, backend.model or model.model or name)
                if identity in seen:
                    yield Problem(location, f"`{backend.provider}` is listed twice")
                seen.add(identity)

    def _pools(self) -> Iterator[Problem]:
        for name, pool in self.config.pools.items():
            models = [member.model for member in pool.members]
            for index, model in enumerate(models):
                location = ("pools", name, "members", index)
                yield from self._find(location, model, "models")
                if models.index(model) < index:
                    yield Problem(location, f"`{model}` is listed twice")

    def _frontend_models(self) -> Iterator[Problem]:
        for name, frontend in self.config.frontend_models.items():
            here = ("frontend_models", name)
            yield from self._find_targets((*here, "fallback"), frontend.fallback)
            if frontend.shadow:
                yield from self._find((*here, "shadow", "target"), frontend.shadow.target, "models")
            for index, rule in enumerate(frontend.rules):
                yield from self._rule((*here, "rules", index), name, rule)
        if trouble := jump_trouble(self.config):
            name, destination, message = trouble
            jumps = [rule.jump_to for rule in self.config.frontend_models[name].rules]
            location = ("frontend_models", name, "rules", jumps.index(destination), "jump_to")
            yield Problem(location, message)

    def _rule(self, here: Location, frontend: str, rule: Rule) -> Iterator[Problem]:
        yield from self._find_targets((*here, "targets"), rule.targets)
        classes = (*TASKS, *self._names("prompt_classes"))
        if rule.class_ and rule.class_ not in classes:
            message = f"`{rule.class_}` is neither a task type nor in prompt_classes"
            yield Problem((*here, "class"), message + suggestion(rule.class_, classes))
        yield from self._find_all((*here, "principals"), rule.principals or (), "principals")
        yield from self._find_all((*here, "roles"), rule.roles or (), "roles")
        # A stored jump may outlive its destination, but a new jump needs an existing one.
        stored_rules = self.stored.get("frontend_models", {}).get(frontend, {}).get("rules", ())
        if rule.jump_to and all(rule.jump_to != old.get("jump_to") for old in stored_rules):
            yield from self._find((*here, "jump_to"), rule.jump_to, "frontend_models")

    def _selection(self) -> Iterator[Problem]:
        config = self.config
        for name in set(TASKS).intersection(self._names("prompt_classes")):
            yield Problem(("prompt_classes", name), "is the name of a task type")
        for name, project in config.projects.items():
            for field in ("require_providers", "forbid_providers"):
                here = ("projects", name, field)
                yield from self._find_all(here, getattr(project, field), "providers")
        if config.embedder.model:
            yield from self._find(("embedder", "model"), config.embedder.model, "models")
        llm, here = config.classifier.llm, ("classifier", "llm", "model")
        if llm.model:
            yield from self._find(here, llm.model, "models")
        elif llm.enabled:
            yield Problem(here, "is required when `enabled` is true")
        for backend in config.models[llm.model].backends if llm.model in config.models else ():
            provider = config.providers.get(backend.provider)
            if llm.enabled and provider and not provider.local:
                message = (
                    f"must be a local model, and its provider `{backend.provider}` is not local"
                )
                yield Problem(here, message)

    def _callers(self) -> Iterator[Problem]:
        if self.config.anonymous and self._names("principals"):
            yield Problem(
                ("anonymous",), "can't be true beside principals: no key would be checked"
            )
        for name, role in self.config.roles.items():
            grants = {"models": role.models, "frontend_models": role.frontend_models or []}
            for section, patterns in grants.items():
                for index, pattern in enumerate(patterns):
                    if "*" not in pattern:
                        yield from self._find(("roles", name, section, index), pattern, section)
        for name, principal in self.config.principals.items():
            yield from self._find_all(("principals", name, "roles"), principal.roles, "roles")
            if principal.project:
                yield from self._find(
                    ("principals", name, "project"), principal.project, "projects"
                )

    def _sign_on(self) -> Iterator[Problem]:
        if (oidc := self.config.oidc) is None:
            return
        for group, principal in oidc.groups.items():
            yield from self._find(("oidc", "groups", group), principal, "principals")
        for group, grant in oidc.admin_groups.items():
            if grant.project:
                here = ("oidc", "admin_groups", group, "project")
                yield from self._find(here, grant.project, "projects")

    def _sizes(self) -> Iterator[Problem]:
        providers = self.config.providers
        if len(providers) > MAX_PROVIDERS:
            yield Problem(("providers",), f"at most {MAX_PROVIDERS:,} are supported")
        if len(self.config.principals) + len(self.config.projects) > MAX_ACCOUNTS:
            yield Problem(
                ("principals",), f"at most {MAX_ACCOUNTS:,} are supported, projects included"
            )
        backend_keys = sum(
            len(providers[backend.provider].keys) or 1
            for model in self.config.models.values()
            for backend in model.backends
            if backend.provider in providers
        )
        if backend_keys > MAX_BACKEND_KEYS:
            message = f"at most {MAX_BACKEND_KEYS:,} pairs of a backend and a key are supported"
            yield Problem(("models",), message)
