"""A configuration to a routing table. Names, patterns and jumps are resolved here, once."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache

from fastproxy.config.patterns import matching
from fastproxy.config.pricelist import context_of, price_of, prices_of, wildcard_prices
from fastproxy.config.prices import Price
from fastproxy.config.reach import reachable_models
from fastproxy.config.rules import Rule as WrittenRule
from fastproxy.config.schema import Config
from fastproxy.config.selection import AUTO
from fastproxy.routing.balancing.origins import origin_of
from fastproxy.routing.callers import Caller, Grants
from fastproxy.routing.catalog import (
    Auto,
    Backend,
    Group,
    Model,
    Option,
    Pool,
    Targets,
    identity_of,
    models_in,
    server_name,
)
from fastproxy.routing.content.policy import ContentPolicy
from fastproxy.routing.rules.conditions import Never, compile_conditions
from fastproxy.routing.table import Entry, Rule, Table

Endpoints = Mapping[str, Sequence[str]]
"""Discovered addresses, by provider. A provider that is not listed is one server."""


def compile_table(
    config: Config, usable_providers: Container[str], endpoints: Endpoints | None = None
) -> Table:
    return _Compiler(config, usable_providers, endpoints or {}).table()


def grants_of(config: Config, role_names: Iterable[str]) -> Grants:
    roles = [config.roles[name] for name in role_names]
    # A role that lists frontend models narrows the caller, whatever its other roles leave open.
    lists = [role.frontend_models for role in roles if role.frontend_models is not None]
    nameable = [pattern for patterns in lists for pattern in patterns] if lists else ["*"]
    return Grants(
        models=matching((pattern for role in roles for pattern in role.models), config.models),
        frontend_models=matching(nameable, config.frontend_models),
        direct=all(role.direct for role in roles),
        priority=max((role.priority for role in roles), default=0),
    )


def anonymous_caller(config: Config) -> Caller:
    everything = Grants(frozenset(config.models), frozenset(config.frontend_models), True, 0)
    return Caller(None, frozenset(), everything, None)


class _Compiler:
    def __init__(
        self, config: Config, usable_providers: Container[str], endpoints: Endpoints
    ) -> None:
        self.config = config
        self.endpoints = endpoints
        self.usable_providers = usable_providers
        self.backends: list[Backend] = []
        self.groups: list[Group[Backend] | Pool] = []
        self.timed_models = {
            member.model
            for pool in config.pools.values()
            if pool.policy == "lowest-latency"
            for member in pool.members
        }
        self.affinity_pools = {
            member.model: name
            for name, pool in config.pools.items()
            if pool.policy == "cache-affinity" and len(pool.members) > 1
            for member in pool.members
        }
        self.models = {name: self._model(name) for name in config.models}
        self.pools = {name: self._pool(name) for name in config.pools}
        self.auto = self._auto()

    def table(self) -> Table:
        config = self.config
        entries = {name: self._direct(name, name) for name in (*self.models, *self.pools, AUTO)}
        entries |= {name: self._frontend(name) for name in config.frontend_models}
        entries |= {name: self._direct(name, model) for name, model in config.aliases.items()}
        for name, frontend in config.frontend_models.items():
            entries[name].rules = tuple(
                self._rule(index, rule, entries)
                for index, (_, rule) in enumerate(frontend.ordered_rules())
            )
        shared_grants = cache(lambda roles: grants_of(config, roles))
        roles = {name: frozenset(principal.roles) for name, principal in config.principals.items()}
        rules = [rule for frontend in config.frontend_models.values() for rule in frontend.rules]
        named = {name for rule in rules for name in rule.principals or ()}
        wildcards = sorted(
            (n for n in self.models if "*" in n), key=lambda name: (-len(name), name)
        )
        return Table(
            wildcards=tuple(map(entries.pop, wildcards)),
            entries=entries,
            default=entries[config.default_model] if config.default_model else None,
            backends=tuple(self.backends),
            groups=tuple(self.groups),
            callers={
                name: Caller(name, own, shared_grants(own), name if name in named else own)
                for name, own in roles.items()
            },
            anonymous=anonymous_caller(config) if config.anonymous else None,
            auto=self.auto,
            content_policy=ContentPolicy(config),
        )

    def _model(self, name: str) -> Model:
        model = self.config.models[name]
        is_timed = model.policy == "lowest-latency" or name in self.timed_models
        servers = [
            (written, address)
            for written in model.backends
            if written.provider in self.usable_providers
            for address in self.endpoints.get(written.provider, [None])
        ]
        # A discovered fleet of one may grow, and then needs to know what that one holds.
        has_choice = len(servers) > 1 or any(address is not None for _, address in servers)
        has_affinity = model.policy == "cache-affinity" and has_choice
        options = []
        for written, address in servers:
            upstream_model = written.model or model.model or name
            server = server_name(written.provider, address)
            is_local = self.config.providers[written.provider].local
            backend = Backend(
                index=len(self.backends),
                model=name,
                provider=written.provider,
                upstream_model=upstream_model,
                price=price_of(self.config, name, written),
                wildcard_prices=wildcard_prices(self.config, name, written),
                is_local=is_local,
                is_timed=is_timed,
                origin=origin_of(written.provider, name),
                endpoint_address=address,
                server=server,
                is_own=is_local or address is not None,
                placed_by=self.affinity_pools.get(name, name if has_affinity else None),
            )
            self.backends.append(backend)
            label = f"{name}\n{server}\n{upstream_model}"
            options.append(Option(backend, written.weight, (backend,), label))
        group = Group(len(self.groups), name, model.policy, options)
        self.groups.append(group)
        backends = tuple(option.choice for option in options)
        capabilities = frozenset(model.capabilities)
        return Model(name, backends, group, context_of(self.config, name), model.tier, capabilities)

    def _auto(self) -> Auto:
        config = self.config
        models = tuple(model for model in self.models.values() if model.tier)
        steps = config.budgets.pressure_downgrade
        return Auto(
            models,
            tuple(backend for model in models for backend in model.backends),
            tuple((round(step.at * 100, 9), step.max_tier) for step in steps),
            config.privacy.local_first,
            config.routing.default_profile,
            identity_of(AUTO),
        )

    def _pool(self, name: str) -> Pool:
        pool = self.config.pools[name]
        members = [(self.models[member.model], member.weight) for member in pool.members]
        options = [Option(m, weight, m.backends, f"{name}\n{m.name}") for m, weight in members]
        group = Group(len(self.groups), name, pool.policy, options, pool.split == "request")
        self.groups.append(group)
        return group

    def _targets(self, names: Iterable[str]) -> Targets:
        return tuple(
            self.auto if name == AUTO else self.models.get(name) or self.pools[name]
            for name in names
        )

    def _direct(self, name: str, target: str) -> Entry:
        targets = self._targets([target])
        return Entry(
            name,
            Rule(AUTO if target == AUTO else "direct", None, (), (), targets=targets),
            models_in(targets),
            is_alias=name != target,
            is_pinnable=target in self.models,
            prices=self._prices(model.name for model in models_in(targets)),
        )

    def _frontend(self, name: str) -> Entry:
        fallback = self._targets(self.config.frontend_models[name].fallback)
        reach = reachable_models(self.config, name)
        return Entry(
            name,
            Rule("default", None, (), (), targets=fallback),
            tuple(self.models[model] for model in reach),
            is_frontend=True,
            prices=self._prices(reach),
        )

    def _prices(self, models: Iterable[str]) -> tuple[Price, ...]:
        prices = {price for name in models for price in prices_of(self.config, name)}
        return tuple(price for price in prices if price.is_known)

    def _rule(self, index: int, rule: WrittenRule, entries: dict[str, Entry]) -> Rule:
        targets = self._targets(rule.targets)
        jump = entries[rule.jump_to] if rule.jump_to in self.config.frontend_models else None
        leads_nowhere = rule.action == "jump" and jump is None
        concerns, matches = compile_conditions(rule, targets)
        return Rule(
            route=f"rule:{index}",
            index=index,
            concerns=(Never(),) if leads_nowhere else concerns,
            matches=matches,
            written=rule,
            targets=targets,
            ceiling=rule.max_inflight_per_backend,
            tag=rule.tag,
            denial=(rule.deny_status, rule.deny_message) if rule.action == "deny" else None,
            jump=jump,
        )
