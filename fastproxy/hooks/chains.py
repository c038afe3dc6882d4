"""A snapshot's hooks, made ready for one worker."""

from collections.abc import Callable
from dataclasses import dataclass

from fastproxy.config.hooks import HookUse
from fastproxy.hooks.building import Built, build
from fastproxy.hooks.calling import Running
from fastproxy.hooks.hook import Method
from fastproxy.hooks.refuse import HookFailure
from fastproxy.hooks.registry import Registry
from fastproxy.services.snapshot.secrets import SecretReader


@dataclass(frozen=True, slots=True)
class Handler:
    """One method of one hook."""

    hook: str
    method: Method
    call: Callable[..., Running]
    seconds: float
    may_be_skipped: bool
    reads_body: bool


class Chain:
    """The hooks of one project's requests, in the configuration's order."""

    __slots__ = ("on_finish", "on_request", "on_response", "on_upstream", "unavailable")

    def __init__(self, hooks: list[tuple[HookUse, Built | None]]) -> None:
        self.unavailable = next((use.use for use, built in hooks if built is None), None)
        """A hook that could not be made. No request may pass without it."""

        def handlers(method: Method) -> list[Handler]:
            return [
                Handler(
                    use.use,
                    method,
                    built.methods[method],
                    use.timeout_ms / 1000,
                    use.on_error == "skip",
                    built.hook.reads_body,
                )
                for use, built in hooks
                if built is not None and method in built.methods
            ]

        self.on_request = handlers("on_request")
        self.on_upstream = handlers("on_upstream")
        self.on_response = handlers("on_response")
        self.on_finish = handlers("on_finish")


class Chains:
    def __init__(
        self,
        uses: list[HookUse],
        registry: Registry,
        reader: SecretReader,
        previous: "Chains | None",
    ) -> None:
        self.problems: list[str] = []
        hooks: list[tuple[HookUse, Built | None]] = []
        for use in uses:
            try:
                hooks.append(
                    (use, build(use, registry, reader, previous._built if previous else {}))
                )
            except HookFailure as failure:
                self.problems.append(str(failure))
                hooks.append((use, None))
        self._built: dict[bytes, Built] = {each.identity: each for _, each in hooks if each}

        def chain_for(project: str | None) -> Chain | None:
            own = [(use, built) for use, built in hooks if use.covers(project)]
            return Chain(own) if own else None

        named = {project for use in uses for project in use.projects or ()}
        self.by_project: dict[str | None, Chain | None] = {name: chain_for(name) for name in named}
        self.for_others = chain_for(None)
