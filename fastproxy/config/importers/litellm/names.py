"""Every name that LiteLLM's clients ask for, as a model, a frontend model or an alias."""

from typing import get_args

from fastproxy.config.importers.draft import Draft, unused_name
from fastproxy.config.importers.litellm.deployments import Groups
from fastproxy.config.importers.litellm.files import Files
from fastproxy.config.importers.litellm.models import build_model, by_order
from fastproxy.config.importers.source import Setting
from fastproxy.config.selection import AUTO, TOP_TIER, Capability
from fastproxy.config.values import Name

_EVERY_GROUP = "*"
Fallbacks = dict[str, list[str]]


def add_names(groups: Groups, policy: str, files: Files, draft: Draft) -> None:
    routes = _Routes(groups, files)
    chains = {name: routes.chain(name) for name in (*groups, *routes.aliases) if "*" not in name}
    taken = {*groups, *routes.aliases}
    models_of: dict[str, list[str]] = {}
    for name, group in groups.items():
        first, *later = stages = by_order(group)
        if "*" in name:
            spares = [deployment for stage in later for deployment in stage]
            for spare in spares:
                spare.entry.note("a wildcard has no order, so this became a spare of weight 0")
            draft.models[name] = build_model(name, first, spares, policy)
            continue
        # A name that stands for more than one model goes to a frontend model.
        keeps_name = chains[name] == [name] and not later and name != AUTO
        for number, peers in enumerate(stages, 1):
            model = name if keeps_name else unused_name(f"{name}@{number}", taken)
            taken.add(model)
            draft.models[model] = build_model(model, peers, [], policy)
            models_of.setdefault(name, []).append(model)
    for name, chain in chains.items():
        targets = [model for group in chain for model in models_of[group]]
        if name == AUTO:
            # The built-in `auto` always picks this model, since no other has a tier.
            able = {"tier": TOP_TIER, "capabilities": list(get_args(Capability))}
            draft.models[targets[0]] |= able
            message = f"`auto` is built in; it now picks `{targets[0]}`, without fallbacks"
            groups[chain[0]][0].entry.note(message)
        elif len(targets) > 1:
            draft.frontend_models[name] = {"fallback": targets}
        elif targets != [name]:
            draft.aliases[name] = targets[0]
    if routes.on_overflow:
        draft.sections["retry"] = {"on_context_overflow": True}


class _Routes:
    """Aliases and fallbacks. A name that only a wildcard serves is added to the groups."""

    def __init__(self, groups: Groups, files: Files) -> None:
        self._groups = groups
        self.aliases: dict[str, str] = {}
        self.aliases = self._read_aliases(files.router["model_group_alias"])
        self._on_failure = self._read_fallbacks(files.routing("fallbacks"))
        defaults = files.routing("default_fallbacks")
        if _EVERY_GROUP in self._on_failure:
            defaults.drop('the fallbacks of "*" override it')
        else:
            self._on_failure[_EVERY_GROUP] = self._read_targets(defaults)
        overflow = files.routing("context_window_fallbacks")
        self.on_overflow = self._read_fallbacks(overflow)
        if self.on_overflow:
            overflow.note("these now end the fallback chain, and so also serve other failures")
        if self._on_failure[_EVERY_GROUP] or _EVERY_GROUP in self.on_overflow:
            for name, group in groups.items():
                if "*" in name:
                    group[0].entry.note("a wildcard does not get the default fallbacks")

    def chain(self, name: str) -> list[str]:
        """The groups that a name may reach: its own fallbacks first, then theirs."""
        chain = [self.aliases.get(name, name)]
        for at, group in enumerate(chain):
            spellings = (group, _EVERY_GROUP) if at else (name, group, _EVERY_GROUP)
            for table in (self._on_failure, self.on_overflow):
                targets = next((table[key] for key in spellings if key in table), [])
                chain += [target for target in dict.fromkeys(targets) if target not in chain]
        return chain

    def _read_aliases(self, source: Setting) -> dict[str, str]:
        aliases = {}
        for alias, entry in source.entries().items():
            target = entry["model"] if isinstance(entry.value, dict) else entry
            if "*" in alias:
                entry.drop("an alias can't hold `*`")
            elif group := self._group_for(target.take(Name)):
                aliases[alias] = group
            else:
                entry.drop("names no model in `model_list`")
        return aliases

    def _read_fallbacks(self, source: Setting) -> Fallbacks:
        table: Fallbacks = {}
        for item in source.items():
            for name, targets in item.entries().items():
                if name in table:
                    targets.drop("an earlier entry for this name overrides it")
                elif name == _EVERY_GROUP or self._group_for(name):
                    table[name] = self._read_targets(targets)
                else:
                    targets.drop("is for a wildcard, or for no model in `model_list`")
        return table

    def _read_targets(self, source: Setting) -> list[str]:
        targets = []
        for item in source.items():
            target = item["model"] if isinstance(item.value, dict) else item
            if group := self._group_for(target.take(Name)):
                targets.append(group)
            else:
                item.drop("is a wildcard, or names no model in `model_list`")
        return targets

    def _group_for(self, name: str | None) -> str | None:
        if not name or "*" in name:
            return None
        if name in self.aliases or name in self._groups:
            return self.aliases.get(name, name)
        for pattern in sorted(self._groups, key=len, reverse=True):
            start, star, end = pattern.partition("*")
            if star and len(name) >= len(pattern) and name.startswith(start) and name.endswith(end):
                matched = name[len(start) : len(name) - len(end)]
                self._groups[name] = [each.for_wildcard(matched) for each in self._groups[pattern]]
                return name
        return None
