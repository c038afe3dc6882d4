"""Session affinity: the stored choices that a decision reads, and those that an answer stores."""

from fastproxy.routing.catalog import Backend
from fastproxy.routing.decide import Decision
from fastproxy.routing.table import Table


def session_keys(decision: Decision, table: Table, session: int) -> set[int]:
    choosers = {choice[0].identity for choice in (decision.pool_choices or {}).values()}
    if decision.uses_auto:
        choosers.add(table.auto.identity)
    if choosers:
        choosers.update(model.group.identity for model in decision.chain if len(model.backends) > 1)
    return {chooser ^ session for chooser in choosers}


def session_choices(
    decision: Decision, table: Table, session: int, answered: Backend
) -> dict[int, int]:
    model = next(model for model in decision.chain if model.name == answered.model)
    choosers = [table.auto.identity] if decision.uses_auto and model.tier else []
    if decision.pool_choices and model in decision.pool_choices:
        choosers.append(decision.pool_choices[model][0].identity)
    choices = dict.fromkeys(choosers, model.group.identity)
    if choosers and len(model.backends) > 1:
        option = next(option for option in model.group.options if option.choice is answered)
        choices[model.group.identity] = option.identity
    return {chooser ^ session: choice for chooser, choice in choices.items()}
