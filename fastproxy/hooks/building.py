"""Making a hook from its entry in a configuration, and checking beforehand that this works."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from fastproxy.config.hooks import HookUse, replace_secrets
from fastproxy.config.problems import InvalidConfig, Problem
from fastproxy.config.schema import Config, Document
from fastproxy.config.values import Secret
from fastproxy.hooks.calling import Running, type_and_place
from fastproxy.hooks.hook import METHODS, Hook, Method
from fastproxy.hooks.refuse import HookFailure
from fastproxy.hooks.registry import SERVED, Maker, Registry, UnknownHook
from fastproxy.services.snapshot.secrets import SecretReader


class BadSettings(HookFailure):
    pass


class UnreadableSecret(BadSettings):
    pass


@dataclass(frozen=True)
class Built:
    hook: Hook
    methods: dict[Method, Callable[..., Running]]
    """Those that it defines."""
    identity: bytes
    """Equal for entries that one instance can serve."""


def build(
    use: HookUse, registry: Registry, reader: SecretReader, earlier: Mapping[bytes, Built]
) -> Built:
    """Raises `HookFailure`. An instance in `earlier` is kept if its settings are the same."""
    secrets: list[str | None] = []

    def read(name: str, source: dict[str, Any]) -> str | None:
        secrets.append(reader.read(Secret(**source), f"`{name}` of the hook `{use.use}`"))
        return secrets[-1]

    settings = replace_secrets(use.with_, read)
    identity = orjson.dumps([use.use, use.projects, settings])
    if identity in earlier:
        return earlier[identity]
    maker = registry.find(use.use)
    _check_names(maker, settings, use.use)
    if None in secrets:
        raise UnreadableSecret(reader.problems[-1])
    try:
        hook = maker(**settings)
    except HookFailure as failure:
        raise BadSettings(f"`{use.use}`: {failure}") from None
    except (Exception, SystemExit) as error:
        # The error's own words could quote a secret.
        cause = type_and_place(error) if secrets else f"{type(error).__name__}: {error}"
        raise BadSettings(f"`{use.use}` can't be made from these settings: {cause}") from None
    return Built(hook, methods_of(hook, use.use), identity)


def methods_of(hook: Hook, name: str) -> dict[Method, Callable[..., Running]]:
    methods = {}
    for method_name in METHODS:
        method, default = getattr(hook, method_name), getattr(Hook, method_name)
        if getattr(method, "__func__", None) is default:
            continue
        parameters = list(inspect.signature(default).parameters)
        if not (inspect.iscoroutinefunction(method) and _takes(method, parameters[1:])):
            raise HookFailure(f"`{name}` needs `async def {method_name}({', '.join(parameters)})`")
        methods[method_name] = method
    if not methods:
        raise HookFailure(f"`{name}` has none of {', '.join(METHODS)}")
    return methods


def find_faults(uses: Sequence[HookUse], registry: Registry) -> dict[Problem, type[HookFailure]]:
    """Makes each hook and drops it."""
    faults = {}
    for index, use in enumerate(uses):
        try:
            build(use, registry, SecretReader(), {})
        except HookFailure as failure:
            field = "with" if isinstance(failure, BadSettings) else "use"
            faults[Problem(("hooks", index, field), str(failure))] = type(failure)
    return faults


def served_problems(uses: Sequence[HookUse]) -> list[Problem]:
    """What keeps this gateway from running the hooks."""
    return list(find_faults(uses, SERVED))


def changes_hooks(config: Config, stored: Document | None) -> bool:
    """Only a change is checked, so that a hook which has broken since blocks no other edit."""
    return bool(config.hooks) and config.document()["hooks"] != (stored or {}).get("hooks")


def refuse_unusable(config: Config, stored: Document | None) -> None:
    """For the gateway's own processes."""
    if changes_hooks(config, stored) and (problems := served_problems(config.hooks)):
        raise InvalidConfig(problems)


def check_offline(
    config: Config, registry: Registry, may_lack_files: bool = False
) -> tuple[list[Problem], list[Problem]]:
    """Errors and warnings, for a command whose secrets need not be the gateway's."""
    doubtful = (UnreadableSecret, UnknownHook) if may_lack_files else (UnreadableSecret,)
    faults = find_faults(config.hooks, registry)
    errors = [problem for problem, kind in faults.items() if kind not in doubtful]
    return errors, [problem for problem in faults if problem not in errors]


def _check_names(maker: Maker, settings: dict[str, Any], name: str) -> None:
    try:
        inspect.signature(maker).bind(**settings)
    except TypeError as error:
        raise BadSettings(f"`{name}` can't take these settings: {error}") from None


def _takes(method: Callable[..., object], arguments: list[str]) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True
