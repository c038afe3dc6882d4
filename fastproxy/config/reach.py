"""What a name can lead to, through any rule, pool, jump or fallback."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

from fastproxy.config.schema import Config
from fastproxy.config.selection import AUTO

MAX_JUMPS = 8


def models_of_targets(config: Config, targets: Iterable[str]) -> list[str]:
    names: list[str] = []
    for target in targets:
        if target == AUTO:
            names += [name for name, model in config.models.items() if model.tier]
        elif pool := config.pools.get(target):
            names += [member.model for member in pool.members]
        else:
            names.append(target)
    return list(dict.fromkeys(names))


def reachable_models(config: Config, frontend_name: str) -> list[str]:
    visited = [frontend_name]
    targets: list[str] = []
    for name in visited:
        frontend = config.frontend_models[name]
        for rule in frontend.rules:
            targets += rule.targets
            if rule.jump_to in config.frontend_models and rule.jump_to not in visited:
                visited.append(rule.jump_to)
        targets += frontend.fallback
    return models_of_targets(config, targets)


def jump_trouble(config: Config) -> tuple[str, str, str] | None:
    """A jump in a loop or in too long a path: from where, to where, and what is wrong."""
    jumps = {
        name: [rule.jump_to for rule in frontend.rules if rule.jump_to]
        for name, frontend in config.frontend_models.items()
    }
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(jumps).static_order():
            depths[name] = max((depths[to] + 1 for to in jumps.get(name, ())), default=0)
            if depths[name] > MAX_JUMPS:
                deepest = max(jumps[name], key=depths.__getitem__)
                return name, deepest, f"starts a path of more than {MAX_JUMPS} jumps"
    except CycleError as error:
        loop = error.args[1][::-1]
        return loop[0], loop[1], f"makes a loop: {' > '.join(loop)}"
    return None
