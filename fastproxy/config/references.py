"""Errors that only show across sections: names that clash or point nowhere."""

from collections.abc import Collection, Iterator

from fastproxy.config.problems import Location, Problem, suggestion
from fastproxy.config.schema import Config, Document

# The board has fixed room for these.
MAX_PROVIDERS = 2048
MAX_BACKEND_KEYS = 32_768

_ASKABLE_SECTIONS = ("models", "frontend_models", "aliases")


def find_broken_references(config: Config, document: Document) -> list[Problem]:
    """`config` may be only the sound part of `document`; names are looked up in the whole."""
    return list(_Checker(config, document).problems())


class _Checker:
    def __init__(self, config: Config, document: Document) -> None:
        self.config = config
        self.document = document

    def problems(self) -> Iterator[Problem]:
        config = self.config
        yield from self._one_namespace()
        yield from self._models()
        yield from self._callers()
        yield from self._sizes()
        for name, frontend in config.frontend_models.items():
            for index, target in enumerate(frontend.fallback):
                yield from self._find(
                    ("frontend_models", name, "fallback", index), target, "models"
                )
        for name, model in config.aliases.items():
            yield from self._find(("aliases", name), model, "models")
        if config.default_model:
            yield from self._find(("default_model",), config.default_model, *_ASKABLE_SECTIONS)

    def _names(self, section: str) -> Collection[str]:
        entries = self.document.get(section)
        return entries if isinstance(entries, dict) else ()

    def _find(self, location: Location, name: str, *sections: str) -> Iterator[Problem]:
        if any(name in self._names(section) for section in sections):
            return
        known = [known for section in sections for known in self._names(section)]
        yield Problem(
            location, f"`{name}` is not in {' or '.join(sections)}{suggestion(name, known)}"
        )

    def _one_namespace(self) -> Iterator[Problem]:
        owners: dict[str, str] = {}
        for section in _ASKABLE_SECTIONS:
            for name in self._names(section):
                if name == "auto":
                    yield Problem((section, name), "`auto` is a reserved name")
                elif "*" in name:
                    yield Problem((section, name), "a name can't hold `*`")
                elif owners.setdefault(name, section) != section:
                    yield Problem((section, name), f"this name is already used in {owners[name]}")

    def _models(self) -> Iterator[Problem]:
        for name, model in self.config.models.items():
            seen = set()
            for index, backend in enumerate(model.backends):
                location = ("models", name, "backends", index)
                yield from self._find(location, backend.provider, "providers")
                identity = (backend.provider, backend.model or model.model or name)
                if identity in seen:
                    yield Problem(location, f"`{backend.provider}` is listed twice")
                seen.add(identity)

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
            for index, role_name in enumerate(principal.roles):
                yield from self._find(("principals", name, "roles", index), role_name, "roles")

    def _sizes(self) -> Iterator[Problem]:
        providers = self.config.providers
        if len(providers) > MAX_PROVIDERS:
            yield Problem(("providers",), f"at most {MAX_PROVIDERS:,} are supported")
        backend_keys = sum(
            len(providers[backend.provider].keys) or 1
            for model in self.config.models.values()
            for backend in model.backends
            if backend.provider in providers
        )
        if backend_keys > MAX_BACKEND_KEYS:
            message = f"at most {MAX_BACKEND_KEYS:,} pairs of a backend and a key are supported"
            yield Problem(("models",), message)
